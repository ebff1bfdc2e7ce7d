//! Whether a listener's certificates fit its hostname, which a client that checks names will insist on.

use std::time::SystemTime;

use super::{CertificateMatch, CertificateTable, Offer};
use crate::base::diagnostic::Diagnostic;
use crate::base::name::HostPattern;
use crate::config::ListenerConfig;

pub(super) fn uncovered(
    listener: &ListenerConfig,
    table: &CertificateTable,
    now: SystemTime,
) -> Option<Diagnostic> {
    let hostname = listener.hostname.as_ref().filter(|_| !listener.on_demand && table.any(|_| true))?;
    let covered = if hostname.is_wildcard() {
        let mut given = listener.certificates.iter().flat_map(|each| each.hostnames.iter().flatten());
        let covers = |name: &HostPattern| hostname.covers(name);
        given.any(covers) || table.any(|pair| pair.hostnames().iter().any(covers))
    } else {
        let chosen = table.choose(Some(hostname.base()), None, &Offer::ANY, now);
        chosen.is_ok_and(|(_, how)| !matches!(how, CertificateMatch::Default | CertificateMatch::Spare))
    };
    let message = format!(
        "no certificate of listener {} is for {hostname}, so clients will reject it",
        listener.effective_name()
    );
    let remedy = "give it a certificate with that name, or correct `hostname`";
    (!covered).then(|| Diagnostic::warning("hostname_not_covered", message, remedy).at(&listener.origin))
}
