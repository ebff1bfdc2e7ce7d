//! Measures axum, tonic and Pingora on Handclasp, each beside the same program on the framework's usual TLS.

mod client;
mod servers;

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use handclasp_bench::machine::Machine;
use handclasp_bench::process::{Running, cpu_of};
use handclasp_bench::spread::Spread;
use handclasp_cli::load::Process;
use handclasp_cli::pki::{Authority, KeyType};

use self::client::{Client, Work};
use self::servers::{CERT_FILE, Framework, KEY_FILE};

/// Measure the companions beside each framework's usual TLS (Linux, two cores, about a minute)
#[derive(Parser)]
struct Args {
    /// How many turns each server takes at each kind of work
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of a turn
    #[arg(long, value_name = "TIME", default_value = "150ms", value_parser = humantime::parse_duration)]
    slice: Duration,
    /// Be one of the servers
    #[arg(long, hide = true, requires = "listen")]
    serve: Option<Framework>,
    #[arg(long, hide = true)]
    listen: Option<SocketAddr>,
    #[arg(long, hide = true)]
    on_handclasp: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    // Pingora would choose ring, which has no ML-KEM.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    if let Some((framework, address)) = args.serve.zip(args.listen) {
        return framework.serve(address, args.on_handclasp);
    }
    let (dir, ca, mut machine) = (tempfile::tempdir()?, Authority::new()?, Machine::new()?);
    let server = ca.server(&[], KeyType::P256)?;
    fs::write(dir.path().join(CERT_FILE), &server.cert_pem)?;
    fs::write(dir.path().join(KEY_FILE), &server.key_pem)?;
    machine.take_over()?;
    println!("{}. Server CPU in µs: the median of the rounds, with the quartiles.\n", machine.description());
    println!("| Framework | Work | On Handclasp | Usual TLS | Ratio |\n|---|---|---|---|---|");

    for framework in Framework::value_variants() {
        let name = format!("{framework:?}").to_lowercase();
        let start = |flag: Option<&str>| {
            let running = Running::start(&machine, &dir.path().join("log"), |address| {
                let mut command = Command::new(env::current_exe()?);
                command
                    .current_dir(&dir)
                    .args(["--serve", &name, "--listen", &address.to_string()])
                    .args(flag);
                Ok(command)
            })?;
            let client = Client::new(running.address, ca.identity(), *framework == Framework::Tonic)?;
            // After a first reply, every thread of the server is there to be found.
            client.run(Work::Request, args.slice)?;
            anyhow::Ok((Process::find(running.child.id())?, client, running))
        };
        let servers = [start(Some("--on-handclasp"))?, start(None)?];
        for work in Work::ALL {
            let mut samples = [Vec::new(), Vec::new()];
            // Neither always follows the other.
            for at in (0..usize::from(args.rounds)).flat_map(|round| [round % 2, 1 - round % 2]) {
                machine.check_interrupt()?;
                let (process, client, _) = &servers[at];
                let (count, micros) = cpu_of(process, || client.run(work, args.slice))?;
                samples[at].push(micros / count as f64);
            }
            let ratio =
                Spread::of(samples[0].iter().zip(&samples[1]).map(|(ours, usual)| ours / usual).collect());
            let [ours, usual] = samples.map(|samples| Spread::of(samples).median);
            println!("| {name} | {} | {ours:.1} | {usual:.1} | {ratio:.2} |", work.title());
        }
    }
    Ok(())
}
