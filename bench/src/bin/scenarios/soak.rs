//! Good and bad clients together, with reloads, while memory and descriptors are watched.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use handclasp_bench::process::wait_until;
use handclasp_cli::load::{CrowdPlan, Failure, Negotiated, Plan, Report, Version};

use crate::echo::{Echoes, p99_ms};
use crate::pacing::{SAMPLES, check_memory, every};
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
            let visits = scope
                .spawn(|| every(stage, VANDAL_EVERY, length, |turn| vandal::visit(site.address(), turn)));
            let reloading = scope.spawn(|| {
                every(stage, RELOAD_EVERY, length, |turn| {
                    site.revoke_and_reload(VALID + 2 + turn, &settings(turn + 1))
                })
            });
            every(stage, length / SAMPLES, length, |_| {
                site.process.memory().map(|bytes| memory.push(bytes))
            })?;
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

    check_memory(&mut memory, verdicts);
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

/// Clients 1 to this are never revoked.
const VALID: usize = 100;
/// Of each kind of valid client, in a second.
const RATE: f64 = 100.0;
const VANDAL_EVERY: Duration = Duration::from_millis(10);
const RELOAD_EVERY: Duration = Duration::from_secs(2);
/// Long enough for a reload to take effect.
const SETTLE: Duration = Duration::from_secs(1);
