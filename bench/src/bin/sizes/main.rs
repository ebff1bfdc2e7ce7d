//! Measures how the cost of a configuration grows: at one size and at ten times that, beside nginx and HAProxy.

mod sites;

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use handclasp::Engine;
use handclasp::config::ConfigBuilder;
use handclasp_bench::process::{find_tool, output, workspace_binary};
use handclasp_bench::spread::Spread;

use self::sites::{KINDS, Site};

// As in the `handclasp` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measure `check`, a reload and a revocation as each part of a configuration grows (Linux, about a minute)
#[derive(Parser)]
struct Args {
    /// How many times each is timed
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Divide every size by this
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    shrink: u16,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let commands = [
        (Some(workspace_binary("handclasp-cli", "handclasp", "")?), "check --config handclasp.yaml"),
        (find_tool("nginx"), "-t -e stderr -c nginx.conf -p /proc/self/cwd"),
        (find_tool("haproxy"), "-c -f haproxy.cfg"),
    ];
    println!("Milliseconds by the clock, as the median of {} rounds.\n", args.rounds);
    println!("| What grows | To | `check` | `nginx -t` | `haproxy -c` | A reload | A revocation |");
    println!("|---|---|---|---|---|---|---|");
    for kind in KINDS {
        for size in [kind.size / 10, kind.size].map(|size| (size / usize::from(args.shrink)).max(1)) {
            let (dir, mut cells) = (tempfile::tempdir()?, Vec::new());
            let mut site = Site::write(dir.path(), kind, size)?;
            for ((program, flags), applies) in commands.iter().zip([true, kind.has_peers, kind.has_peers]) {
                let run =
                    |program: &Path| output(Command::new(program).current_dir(&dir).args(flags.split(' ')));
                cells.push(match program.as_deref().filter(|_| applies) {
                    Some(program) => median(args.rounds, || timed(|| run(program)))?,
                    None => "n/a".to_owned(),
                });
            }
            let read = || ConfigBuilder::from_yaml_file(dir.path().join("handclasp.yaml"))?.build();
            let engine = Engine::new(read()?)?;
            cells.push(median(args.rounds, || timed(|| Ok(engine.reload(read()?))))?);
            cells.push(median(args.rounds, || {
                site.revoke_another()?;
                let before = engine.generation();
                let time = timed(|| Ok(engine.reload_files()))?;
                ensure!(
                    engine.generation() > before && !engine.diagnostics().has_errors(),
                    "{}",
                    engine.diagnostics()
                );
                Ok(time)
            })?);
            println!("| {} | {size} | {} |", kind.title, cells.join(" | "));
        }
    }
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let began = Instant::now();
    work().map(|_| began.elapsed().as_secs_f64() * 1e3)
}

fn median(rounds: u16, mut sample: impl FnMut() -> Result<f64>) -> Result<String> {
    Ok(format!("{:.1}", Spread::of((0..rounds).map(|_| sample()).collect::<Result<_>>()?).median))
}
