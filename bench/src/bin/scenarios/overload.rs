//! Twice as many handshakes as the server can do. With an RSA-4096 key, one core of clients can offer that.

use std::time::Duration;

use anyhow::Result;
use handclasp_cli::load::{Failure, Pace, Plan, Report};

use crate::args::Args;
use crate::echo::{Echoes, RoundTrip, p99_ms};
use crate::site::{Site, Stage};
use crate::verdicts::Verdicts;

pub(crate) fn run(stage: &Stage, args: &Args, verdicts: &mut Verdicts) -> Result<()> {
    println!("\noverload: RSA-4096, default limits, {} rounds of {:?}", args.rounds, args.duration);
    let site = Site::start(stage, &["--key-type", "rsa4096"], "")?;
    let mut echoes = Echoes::open(&site)?;
    let closed =
        Plan { pace: Pace::Closed { concurrency: 32 }, ..site.plan(1.0, args.duration / 2, |_| {})? };

    let mut tallies = PATIENCES.map(|_| <([Tally; 2], u32)>::default());
    for _ in 0..args.rounds {
        for (([peak, storm], kept), timeout) in tallies.iter_mut().zip(PATIENCES) {
            // The peak is taken just before and after, since a machine's speed drifts within seconds.
            let before = round(&site, &mut echoes, &closed)?;
            let rate = (2.0 * before.rate()).max(1.0);
            let max_in_flight = (rate * (timeout.as_secs_f64() + 1.0)) as usize;
            let (pace, duration) = (Pace::Open { rate, max_in_flight }, Some(args.duration));
            let during = round(&site, &mut echoes, &Plan { pace, duration, timeout, ..closed.clone() })?;
            if during.not_started > 0 {
                println!(
                    "  a round at {timeout:?} is discarded: the clients were too late for {} starts",
                    during.not_started
                );
                continue;
            }
            *kept += 1;
            peak.add(before);
            storm.add(during);
            peak.measure(&site, &mut echoes, &closed)?;
        }
    }

    for (([peak, storm], kept), patience) in tallies.iter().zip(PATIENCES) {
        println!("  clients that give up after {patience:?}:");
        verdicts.check(
            2 * kept > u32::from(args.rounds),
            format_args!("the clients kept up in {kept} of {} rounds (more than half)", args.rounds),
        );
        if *kept == 0 {
            continue;
        }
        // A peak that the clients set, rather than the server, would make the rest too easy.
        let busy = peak.cpu_seconds / peak.seconds;
        verdicts.check(
            busy >= 0.9 && peak.failed == 0,
            format_args!(
                "peak: {:.0} a second at {:.0} µs each, {} failed, the server's core {:.0}% busy (at least 90%)",
                peak.rate(),
                peak.cpu_us(),
                peak.failed,
                busy * 100.0
            ),
        );
        let offered = storm.started as f64 / (args.duration * *kept).as_secs_f64() / peak.rate();
        verdicts.check(offered >= 1.9, format_args!("offered {offered:.2} times the peak (at least 1.9)"));
        let (rate, share) = (storm.rate(), storm.rate() / peak.rate() * 100.0);
        verdicts.check(
            share >= 90.0,
            format_args!(
                "completed {rate:.0} a second at {:.0} µs each, {share:.1}% of the peak (at least 90%)",
                storm.cpu_us()
            ),
        );
        let p99 = p99_ms(&storm.echoes, |trip| trip.from_due);
        verdicts.check(
            p99 < 20.0,
            format_args!("echo p99 {p99:.1} ms of {} round trips (under 20 ms)", storm.echoes.len()),
        );
    }
    Ok(())
}

fn round(site: &Site<'_>, echoes: &mut Echoes, plan: &Plan) -> Result<Tally> {
    let mut tally = Tally::default();
    tally.measure(site, echoes, plan)?;
    Ok(tally)
}

/// The rounds of one kind, added up.
#[derive(Default)]
pub(crate) struct Tally {
    started: u64,
    not_started: u64,
    succeeded: u64,
    pub(crate) failed: u64,
    seconds: f64,
    cpu_seconds: f64,
    pub(crate) echoes: Vec<RoundTrip>,
}

impl Tally {
    /// Adds a round, and gives that round's rate.
    pub(crate) fn measure(&mut self, site: &Site<'_>, echoes: &mut Echoes, plan: &Plan) -> Result<f64> {
        let Report { succeeded, failures, failed, seconds, server, .. } =
            echoes.during(&mut self.echoes, || site.run(plan))?;
        let reached =
            failures.iter().filter(|cause| !matches!(cause.value, Failure::NotStarted | Failure::Local(_)));
        self.started += succeeded + reached.map(|cause| cause.count).sum::<u64>();
        let late = failures.iter().filter(|cause| cause.value == Failure::NotStarted);
        self.not_started += late.map(|cause| cause.count).sum::<u64>();
        self.succeeded += succeeded;
        self.failed += failed;
        self.seconds += seconds;
        self.cpu_seconds += server.map_or(f64::NAN, |server| server.cpu_seconds);
        Ok(succeeded as f64 / seconds)
    }

    fn add(&mut self, round: Self) {
        self.started += round.started;
        self.not_started += round.not_started;
        self.succeeded += round.succeeded;
        self.failed += round.failed;
        self.seconds += round.seconds;
        self.cpu_seconds += round.cpu_seconds;
        self.echoes.extend(round.echoes);
    }

    pub(crate) fn rate(&self) -> f64 {
        self.succeeded as f64 / self.seconds
    }

    /// The server's CPU for each client that was served, so all waste is in it.
    fn cpu_us(&self) -> f64 {
        self.cpu_seconds * 1e6 / self.succeeded as f64
    }
}

/// The impatient leave the line by themselves; the patient fill it.
const PATIENCES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(3)];
