//! Runs a plan for a person or a script: a trial connection, a progress bar, the report, the exit code.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use signal_hook::consts::SIGINT;

use super::args::Args;
use super::failure::Failure;
use super::plan::{CrowdPlan, Pace, Plan, Progress};
use super::report::Report;
use super::thresholds::Missed;

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let (mut plan, addresses) = args.plan()?;
    plan.address = first_that_answers(&args.address, &plan, &addresses)?;

    let progress = Progress::default();
    // The first interrupt ends the run with a report, and the second ends the process.
    signal_hook::flag::register_conditional_default(SIGINT, progress.stop.clone())?;
    signal_hook::flag::register(SIGINT, progress.stop.clone())?;
    let report = run_with_bar(&plan, &progress)?;

    let missed = args.thresholds.missed(&report);
    if args.json {
        let output = Output { address: plan.address, report: &report, missed: &missed };
        crate::print(&(serde_json::to_string_pretty(&output)? + "\n"))?;
    } else {
        crate::print(&report.to_string())?;
    }
    for threshold in &missed {
        crate::complain(&format!("missed: {threshold}\n"));
    }
    Ok(match (report.interrupted, missed.is_empty()) {
        (true, _) => ExitCode::from(128 + SIGINT as u8),
        (false, true) => ExitCode::SUCCESS,
        (false, false) => ExitCode::FAILURE,
    })
}

#[derive(Serialize)]
struct Output<'a> {
    address: SocketAddr,
    #[serde(flatten)]
    report: &'a Report,
    missed: &'a [Missed],
}

/// Makes one connection, so that a wrong address or CA is one clear error and not a run of failures.
/// A server's refusal passes, since measuring refusals is a fair use.
pub(super) fn first_that_answers(name: &str, plan: &Plan, addresses: &[SocketAddr]) -> Result<SocketAddr> {
    let mut causes = Vec::new();
    for &address in addresses {
        let trial = Plan {
            address,
            pace: Pace::Closed { concurrency: 1 },
            duration: None,
            count: Some(1),
            crowd: CrowdPlan::default(),
            server: None,
            ..plan.clone()
        };
        match trial.run()?.failures.first().map(|failure| &failure.value) {
            Some(Failure::Unreachable(cause) | Failure::Local(cause)) => {
                causes.push(format!("{address}: {cause}"))
            }
            Some(Failure::Certificate(fault)) => {
                let remedy = match fault.as_str() {
                    "NotValidForName" => "give a name that it covers with --sni",
                    "UnknownIssuer" | "BadSignature" => "give its CA with --ca-file",
                    _ => "replace it",
                };
                bail!("the certificate of {name} was not accepted ({fault}); {remedy}, or use --insecure");
            }
            Some(Failure::NotTls) => bail!("{name} does not speak TLS; check the port"),
            _ => return Ok(address),
        }
    }
    bail!("cannot connect to {name} ({}); is the server running?", causes.join("; "))
}

/// The bar draws only when standard error is a terminal.
fn run_with_bar(plan: &Plan, progress: &Progress) -> Result<Report> {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {wide_msg}")?;
    let bar = ProgressBar::new(STEPS).with_style(style);
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                draw(&bar, plan, progress);
            }
            bar.finish_and_clear();
        });
        let _running = running;
        plan.run_watched(progress)
    })
}

fn draw(bar: &ProgressBar, plan: &Plan, progress: &Progress) {
    let Some(elapsed) = progress.start.get().map(|start| start.elapsed().as_secs_f64()) else {
        return bar.set_message(format!("opening {} connections to hold", plan.crowd.size()));
    };
    let (succeeded, failed) = (progress.succeeded.load(Relaxed), progress.failed.load(Relaxed));
    let by_time = plan.duration.map_or(0.0, |duration| elapsed / duration.as_secs_f64());
    let by_count = plan.count.map_or(0.0, |count| (succeeded + failed) as f64 / count as f64);
    bar.set_position((by_time.max(by_count).min(1.0) * STEPS as f64) as u64);
    bar.set_message(format!("{succeeded} succeeded, {failed} failed, {:.0}/s", succeeded as f64 / elapsed));
}

const STEPS: u64 = 1000;
