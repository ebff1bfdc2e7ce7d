//! Every series that has the label `port`.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use handclasp::config::{Adherence, ListenerMode};
use handclasp::report::{CrlSummary, HandshakeCount, LatencyBucket, PortStats};
use handclasp::{FailureKind, Origin, Port, RejectionReason};
use prometheus_client::encoding::NoLabelSet;
use prometheus_client::metrics::MetricType;

use crate::page::{Labels, Page, labels, unix_time};

pub(crate) fn write(page: &mut Page<'_>, ports: &[Port]) -> fmt::Result {
    handshakes(page, &Vec::from_iter(ports.iter().map(|port| (port.name(), port.stats()))))?;
    certificates(page, ports)?;
    policy(page, ports)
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

fn certificates(page: &mut Page<'_>, ports: &[Port]) -> fmt::Result {
    let (now, mut counts, mut expiries) = (SystemTime::now(), Vec::new(), Vec::new());
    let (mut cas, mut crls, mut expiring) = (Vec::new(), Vec::new(), Vec::new());
    for port in ports {
        let (name, listeners, trust) = (port.name(), port.certificates(), port.trust());
        let all = listeners
            .iter()
            .flat_map(|each| each.key_pairs().iter().map(move |pair| (each.listener(), pair)));
        let (mut current, mut expired) = (0, 0);
        let dated = all.map(|each| (each.1.valid_until(), each)).inspect(|(end, _)| match *end < now {
            true => expired += 1,
            false => current += 1,
        });
        expiries.extend(soonest(dated, |(listener, pair)| {
            labels!(port = name, listener = listener.name(), file = file(pair.origin()))
        }));
        counts.push((labels!(port = name, expired = false), current));
        counts.push((labels!(port = name, expired = true), expired));
        let trusted = trust.anchors().iter().chain(trust.intermediates()).chain(trust.pinned());
        cas.extend(soonest(trusted.map(|ca| (ca.not_after(), ca)), |ca| {
            labels!(port = name, subject = ca.subject(), file = file(ca.origin()))
        }));
        let dates = |date: fn(&CrlSummary) -> Option<SystemTime>| {
            soonest(trust.crls().iter().filter_map(|crl| Some((date(crl)?, crl))), |crl| {
                labels!(port = name, issuer = crl.issuer(), file = file(crl.origin()))
            })
        };
        crls.extend(dates(CrlSummary::next_update));
        let is_expiring = |(labels, from)| (labels, u64::from(from <= unix_time(now)));
        expiring.extend(dates(CrlSummary::expiring_from).into_iter().map(is_expiring));
    }
    page.gauge("certificates", "Server certificates that are loaded.", counts)?;
    page.gauge(
        "certificate_expiry_timestamp_seconds",
        "When a port's soonest certificates expire.",
        expiries,
    )?;
    page.gauge("ca_expiry_timestamp_seconds", "When a port's soonest client CAs expire.", cas)?;
    page.gauge("crl_expiring", "Whether a CRL is near its nextUpdate, or past it.", expiring)?;
    page.gauge("crl_next_update_timestamp_seconds", "When a port's soonest CRLs go stale.", crls)
}

fn policy(page: &mut Page<'_>, ports: &[Port]) -> fmt::Result {
    let each = |read: fn(&Port) -> Option<u64>| {
        ports.iter().filter_map(move |port| Some((labels!(port = port.name()), read(port)?)))
    };
    let age = each(|port| Some(port.ticket_key_created()?.elapsed().unwrap_or_default().as_secs()));
    page.gauge("ticket_key_age_seconds", "The age of the key that seals tickets.", age)?;
    let follows = each(|port| Some((port.adherence()? == Adherence::Follows).into()));
    page.gauge(
        "port_follows_cluster_profile",
        "Whether the cluster profile is the port's profile.",
        follows,
    )?;
    let passthrough = each(|port| {
        let passes = port.listeners().into_iter().filter(|each| each.mode() == ListenerMode::Passthrough);
        port.adherence().map(|_| passes.count() as u64)
    });
    let help = "Passthrough listeners, whose backends negotiate outside the cluster profile.";
    page.gauge("listeners_outside_cluster_profile", help, passthrough)?;
    let closed = each(|port| Some(port.trust().is_closed().into()));
    page.gauge("port_closed", "Whether the port refuses everyone because its trust is unusable.", closed)
}

/// A series for each of the few that lapse first. Of several with the same labels, the first to lapse counts.
fn soonest<T>(
    all: impl Iterator<Item = (SystemTime, T)>,
    label: impl Fn(T) -> Labels,
) -> BTreeMap<Labels, u64> {
    // A port may have 100,000 certificates, so only those few are kept and sorted.
    let mut first = Vec::<(SystemTime, T)>::new();
    for (date, item) in all {
        if first.get(SOONEST - 1).is_none_or(|(last, _)| date < *last) {
            first.truncate(SOONEST - 1);
            first.insert(first.partition_point(|(other, _)| *other <= date), (date, item));
        }
    }
    let mut series = BTreeMap::new();
    for (date, item) in first {
        series.entry(label(item)).or_insert(unix_time(date));
    }
    series
}

fn file(origin: &Origin) -> String {
    origin.file().map(|path| path.display().to_string()).unwrap_or_default()
}

const SOONEST: usize = 20;
