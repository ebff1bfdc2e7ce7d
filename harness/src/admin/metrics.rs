//! Prometheus metrics, read from the live state at each scrape. No label's value comes from a client.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use handclasp::config::{Adherence, ListenerMode};
use handclasp::report::{CrlSummary, HandshakeCount, LatencyBucket, PortStats};
use handclasp::server::ServerStats;
use handclasp::{FailureKind, Origin, Port, RejectionReason, Severity};
use handclasp_acme::{Count, Stats};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::view::View;
use crate::state::Tally;
use crate::state::backends::Status as BackendStatus;

type Labels = Vec<(&'static str, String)>;

macro_rules! labels {
    ($($name:ident = $value:expr),*) => { vec![$((stringify!($name), $value.to_string())),*] };
}

impl Collector for View {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (mut page, ports) = (Page(encoder), self.engine.ports());
        page.handshakes(&Vec::from_iter(ports.iter().map(|port| (port.name(), port.stats()))))?;
        page.tally(
            "backend_failures",
            "Attempts and connections that a backend failed.",
            "kind",
            &self.state.backend_failures,
        )?;
        page.backends(&self.state.backends.read())?;
        page.fetches(&self.state.fetches.get().map(Stats::counts).unwrap_or_default())?;
        page.server(&self.server.stats(), &self.engine.stats())?;
        page.certificates(&ports)?;
        page.policy(&ports)?;
        page.process(self)
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn handshakes(&mut self, ports: &[(&str, PortStats)]) -> fmt::Result {
        let mut outcomes = Vec::new();
        for (port, stats) in ports {
            outcomes.extend(stats.established().map(
                |HandshakeCount { version, group, resumed, count, .. }| {
                    let (version, group) = (version.name(), group.map_or("none", |group| group.name()));
                    (
                        labels!(
                            port = port,
                            result = "ok",
                            version = version,
                            group = group,
                            resumed = resumed
                        ),
                        count,
                    )
                },
            ));
            outcomes.push((labels!(port = port, result = "passthrough"), stats.passed_through()));
            let failed =
                |kind: &FailureKind| (labels!(port = port, result = kind.name()), stats.failed(*kind));
            outcomes.extend(FailureKind::ALL.iter().map(failed));
        }
        self.counter("handshakes", "Handshakes, by how they ended.", outcomes)?;
        let rejections = ports.iter().flat_map(|(port, stats)| {
            let all = RejectionReason::ALL.iter().map(|reason| (reason.name(), stats.rejected(*reason)));
            all.filter(|(_, count)| *count > 0)
                .map(move |(reason, count)| (labels!(port = port, reason = reason), count))
        });
        self.counter("client_rejections", "Clients refused for their certificate.", rejections)?;
        let each = |read: fn(&PortStats) -> u64| {
            ports.iter().map(move |(port, stats)| (labels!(port = port), read(stats)))
        };
        self.counter(
            "hello_retries",
            "Finished handshakes that took a HelloRetryRequest.",
            each(PortStats::hello_retries),
        )?;
        self.gauge("pending_handshakes", "Handshakes under way.", each(PortStats::pending))?;
        self.gauge("tls_connections", "Terminated connections that are open.", each(PortStats::open))?;

        let help = "Time from accept to a finished handshake.";
        let series = ports.iter().map(|(port, stats)| (labels!(port = port), stats));
        self.family("handshake_duration_seconds", help, MetricType::Histogram, series, |metric, stats| {
            let mut total = 0;
            let buckets = Vec::from_iter(stats.latency().map(|LatencyBucket { at_most, count, .. }| {
                let bound = if at_most == Duration::MAX { f64::INFINITY } else { at_most.as_secs_f64() };
                (bound, count - std::mem::replace(&mut total, count))
            }));
            metric.encode_histogram::<NoLabelSet>(stats.latency_sum().as_secs_f64(), total, &buckets, None)
        })
    }

    fn backends(&mut self, all: &BTreeMap<(String, String), Arc<BackendStatus>>) -> fmt::Result {
        let each = |read: fn(&BackendStatus) -> u64| {
            all.iter()
                .map(move |((port, backend), status)| (labels!(port = port, backend = backend), read(status)))
        };
        self.gauge(
            "backend_up",
            "Whether the last attempt to reach it succeeded.",
            each(|status| status.is_up().into()),
        )?;
        self.counter(
            "backend_connections",
            "Connections made to it.",
            each(|status| status.connections.load(Relaxed)),
        )?;
        self.gauge(
            "backend_open_connections",
            "Connections to it that are open.",
            each(|status| status.open.load(Relaxed)),
        )?;
        self.counter(
            "backend_uploaded_bytes",
            "Bytes from clients to it.",
            each(|status| status.uploaded.load(Relaxed)),
        )?;
        self.counter(
            "backend_downloaded_bytes",
            "Bytes from it to clients.",
            each(|status| status.downloaded.load(Relaxed)),
        )
    }

    fn fetches(&mut self, counts: &[Count]) -> fmt::Result {
        let by_result = counts.iter().flat_map(|each| {
            [("ok", each.succeeded), ("failed", each.failed)]
                .map(|(result, count)| (labels!(kind = each.kind, result = result), count))
        });
        self.counter("fetches", "ACME orders, and fetches of CRLs and OCSP responses.", by_result)?;
        let failing = counts.iter().map(|each| (labels!(kind = each.kind), each.failing));
        self.gauge("fetch_failing", "Certificates and URLs whose last attempt failed.", failing)
    }

    fn server(&mut self, stats: &ServerStats, engine: &handclasp::report::EngineStats) -> fmt::Result {
        self.gauge(
            "connections",
            "Client sockets that are open, at any stage.",
            only(engine.connections as u64),
        )?;
        let limit = stats.max_connections.map(|limit| (labels!(), limit as u64));
        self.gauge("max_connections", "The cap on client sockets.", limit)?;
        let accepted =
            stats.accepted.iter().enumerate().map(|(worker, count)| (labels!(worker = worker), *count));
        self.counter("connections_accepted", "Connections accepted.", accepted)?;
        self.counter(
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
        self.counter("connections_cut", "Established connections that the server ended.", cut)?;
        self.counter(
            "handshake_budget_spent",
            "Turns of a worker that left handshakes waiting.",
            only(stats.budget_spent),
        )?;
        let (help, batches) = ("Handshakes whose key work was done together.", &engine.key_work_batches);
        self.family(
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

    fn certificates(&mut self, ports: &[Port]) -> fmt::Result {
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
        self.gauge("certificates", "Server certificates that are loaded.", counts)?;
        self.gauge(
            "certificate_expiry_timestamp_seconds",
            "When a port's soonest certificates expire.",
            expiries,
        )?;
        self.gauge("ca_expiry_timestamp_seconds", "When a port's soonest client CAs expire.", cas)?;
        self.gauge("crl_expiring", "Whether a CRL is near its nextUpdate, or past it.", expiring)?;
        self.gauge("crl_next_update_timestamp_seconds", "When a port's soonest CRLs go stale.", crls)
    }

    fn policy(&mut self, ports: &[Port]) -> fmt::Result {
        let each = |read: fn(&Port) -> Option<u64>| {
            ports.iter().filter_map(move |port| Some((labels!(port = port.name()), read(port)?)))
        };
        let age = each(|port| Some(port.ticket_key_created()?.elapsed().unwrap_or_default().as_secs()));
        self.gauge("ticket_key_age_seconds", "The age of the key that seals tickets.", age)?;
        let follows = each(|port| Some((port.adherence()? == Adherence::Follows).into()));
        self.gauge(
            "port_follows_cluster_profile",
            "Whether the cluster profile is the port's profile.",
            follows,
        )?;
        let passthrough = each(|port| {
            let passes = port.listeners().into_iter().filter(|each| each.mode() == ListenerMode::Passthrough);
            port.adherence().map(|_| passes.count() as u64)
        });
        let help = "Passthrough listeners, whose backends negotiate outside the cluster profile.";
        self.gauge("listeners_outside_cluster_profile", help, passthrough)?;
        let closed = each(|port| Some(port.trust().is_closed().into()));
        self.gauge("port_closed", "Whether the port refuses everyone because its trust is unusable.", closed)
    }

    fn process(&mut self, view: &View) -> fmt::Result {
        let history = view.engine.loads();
        let reloads = [("ok", history.clean), ("errors", history.faulty), ("rejected", history.rejected)];
        self.counter(
            "reloads",
            "Reloads, by result.",
            reloads.map(|(result, count)| (labels!(result = result), count)),
        )?;
        self.gauge(
            "last_load_timestamp_seconds",
            "When files were last loaded.",
            only(unix_time(history.last)),
        )?;
        let took = history.last_duration.map(|took| (labels!(), took.as_secs_f64()));
        let help = "How long the last reload took.";
        self.family("last_reload_duration_seconds", help, MetricType::Gauge, took, |metric, took| {
            metric.encode_gauge(&took)
        })?;
        let rejected = only(history.config_rejected.into());
        self.gauge("config_rejected", "Whether the configuration on disk is broken.", rejected)?;
        // Rounded up, so that 0 means that nothing waits.
        let waiting = only(history.waiting_since.map_or(0, |since| since.elapsed().as_secs() + 1));
        let help = "For how long a change to the configuration or to client trust has been on disk and not in force.";
        self.gauge("reload_waiting_seconds", help, waiting)?;
        let findings = [Severity::Error, Severity::Warning].map(|severity| {
            let count = history.diagnostics.iter().filter(|each| each.severity() == severity).count();
            (labels!(severity = severity.name()), count as u64)
        });
        self.gauge("diagnostics", "Findings that stand.", findings)?;
        self.gauge("ready", "Whether it should be sent new clients.", only(view.is_ready().into()))?;
        let cluster = view.state.cluster_health();
        let connected = cluster.iter().map(|cluster| (labels!(), cluster.connected.into()));
        self.gauge("kubernetes_connected", "Whether changes in the cluster are being seen.", connected)?;
        let leader = cluster.iter().map(|cluster| (labels!(), cluster.leader.into()));
        self.gauge("kubernetes_leader", "Whether this replica writes status.", leader)?;
        self.counter("log_lines_skipped", "Log lines left out.", only(crate::logging::skipped()))?;
        let lost = view.access_lines_lost.map(|count| (labels!(), count()));
        self.counter("access_log_lines_lost", "Lines of the access log that could not be written.", lost)?;
        self.gauge("build_info", "The version.", [(labels!(version = env!("CARGO_PKG_VERSION")), 1)])
    }

    fn tally(&mut self, name: &str, help: &str, label: &'static str, tally: &Tally) -> fmt::Result {
        let series = tally.read().into_iter();
        self.counter(
            name,
            help,
            series.map(|((port, kind), count)| (vec![("port", port), (label, kind.into())], count)),
        )
    }

    fn counter(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Counter, series, |metric, count| {
            metric.encode_counter::<NoLabelSet, u64, u64>(&count, None)
        })
    }

    fn gauge(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Gauge, series, |metric, value| metric.encode_gauge(&value))
    }

    fn family<T>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl IntoIterator<Item = (Labels, T)>,
        encode: impl Fn(&mut MetricEncoder<'_>, T) -> fmt::Result,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| match labels.is_empty() {
            true => encode(&mut family, value),
            false => encode(&mut family.encode_family(&labels)?, value),
        })
    }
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

fn only(value: u64) -> [(Labels, u64); 1] {
    [(Vec::new(), value)]
}

fn file(origin: &Origin) -> String {
    origin.file().map(|path| path.display().to_string()).unwrap_or_default()
}

fn unix_time(moment: SystemTime) -> u64 {
    moment.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

const SOONEST: usize = 20;
