//! Counts what a connection costs each driver and tokio-rustls, under callgrind, and holds the ratios to a record.

mod client;
mod counts;
mod servers;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::counts::{Counts, KINDS};
use crate::servers::{KEYS, ROLE};

/// Count instructions, cache misses, allocations and system calls for one connection (Linux, about a minute)
#[derive(Debug, Parser)]
struct Args {
    /// Record today's ratios in bench/meter.txt, instead of checking them against it
    #[arg(long)]
    write: bool,
    /// Keep callgrind's files in this folder, for `callgrind_annotate`
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn main() -> Result<()> {
    // It runs itself: as gungraun's benchmark, and under that as the client.
    match env::var(ROLE).as_deref() {
        Ok("benchmark") => servers::benchmark(),
        Ok("client") => client::run(&client::Args::parse())?,
        _ => meter(&Args::parse())?,
    }
    Ok(())
}

fn meter(args: &Args) -> Result<()> {
    ensure!(!cfg!(debug_assertions), "the record is of a release build; add --release");
    let scratch = tempfile::tempdir()?;
    let out = std::path::absolute(args.out.as_deref().unwrap_or(scratch.path()))?;
    client::write_keys(scratch.path())?;
    let tools = env::var_os("HANDCLASP_TOOLS").map(PathBuf::from);
    let path = env::join_paths(env::split_paths(&env::var_os("PATH").unwrap_or_default()).chain(tools))?;
    let mut benchmark = Command::new(env::current_exe()?);
    benchmark
        .arg("--bench")
        .env(ROLE, "benchmark")
        .env(KEYS, scratch.path())
        .env("GUNGRAUN_HOME", &out)
        // It would add a folder.
        .env_remove("CARGO_PKG_NAME")
        .env("PATH", path);
    handclasp_bench::process::output(&mut benchmark)?;

    let mut ratios = String::new();
    println!("| Work | Server | {} |\n|---|---|---|---|---|---|", KINDS.map(|kind| kind.name).join(" | "));
    for work in ["full", "resumed", "returning"] {
        let read = |server| Counts::read(&out, &format!("{server}.{work}"));
        let reference = read("tokio_rustls")?;
        println!(
            "| {work} | tokio_rustls | {} |",
            reference.0.map(|count| format!("{count:.0}")).join(" | ")
        );
        for server in ["event_loop", "tokio", "stream"] {
            let counts = read(server)?.0;
            let cells = counts.iter().zip(reference.0).map(|(own, other)| (own, own / other));
            let (mut row, mut line) = (format!("| {work} | {server} |"), format!("{work} {server}"));
            for (count, ratio) in cells {
                write!(row, " {count:.0} ({ratio:.3}) |")?;
                write!(line, " {ratio:.3}")?;
            }
            println!("{row}");
            writeln!(ratios, "{line}")?;
        }
    }
    let record = Path::new(env!("CARGO_MANIFEST_DIR")).join("meter.txt");
    if args.write {
        return fs::write(&record, ratios).with_context(|| format!("cannot write {}", record.display()));
    }
    let recorded =
        fs::read_to_string(&record).with_context(|| format!("cannot read {}", record.display()))?;
    let grown = counts::grown(&recorded, &ratios)?;
    ensure!(grown.is_empty(), "these have grown; if that is meant, run with --write:\n{}", grown.join("\n"));
    Ok(())
}
