//! The handshakes and the policy of each port.

use std::fmt;
use std::time::Duration;

use handclasp::config::{Adherence, ListenerMode};
use handclasp::report::{HandshakeCount, LatencyBucket, PortStats};
use handclasp::{FailureKind, Port, RejectionReason};
use prometheus_client::encoding::NoLabelSet;
use prometheus_client::metrics::MetricType;

use crate::page::{Page, labels};
use crate::socket::Socket;

pub(crate) fn write(page: &mut Page<'_>, sockets: &[Socket]) -> fmt::Result {
    handshakes(page, &Vec::from_iter(sockets.iter().map(|Socket { port, .. }| (port.name(), port.stats()))))?;
    policy(page, sockets)?;
    tenants(page, sockets)
}

fn handshakes(page: &mut Page<'_>, ports: &[(&str, PortStats)]) -> fmt::Result {
    let mut outcomes = Vec::new();
    for (port, stats) in ports {
        outcomes.extend(stats.established().map(
            |HandshakeCount { version, group, resumed, count, .. }| {
                let (version, group) = (version.name(), group.map_or("none", |group| group.name()));
                (
                    labels!(port = port, result = "ok", version = version, group = group, resumed = resumed),
                    count,
                )
            },
        ));
        outcomes.push((labels!(port = port, result = "passthrough"), stats.passed_through()));
        let failed = |kind: &FailureKind| (labels!(port = port, result = kind.name()), stats.failed(*kind));
        outcomes.extend(FailureKind::ALL.iter().map(failed));
    }
    page.counter("handshakes", "Handshakes, by how they ended.", outcomes)?;
    let rejections = ports.iter().flat_map(|(port, stats)| {
        let all = RejectionReason::ALL.iter().map(|reason| (reason.name(), stats.rejected(*reason)));
        all.filter(|(_, count)| *count > 0)
            .map(move |(reason, count)| (labels!(port = port, reason = reason), count))
    });
    page.counter("client_rejections", "Clients refused for their certificate.", rejections)?;
    let each = |read: fn(&PortStats) -> u64| {
        ports.iter().map(move |(port, stats)| (labels!(port = port), read(stats)))
    };
    page.counter(
        "hello_retries",
        "Finished handshakes that took a HelloRetryRequest.",
        each(PortStats::hello_retries),
    )?;
    page.gauge("pending_handshakes", "Handshakes under way.", each(PortStats::pending))?;
    page.gauge("tls_connections", "Terminated connections that are open.", each(PortStats::open))?;

    let help = "Time from accept to a finished handshake.";
    let series = ports.iter().map(|(port, stats)| (labels!(port = port), stats));
    page.family("handshake_duration_seconds", help, MetricType::Histogram, series, |metric, stats| {
        let mut total = 0;
        let buckets = Vec::from_iter(stats.latency().map(|LatencyBucket { at_most, count, .. }| {
            let bound = if at_most == Duration::MAX { f64::INFINITY } else { at_most.as_secs_f64() };
            (bound, count - std::mem::replace(&mut total, count))
        }));
        metric.encode_histogram::<NoLabelSet>(stats.latency_sum().as_secs_f64(), total, &buckets, None)
    })
}

fn policy(page: &mut Page<'_>, sockets: &[Socket]) -> fmt::Result {
    let each = |read, is_bad| {
        let all = sockets.iter().flat_map(move |socket| socket.read(read, is_bad));
        all.map(|(port, value)| (labels!(port = port.name()), value))
    };
    let age =
        each(|port| Some(port.ticket_key_created()?.elapsed().unwrap_or_default().as_secs()), |_| false);
    page.gauge("ticket_key_age_seconds", "The age of the key that seals tickets.", age)?;
    let follows = each(|port| Some((port.adherence()? == Adherence::Follows).into()), |follows| follows == 0);
    page.gauge(
        "port_follows_cluster_profile",
        "Whether the cluster profile is the port's profile.",
        follows,
    )?;
    let passthrough = |port: &Port| {
        port.adherence().map(|_| {
            port.listeners().iter().filter(|each| each.mode() == ListenerMode::Passthrough).count() as u64
        })
    };
    let help = "Passthrough listeners, whose backends negotiate outside the cluster profile.";
    page.gauge("listeners_outside_cluster_profile", help, each(passthrough, |count| count > 0))?;
    let closed = each(|port| Some(port.trust().is_closed().into()), |closed| closed == 1);
    page.gauge("port_closed", "Whether the port refuses everyone because its trust is unusable.", closed)
}

fn tenants(page: &mut Page<'_>, sockets: &[Socket]) -> fmt::Result {
    let counts =
        sockets.iter().filter(|socket| !socket.tenants.is_empty()).flat_map(|Socket { port, tenants }| {
            let closed = tenants.iter().filter(|tenant| tenant.trust().is_closed()).count();
            [(false, tenants.len() - closed), (true, closed)]
                .map(|(closed, count)| (labels!(port = port.name(), closed = closed), count as u64))
        });
    page.gauge("tenants", "A port's tenants, by whether their trust is unusable.", counts)
}
