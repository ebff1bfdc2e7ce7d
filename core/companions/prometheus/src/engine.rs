//! The series of a whole engine, and of what feeds it.

use std::fmt;

use handclasp::report::{EngineStats, Loads, VERSION};
use handclasp::{Engine, Severity};
use prometheus_client::encoding::NoLabelSet;
use prometheus_client::metrics::MetricType;

use crate::page::{Labels, Page, labels, unix_time};

pub(crate) fn write(page: &mut Page<'_>, engine: &Engine) -> fmt::Result {
    connections(page, &engine.stats(), engine.limits().max_connections)?;
    reloads(page, &engine.loads())?;
    page.gauge("build_info", "The version.", [(labels!(version = VERSION), 1)])
}

#[cfg(feature = "acme")]
pub(crate) fn fetches(page: &mut Page<'_>, counts: &[handclasp_acme::Count]) -> fmt::Result {
    let by_result = counts.iter().flat_map(|each| {
        [("ok", each.succeeded), ("failed", each.failed)]
            .map(|(result, count)| (labels!(kind = each.kind, result = result), count))
    });
    page.counter("fetches", "ACME orders, and fetches of CRLs and OCSP responses.", by_result)?;
    let failing = counts.iter().map(|each| (labels!(kind = each.kind), each.failing));
    page.gauge("fetch_failing", "Certificates and URLs whose last attempt failed.", failing)
}

#[cfg(feature = "kube")]
pub(crate) fn cluster(page: &mut Page<'_>, health: &handclasp_kube::Health) -> fmt::Result {
    let connected = only(health.is_connected().into());
    page.gauge("kubernetes_connected", "Whether changes in the cluster are being seen.", connected)?;
    page.gauge("kubernetes_leader", "Whether this replica writes status.", only(health.is_leader().into()))
}

fn connections(page: &mut Page<'_>, stats: &EngineStats, cap: Option<usize>) -> fmt::Result {
    page.gauge("connections", "Client sockets that are open, at any stage.", only(stats.connections as u64))?;
    let limit = cap.map(|limit| (labels!(), limit as u64));
    page.gauge("max_connections", "The cap on client sockets.", limit)?;
    let accepted =
        stats.accepted.iter().enumerate().map(|(worker, count)| (labels!(worker = worker), *count));
    page.counter("connections_accepted", "Connections accepted.", accepted)?;
    page.counter(
        "accept_errors",
        "Accepts that failed, mostly for want of descriptors.",
        only(stats.accept_errors),
    )?;
    let cut = [
        ("idle", stats.closed_idle),
        ("lapsed", stats.closed_lapsed),
        ("lingering", stats.closed_lingering),
        ("shutdown", stats.closed_at_shutdown),
        ("panic", stats.panics),
    ];
    let cut = cut.map(|(reason, count)| (labels!(reason = reason), count));
    page.counter("connections_cut", "Established connections that the server ended.", cut)?;
    page.counter(
        "handshake_budget_spent",
        "Turns of a worker that left handshakes waiting.",
        only(stats.budget_spent),
    )?;
    let help = "QUIC clients that were asked to prove their address.";
    page.counter("quic_retries", help, only(stats.address_retries))?;
    let (help, batches) = ("Handshakes whose key work was done together.", &stats.key_work_batches);
    page.family(
        "key_work_batch_size",
        help,
        MetricType::Histogram,
        [(labels!(), batches)],
        |metric, counts| {
            let steps: u64 = counts.iter().zip(0..).map(|(count, size)| count * size).sum();
            let doublings =
                [2, 4, 8, 16, 32, 64].map(|most| (most as f64, counts[most / 2 + 1..=most].iter().sum()));
            let buckets = [&doublings[..], &[(f64::INFINITY, 0)]].concat();
            metric.encode_histogram::<NoLabelSet>(steps as f64, counts.iter().sum(), &buckets, None)
        },
    )
}

fn reloads(page: &mut Page<'_>, loads: &Loads) -> fmt::Result {
    let reloads = [("ok", loads.clean), ("errors", loads.faulty), ("rejected", loads.rejected)];
    page.counter(
        "reloads",
        "Reloads, by result.",
        reloads.map(|(result, count)| (labels!(result = result), count)),
    )?;
    page.gauge("last_load_timestamp_seconds", "When files were last loaded.", only(unix_time(loads.last)))?;
    let took = loads.last_duration.map(|took| (labels!(), took.as_secs_f64()));
    let help = "How long the last reload took.";
    page.family("last_reload_duration_seconds", help, MetricType::Gauge, took, |metric, took| {
        metric.encode_gauge(&took)
    })?;
    let rejected = only(loads.config_rejected.into());
    page.gauge("config_rejected", "Whether the newest configuration is not the one in force.", rejected)?;
    // Rounded up, so that 0 means that nothing waits.
    let waiting = only(loads.waiting_since.map_or(0, |since| since.elapsed().as_secs() + 1));
    let help =
        "For how long a change to the configuration or to client trust has been on disk and not in force.";
    page.gauge("reload_waiting_seconds", help, waiting)?;
    let findings = [Severity::Error, Severity::Warning].map(|severity| {
        let count = loads.diagnostics.iter().filter(|each| each.severity() == severity).count();
        (labels!(severity = severity.name()), count as u64)
    });
    page.gauge("diagnostics", "Findings that stand.", findings)
}

fn only(value: u64) -> [(Labels, u64); 1] {
    [(Vec::new(), value)]
}
