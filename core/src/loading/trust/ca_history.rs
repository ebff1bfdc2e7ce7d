//! What held a port's CAs back. A root, a bundle or a mark of distrust that goes must not set them free.

use std::collections::{HashMap, HashSet};

use super::advice;
use super::inputs::Inputs;
use crate::base::diagnostic::Diagnostic;
use crate::pki::validation::authority::{Authorities, Authority};
use crate::pki::validation::barred::Restraint;
use crate::pki::validation::trust_files::Trusted;
use crate::pki::x509::{Certificate, Name};

/// By port, even one that has gone, since a file that is written slowly drops it and brings it back.
#[derive(Clone, Debug, Default)]
pub(super) struct CaHistories(HashMap<String, CaHistory>);

impl CaHistories {
    /// A port that is new takes over from those that are `going`, since it may be one of them.
    pub(super) fn begin<'a>(&mut self, ports: &HashSet<&str>, going: impl Iterator<Item = &'a String>) {
        let mut left = CaHistory::default();
        for history in going.filter_map(|port| self.0.get(port)) {
            left.subordinates.extend(history.subordinates.iter().cloned());
            left.unlisted_issuers.extend(history.unlisted_issuers.iter().cloned());
            history.restrained.iter().for_each(|(ca, why)| left.restrain(ca.clone(), why.clone()));
        }
        let is_full = self.0.len() > ports.len() + MAX_REMEMBERED;
        self.0.retain(|port, history| ports.contains(port.as_str()) || !(is_full || history.is_empty()));
        ports.iter().for_each(|port| _ = self.0.entry((*port).into()).or_insert_with(|| left.clone()));
    }

    pub(super) fn of(&mut self, port: &str) -> &mut CaHistory {
        self.0.entry(port.into()).or_default()
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct CaHistory {
    /// The CAs that are never guessed to be anchors, since something has been listed above them.
    pub(super) subordinates: HashSet<Name>,
    /// The issuers of the CAs that have served as guessed anchors. What is above one such CA is above its successor.
    pub(super) unlisted_issuers: HashSet<Name>,
    pub(super) restrained: Vec<(Trusted, Restraint)>,
}

impl CaHistory {
    /// Takes note of what restrains a CA now, and warns of each restraint that only the history keeps up.
    pub(super) fn update(&mut self, inputs: &Inputs, authorities: &Authorities) -> Vec<Diagnostic> {
        // With no CAs, as when a file has gone bad, nothing says which of these will be back.
        let count = authorities.iter().count();
        let is_too_many = |names: &HashSet<Name>| count > 0 && names.len() > count + MAX_REMEMBERED;
        if is_too_many(&self.subordinates) {
            self.subordinates.retain(|name| authorities.named(name).next().is_some());
        }
        if is_too_many(&self.unlisted_issuers) {
            let issuers = HashSet::<_>::from_iter(authorities.iter().map(|ca| &ca.certificate.issuer));
            self.unlisted_issuers.retain(|name| issuers.contains(name));
        }
        let is_below = |ca: &&Authority| ca.anchors.iter().any(|top| !top.same_entity(&ca.certificate));
        // Such as CAs that have cross-signed each other, with nothing above the two.
        let guessed = authorities.iter().filter(|ca| ca.is_guessed).map(|ca| &ca.certificate.subject);
        let guessed = HashSet::<_>::from_iter(guessed);
        let below =
            authorities.iter().filter(is_below).filter(|ca| !guessed.contains(&ca.certificate.subject));
        self.subordinates.extend(below.map(|ca| ca.certificate.subject.clone()));

        self.restrained.retain(|(ca, why)| match why {
            Restraint::Distrusted => {
                !inputs.listed().any(|each| each.origin == ca.origin && is_same(each, ca))
            }
            Restraint::Bundled(domain) => !inputs.validation.unbound_domains.contains(domain),
        });
        let marked = inputs.distrusted();
        marked.iter().for_each(|ca| self.restrain(ca.clone(), Restraint::Distrusted));
        for ca in authorities.iter() {
            if let Some(domain) = advice::overlapping_domain(ca, authorities) {
                let ca = Trusted { certificate: ca.certificate.clone(), origin: ca.origin.clone() };
                self.restrain(ca, Restraint::Bundled(domain.clone()));
            }
        }

        let is_bound = |ca: &Certificate| {
            authorities
                .same_as(ca)
                .chain(authorities.named(&ca.issuer))
                .any(|each| !each.trust_domains.is_empty())
        };
        let is_only_remembered = |(ca, why): &&(Trusted, Restraint)| match why {
            _ if count == 0 => false,
            Restraint::Distrusted => !marked.iter().any(|each| is_same(each, ca)),
            Restraint::Bundled(_) => !is_bound(&ca.certificate),
        };
        self.restrained.iter().filter(is_only_remembered).map(|(ca, why)| warning(ca, why)).collect()
    }

    fn restrain(&mut self, ca: Trusted, why: Restraint) {
        let is_known = self.restrained.iter().any(|(known, own)| *own == why && is_same(known, &ca));
        // Others may write a bundle, and must not be able to crowd out a mark of the port's own.
        if !is_known && (why == Restraint::Distrusted || self.restrained.len() < MAX_REMEMBERED) {
            self.restrained.push((ca, why));
        }
    }

    fn is_empty(&self) -> bool {
        self.subordinates.is_empty() && self.unlisted_issuers.is_empty() && self.restrained.is_empty()
    }
}

fn is_same(a: &Trusted, b: &Trusted) -> bool {
    a.certificate.same_entity(&b.certificate)
}

fn warning(ca: &Trusted, why: &Restraint) -> Diagnostic {
    let message = format!("`{}` {why}, so it admits no one until a restart", ca.certificate.subject_text());
    let remedy = match why {
        Restraint::Distrusted => "to trust it again, list it in the same place without the mark".into(),
        Restraint::Bundled(domain) => format!(
            "to let it issue any name, write `spiffe: {{{domain}: any}}`, or call `spiffe_from_any_ca(\"{domain}\")`"
        ),
    };
    Diagnostic::warning("ca_kept_out", message, remedy).at(&ca.origin)
}

/// How many ports, and how many CAs of a port, are remembered once they have gone.
const MAX_REMEMBERED: usize = 1024;
