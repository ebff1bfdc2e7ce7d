//! Good and bad clients together, with reloads, while memory and descriptors are watched.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use handclasp_bench::process::wait_until;
use handclasp_cli::load::{CrowdPlan, Failure, Negotiated, Plan, Report, Version};

use crate::echo::{Echoes, p99_ms};
use crate::site::{Site, Stage, joined};
use crate::vandal;
use crate::verdicts::{Verdicts, failures};

pub(crate) fn run(stage: &Stage, length: Duration, verdicts: &mut Verdicts) -> Result<()> {
    let reloads = length.div_duration_f64(RELOAD_EVERY) as usize;
    println!("\nsoak: {length:?}, with {reloads} reloads that each revoke a client");
    let site = &Site::start(stage, &["--clients", &(VALID + 1 + reloads).to_string()], &settings(0))?;
    site.revoke_and_reload(VALID + 1, &settings(0))?;
    thread::sleep(SETTLE);
    let descriptors = site.descriptors()?;

    let (good, revoked) = (good_clients(site, length)?, presenting(site, VALID + 1..=VALID + 1, length)?);
    let crowd = CrowdPlan { silent: 200, dripping: 200, reopen: true, ..CrowdPlan::default() };
    let revoked = Plan { crowd, ..revoked };
    let (mut memory, mut times) = (Vec::new(), Vec::new());
    let (reports, refused, visits) = Echoes::open(site)?.during(&mut times, || {
        thread::scope(|scope| {
            let runs = Vec::from_iter(good.iter().map(|(_, plan, _)| scope.spawn(|| site.run(plan))));
            let refused = scope.spawn(|| site.run(&revoked));
            let visits =
                scope.spawn(|| every(site, VANDAL_EVERY, length, |turn| vandal::visit(site.address(), turn)));
            let reloading = scope.spawn(|| {
                every(site, RELOAD_EVERY, length, |turn| {
                    site.revoke_and_reload(VALID + 2 + turn, &settings(turn + 1))
                })
            });
            every(site, length / SAMPLES, length, |_| site.process.memory().map(|bytes| memory.push(bytes)))?;
            joined(reloading.join())?;
            let reports = runs.into_iter().map(|run| joined(run.join())).collect::<Result<Vec<_>>>()?;
            Ok((reports, joined(refused.join())?, joined(visits.join())?))
        })
    })?;

    for ((who, _, fits), report) in good.iter().zip(&reports) {
        verdicts.all_succeeded(who, report);
        let fitting: u64 =
            report.negotiated.iter().filter(|each| fits(&each.value)).map(|each| each.count).sum();
        if fitting * 2 < report.succeeded {
            verdicts.check(false, format_args!("{who}: only {fitting} negotiated that"));
        }
    }
    check_refused("a revoked client", &refused, verdicts);
    if reloads > 0 {
        thread::sleep(SETTLE);
        let plan = presenting(site, VALID + 2..=VALID + 1 + reloads, length)?;
        let report = site.run(&Plan { count: Some(reloads as u64), ..plan })?;
        check_refused("the clients that the reloads revoked", &report, verdicts);
    }
    let dropped = refused.crowd.map_or(0, |crowd| crowd.silent.dropped + crowd.dripping.dropped);
    println!("       {visits} broken connections made, {dropped} silent or dripping ones timed out");
    println!("       {} echo round trips, p99 {:.1} ms", times.len(), p99_ms(&times, |trip| trip.from_due));
    println!("       {} lines logged", site.log()?.lines().count());

    let [_, early, _, late] = quarters(&mut memory);
    verdicts.check(
        is_flat(early, late),
        format_args!(
            "memory: {:.2} MB in the second quarter, {:.2} MB in the last",
            early as f64 / 1e6,
            late as f64 / 1e6
        ),
    );
    wait_until(Duration::from_secs(15), || site.descriptors().is_ok_and(|open| open <= descriptors));
    let left = site.descriptors()?;
    verdicts.check(left <= descriptors, format_args!("descriptors: {descriptors} before, {left} after"));
    Ok(())
}

