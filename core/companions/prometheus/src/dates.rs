//! The certificates, CAs and CRLs that lapse first.

use std::collections::{BTreeMap, HashSet};
use std::time::SystemTime;
use std::{fmt, slice};

use handclasp::report::CrlSummary;
use handclasp::{Origin, Port};

use crate::page::{Labels, Page, labels, unix_time};
use crate::socket::{LISTED, Socket};

pub(crate) fn write(page: &mut Page<'_>, sockets: &[Socket]) -> fmt::Result {
    let (mut dates, mut counts) = (Dates::default(), Vec::new());
    for Socket { port, tenants } in sockets {
        // Apart, so that no tenant can crowd out the operator's own.
        let [own, theirs] = [slice::from_ref(port), tenants].map(|ports| dates.add(ports));
        counts.push((labels!(port = port.name(), expired = false), own.current + theirs.current));
        counts.push((labels!(port = port.name(), expired = true), own.expired + theirs.expired));
    }
    page.gauge("certificates", "Server certificates that are loaded.", counts)?;
    let help = "When a port's soonest certificates expire.";
    page.gauge("certificate_expiry_timestamp_seconds", help, dates.certificates)?;
    page.gauge("ca_expiry_timestamp_seconds", "When a port's soonest client CAs expire.", dates.cas)?;
    page.gauge("crl_expiring", "Whether a CRL is near its nextUpdate, or past it.", dates.expiring_crls)?;
    page.gauge("crl_next_update_timestamp_seconds", "When a port's soonest CRLs go stale.", dates.crls)
}

#[derive(Default)]
struct Dates {
    certificates: Vec<(Labels, u64)>,
    cas: Vec<(Labels, u64)>,
    crls: Vec<(Labels, u64)>,
    expiring_crls: Vec<(Labels, u64)>,
}

#[derive(Default)]
struct Count {
    current: u64,
    expired: u64,
}

impl Dates {
    /// Adds the soonest of all that `ports` have, and counts their certificates.
    fn add(&mut self, ports: &[Port]) -> Count {
        let (now, mut count, mut seen) = (SystemTime::now(), Count::default(), HashSet::new());
        let listeners =
            ports.iter().flat_map(|port| port.certificates().into_iter().map(move |each| (port, each)));
        // Every tenant may list one large folder.
        let listeners =
            Vec::from_iter(listeners.filter(|(port, each)| port.via().is_none() || seen.insert(each.id())));
        let pairs = listeners.iter().flat_map(|(port, each)| {
            each.key_pairs().iter().map(move |pair| (pair.valid_until(), (port, each.listener(), pair)))
        });
        let pairs =
            pairs.inspect(|(end, _)| *if *end < now { &mut count.expired } else { &mut count.current } += 1);
        self.certificates.extend(soonest(pairs, |(port, listener, pair)| {
            labels!(port = port.name(), listener = listener.name(), file = file(pair.origin()))
        }));

        let trust = Vec::from_iter(ports.iter().map(|port| (port.name(), port.trust())));
        let cas = trust.iter().flat_map(|(port, trust)| {
            let all = trust.anchors().iter().chain(trust.intermediates()).chain(trust.pinned());
            all.map(move |ca| (ca.not_after(), (port, ca)))
        });
        self.cas.extend(soonest(cas, |(port, ca)| {
            labels!(port = port, subject = ca.subject(), file = file(ca.origin()))
        }));
        let crls = |date: fn(&CrlSummary) -> Option<SystemTime>| {
            let all = trust.iter().flat_map(|(port, trust)| {
                trust.crls().iter().filter_map(move |crl| Some((date(crl)?, (port, crl))))
            });
            soonest(all, |(port, crl)| labels!(port = port, issuer = crl.issuer(), file = file(crl.origin())))
        };
        self.crls.extend(crls(CrlSummary::next_update));
        let is_expiring = |(labels, from)| (labels, u64::from(from <= unix_time(now)));
        self.expiring_crls.extend(crls(CrlSummary::expiring_from).into_iter().map(is_expiring));
        count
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
        if first.get(LISTED - 1).is_none_or(|(last, _)| date < *last) {
            first.truncate(LISTED - 1);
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
