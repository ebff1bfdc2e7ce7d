//! Clients that reconnect in a loop, against stock tokio-rustls in the same run.

use anyhow::Result;
use handclasp_cli::load::{Pace, Plan};

use crate::args::Args;
use crate::echo::{Echoes, p99_ms};
use crate::overload::Tally;
use crate::site::{Site, Stage};
use crate::verdicts::Verdicts;

pub(crate) fn run(stage: &Stage, args: &Args, verdicts: &mut Verdicts) -> Result<()> {
    println!(
        "\nstorm: RSA-2048, {CLIENTS} clients that reconnect, {} rounds of {:?}",
        args.rounds, args.duration
    );
    let pki = ["--key-type", "rsa2048"];
    let sites = [Site::start(stage, &pki, "")?, Site::start_tokio_rustls(stage, &pki)?];
    let (mut echoes, mut tallies) =
        ([Echoes::open(&sites[0])?, Echoes::open(&sites[1])?], <[Tally; 2]>::default());
    for _ in 0..args.rounds {
        for ((site, echoes), tally) in sites.iter().zip(&mut echoes).zip(&mut tallies) {
            let pace = Pace::Closed { concurrency: CLIENTS };
            tally.measure(site, echoes, &Plan { pace, ..site.plan(1.0, args.duration, |_| {})? })?;
        }
    }

    let [ours, stock] = &tallies;
    let [p99, stock_p99] = [ours, stock].map(|tally| p99_ms(&tally.echoes, |trip| trip.from_sent));
    verdicts.check(
        p99 <= stock_p99 / 10.0,
        format_args!("echo p99 {p99:.1} ms, and {stock_p99:.1} ms on tokio-rustls (at most a tenth)"),
    );
    let (rate, share) = (ours.rate(), ours.rate() / stock.rate() * 100.0);
    verdicts.check(
        share >= 90.0 && ours.failed == 0,
        format_args!(
            "{rate:.0} a second, {share:.1}% of tokio-rustls's (at least 90%), {} failed",
            ours.failed
        ),
    );
    Ok(())
}

const CLIENTS: usize = 200;