/// A kind of valid client: its name, its plan, and how to tell that a handshake was of that kind.
type Kind = (&'static str, Plan, fn(&Negotiated) -> bool);

fn good_clients(site: &Site<'_>, length: Duration) -> Result<Vec<Kind>> {
    let valid = (1..=VALID).map(|client| site.credential(client)).collect::<Result<Vec<_>>>()?;
    let plan = |resume, certificates: bool, version| {
        site.plan(RATE, length, |offer| {
            (offer.resume, offer.version) = (resume, version);
            offer.credentials = if certificates { valid.clone() } else { Vec::new() };
        })
    };
    Ok(vec![
        ("full handshakes", plan(0.0, false, None)?, |got| !got.resumed),
        ("resumed", plan(0.9, false, None)?, |got| got.resumed),
        ("client certificates", plan(0.0, true, None)?, |got| got.client_certificate),
        ("client certificates, resumed", plan(0.9, true, None)?, |got| got.resumed),
        ("TLS 1.2", plan(0.5, true, Some(Version::Tls12))?, |got| got.version == "TLSv1.2"),
    ])
}

fn presenting(site: &Site<'_>, clients: impl Iterator<Item = usize>, length: Duration) -> Result<Plan> {
    let credentials = clients.map(|client| site.credential(client)).collect::<Result<_>>()?;
    site.plan(RATE / 2.0, length, |offer| offer.credentials = credentials)
}

fn check_refused(who: &str, report: &Report, verdicts: &mut Verdicts) {
    let told = |cause: &Failure| matches!(cause, Failure::Alert(alert) if alert == "CertificateRevoked");
    verdicts.check(
        report.succeeded == 0 && report.failed > 0 && report.failures.iter().all(|cause| told(&cause.value)),
        format_args!("{who}: {} admitted, {}", report.succeeded, failures(report)),
    );
}

/// A limit changes each time, so that the configuration is new and not just its CRL.
fn settings(reload: usize) -> String {
    format!(
        "client_validation: {{mode: optional, ca_files: [ca.crt], crl_files: [ca.crl]}}
limits: {{idle_timeout: {}m}}",
        5 + reload % 2
    )
}

/// Calls `act` at the end of each whole `interval` in `length`, and says how often that was.
fn every(
    site: &Site<'_>,
    interval: Duration,
    length: Duration,
    mut act: impl FnMut(usize) -> Result<()>,
) -> Result<u32> {
    let (start, turns) = (Instant::now(), length.div_duration_f64(interval) as u32);
    for turn in 0..turns {
        thread::sleep((start + interval * (turn + 1)).saturating_duration_since(Instant::now()));
        site.stage.machine.check_interrupt()?;
        act(turn as usize)?;
    }
    Ok(turns)
}

/// The median of each quarter of the samples.
fn quarters(samples: &mut [u64]) -> [u64; 4] {
    let size = samples.len() / 4;
    std::array::from_fn(|quarter| *samples[quarter * size..][..size].select_nth_unstable(size / 2).1)
}

/// Between the two lie some 150,000 connections in a full soak, so a leak of 8 bytes for each would show.
fn is_flat(early: u64, late: u64) -> bool {
    late <= early + 1_000_000
}

/// Clients 1 to this are never revoked.
const VALID: usize = 100;
/// Of each kind of valid client, in a second.
const RATE: f64 = 100.0;
const VANDAL_EVERY: Duration = Duration::from_millis(10);
const RELOAD_EVERY: Duration = Duration::from_secs(2);
const SAMPLES: u32 = 200;
/// Long enough for a reload to take effect.
const SETTLE: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_leak_is_not_flat_but_warming_up_and_a_spike_are() {
        let judge = |sample: fn(u64) -> u64| {
            let [_, early, _, late] = quarters(&mut Vec::from_iter((0..200).map(sample)));
            is_flat(early, late)
        };
        assert!(!judge(|at| 9_000_000 + at * 12_000));
        assert!(judge(|at| at.min(40) * 500_000 + u64::from(at == 190) * 50_000_000));
    }
}
