//! The CAs that a port lists, sorted into anchors and intermediates.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::trust_files::{CaFile, Trusted, is_self_signed, unfit_to_issue};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::x509::{BadSignature, Certificate, Name};

#[derive(Debug, Default)]
pub(crate) struct Authorities {
    all: Vec<Authority>,
    /// Anchors first.
    by_subject: HashMap<Name, Vec<usize>, foldhash::fast::RandomState>,
    /// Even one whose bundle is empty.
    trust_domains: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Authority {
    pub(crate) certificate: Arc<Certificate>,
    pub(crate) origin: Origin,
    pub(crate) role: Role,
    /// It is an anchor only because its issuer is not listed.
    pub(crate) is_guessed: bool,
    /// If it has any, it issues their SPIFFE IDs and nothing else.
    pub(crate) trust_domains: Vec<String>,
    /// It is in no file but SPIFFE bundles, which others may write.
    pub(crate) is_only_bundled: bool,
    /// It is in `ca_files` or `anchor_files`, whatever else it is in.
    pub(crate) is_trusted_directly: bool,
    /// The anchors that it leads to by listed certificates, whatever their dates. An anchor leads to itself.
    pub(crate) anchors: Vec<Arc<Certificate>>,
}

impl Authority {
    pub(crate) fn is_root(&self) -> bool {
        is_self_signed(&self.certificate)
    }

    /// Whether it may sign certificates, and not only CRLs.
    pub(crate) fn can_issue(&self) -> bool {
        unfit_to_issue(&self.certificate).is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Anchor,
    Intermediate,
}

/// Where a file is listed. Of two places, the first here counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Listed<'a> {
    Bundle(&'a str),
    Anchors,
    Cas,
    Intermediates,
}

impl Authorities {
    pub(crate) fn new(files: &[(Listed<'_>, &CaFile)], found: &mut Vec<Diagnostic>) -> Self {
        found.extend(files.iter().flat_map(|(_, file)| file.skipped.iter().cloned()));
        let mut all =
            Vec::from_iter(files.iter().flat_map(|(listed, file)| file.cas.iter().map(|ca| (*listed, ca))));
        all.sort_by_key(|&(listed, ca)| (ca.rank(), listed));
        let (mut this, mut places) = (Self::default(), Vec::new());
        this.trust_domains = domains(files.iter().map(|(listed, _)| *listed));
        for copies in all.chunk_by(|(_, a), (_, b)| a.certificate.der == b.certificate.der) {
            let (listed, ca) = *copies.iter().min_by_key(|(listed, _)| *listed).expect("no chunk is empty");
            let Trusted { certificate, origin } = ca.clone();
            this.by_subject.entry(certificate.subject.clone()).or_default().push(this.all.len());
            this.all.push(Authority {
                certificate,
                origin,
                role: Role::Intermediate,
                is_guessed: false,
                trust_domains: domains(copies.iter().map(|(listed, _)| *listed)),
                is_only_bundled: copies.iter().all(|(listed, _)| matches!(listed, Listed::Bundle(_))),
                is_trusted_directly: copies
                    .iter()
                    .any(|(listed, _)| matches!(listed, Listed::Anchors | Listed::Cas)),
                anchors: Vec::new(),
            });
            places.push(listed);
        }
        this.assign_roles(&places);
        this
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Authority> {
        self.all.iter()
    }

    pub(crate) fn named(&self, subject: &Name) -> impl Iterator<Item = &Authority> + use<'_> {
        self.indices(subject).map(|index| &self.all[index])
    }

    /// Every listed certificate with this one's name and key.
    pub(crate) fn same_as(&self, ca: &Certificate) -> impl Iterator<Item = &Authority> {
        self.named(&ca.subject).filter(move |each| each.certificate.same_entity(ca))
    }

    /// The anchors that this CA leads to, by any of its listed certificates.
    pub(crate) fn anchors_of(&self, ca: &Certificate) -> impl Iterator<Item = &Arc<Certificate>> {
        self.same_as(ca).flat_map(|each| &each.anchors)
    }

    /// The trust domains that this CA is bound to. A bundled certificate has its own, and not those of a twin.
    pub(super) fn domains_of(&self, ca: &Certificate) -> Vec<&String> {
        let own =
            self.same_as(ca).find(|each| !each.trust_domains.is_empty() && each.certificate.der == ca.der);
        match own {
            Some(own) => own.trust_domains.iter().collect(),
            None => self.same_as(ca).flat_map(|each| &each.trust_domains).collect(),
        }
    }

    /// The listed trust domain of that name, in any case.
    pub(super) fn trust_domain(&self, name: &str) -> Option<&String> {
        self.trust_domains.iter().find(|listed| listed.eq_ignore_ascii_case(name))
    }

    fn assign_roles(&mut self, places: &[Listed<'_>]) {
        let parents = Vec::from_iter(self.all.iter().map(|each| self.parents(&each.certificate)));
        let ancestors = Vec::from_iter((0..parents.len()).map(|index| ancestors(index, &parents)));
        for (index, each) in self.all.iter_mut().enumerate() {
            let is_anchor = match places[index] {
                Listed::Bundle(_) | Listed::Anchors => true,
                // Nothing that is trusted is above it, or only CAs that it has cross-signed in turn.
                Listed::Cas => (ancestors[index].iter()).all(|above| {
                    places[*above] == Listed::Intermediates || ancestors[*above].contains(&index)
                }),
                Listed::Intermediates => false,
            };
            each.role = if is_anchor { Role::Anchor } else { Role::Intermediate };
            each.is_guessed = is_anchor && places[index] == Listed::Cas && !is_self_signed(&each.certificate);
        }
        for (index, ancestors) in ancestors.iter().enumerate() {
            let line = ancestors.iter().chain([&index]).map(|index| &self.all[*index]);
            self.all[index].anchors =
                line.filter(|each| each.role == Role::Anchor).map(|each| each.certificate.clone()).collect();
        }
        self.by_subject.values_mut().for_each(|indices| indices.sort_by_key(|index| self.all[*index].role));
    }

    fn indices(&self, subject: &Name) -> impl Iterator<Item = usize> + use<'_> {
        self.by_subject.get(subject).into_iter().flatten().copied()
    }

    /// The other CAs that signed `child`.
    fn parents(&self, child: &Certificate) -> Vec<usize> {
        let certificate = |index: &usize| &*self.all[*index].certificate;
        let mut parents = Vec::from_iter(self.indices(&child.issuer));
        parents.retain(|index| {
            !certificate(index).same_entity(child) && unfit_to_issue(certificate(index)).is_none()
        });
        if parents.is_empty() || is_self_signed(child) {
            return Vec::new();
        }
        parents.retain(|index| match child.verify_by(certificate(index)) {
            Ok(()) => true,
            Err(BadSignature::Wrong) => false,
            // There is no telling, and as an anchor it would be out of reach of its issuer's dates and CRL.
            Err(_) => certificate(index).may_have_key_id(child.extensions.issuer_key_id.as_deref()),
        });
        parents
    }
}

fn domains<'a>(places: impl Iterator<Item = Listed<'a>>) -> Vec<String> {
    let names =
        places.filter_map(|listed| if let Listed::Bundle(domain) = listed { Some(domain) } else { None });
    BTreeSet::from_iter(names).into_iter().map(str::to_owned).collect()
}

fn ancestors(of: usize, parents: &[Vec<usize>]) -> BTreeSet<usize> {
    let (mut seen, mut next) = (BTreeSet::new(), parents[of].clone());
    while let Some(index) = next.pop() {
        if seen.insert(index) {
            next.extend(&parents[index]);
        }
    }
    seen
}
