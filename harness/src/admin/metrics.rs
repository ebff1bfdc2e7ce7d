//! The metrics of what the command itself does. The engine's come from `handclasp-prometheus`.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::view::View;
use crate::state::backends::{Backends, Traffic};

impl Collector for View {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (page, failures) = (&mut encoder, self.state.backend_failures.read());
        let failures =
            failures.iter().map(|((port, kind), count)| (vec![("port", &**port), ("kind", kind)], *count));
        family(
            page,
            COUNTER,
            "backend_failures",
            "Attempts and connections that a backend failed.",
            failures,
        )?;
        backends(page, &self.state.backends)?;

        let bare = |value| (Vec::new(), value);
        family(
            page,
            GAUGE,
            "ready",
            "Whether it should be sent new clients.",
            [bare(self.is_ready().into())],
        )?;
        family(page, COUNTER, "log_lines_skipped", "Log lines left out.", [bare(crate::logging::skipped())])?;
        let lost = self.access_lines_lost.map(|count| bare(count()));
        family(
            page,
            COUNTER,
            "access_log_lines_lost",
            "Lines of the access log that could not be written.",
            lost,
        )
    }
}

fn backends(page: &mut DescriptorEncoder<'_>, backends: &Backends) -> fmt::Result {
    let (health, traffic) = (backends.health(), backends.traffic());
    let each = |read: fn(&Traffic) -> u64| {
        traffic
            .iter()
            .map(move |((port, backend), sum)| (vec![("port", &**port), ("backend", backend)], read(sum)))
    };
    let up = health
        .iter()
        .map(|((port, backend), is_up)| (vec![("port", &**port), ("backend", backend)], u64::from(*is_up)));
    family(page, GAUGE, "backend_up", "Whether the last attempt to reach it succeeded.", up)?;
    let made = each(|sum| sum.connections.load(Relaxed));
    family(page, COUNTER, "backend_connections", "Connections made to it.", made)?;
    let open = each(|sum| sum.open.load(Relaxed));
    family(page, GAUGE, "backend_open_connections", "Connections to it that are open.", open)?;
    let uploaded = each(|sum| sum.uploaded.load(Relaxed));
    family(page, COUNTER, "backend_uploaded_bytes", "Bytes from clients to it.", uploaded)?;
    let downloaded = each(|sum| sum.downloaded.load(Relaxed));
    family(page, COUNTER, "backend_downloaded_bytes", "Bytes from it to clients.", downloaded)
}

fn family<'a, M: EncodeMetric + TypedMetric>(
    page: &mut DescriptorEncoder<'_>,
    metric: fn(u64) -> M,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (Vec<(&'a str, &'a str)>, u64)>,
) -> fmt::Result {
    let mut family = page.encode_descriptor(name, help, None, M::TYPE)?;
    series.into_iter().try_for_each(|(labels, value)| metric(value).encode(family.encode_family(&labels)?))
}

const COUNTER: fn(u64) -> ConstCounter<u64> = ConstCounter::new;
const GAUGE: fn(u64) -> ConstGauge<u64> = ConstGauge::new;
