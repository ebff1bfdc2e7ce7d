//! The CAs that a port lists, sorted into anchors and intermediates.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use super::parents;
use super::trust_files::{CaFile, Trusted, is_self_signed, unfit_to_issue};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::x509::{Certificate, Name};
use crate::tls::Sha256;

#[derive(Debug, Default)]
pub(crate) struct Authorities {
    all: Vec<Authority>,
    by_subject: Index<Name>,
    by_key: Index<Box<[u8]>>,
    by_key_id: Index<(Name, Option<Box<[u8]>>)>,
    /// Even one whose bundle is empty.
    trust_domains: Vec<String>,
    digest: OnceLock<[u8; 32]>,
}

/// Places in the list of all. Anchors come first.
type Index<K> = HashMap<K, Vec<usize>, foldhash::fast::RandomState>;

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
    /// The other listed CAs that signed it.
    pub(crate) parents: Vec<Arc<Certificate>>,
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
    pub(crate) fn new(
        files: &[(Listed<'_>, &CaFile)],
        found: &mut Vec<Diagnostic>,
    ) -> Result<Self, Diagnostic> {
        found.extend(files.iter().flat_map(|(_, file)| file.skipped.iter().cloned()));
        let own = files.iter().filter(|(listed, _)| !matches!(listed, Listed::Bundle(_)));
        if let Some(ca) = own.flat_map(|(_, file)| &file.cas).nth(MAX_CAS) {
            let message = format!("the port lists more than {MAX_CAS} CAs");
            let remedy =
                "list only the roots and let clients present the rest, or spread them over several ports";
            return Err(Diagnostic::error("too_many_cas", message, remedy).at(&ca.origin));
        }
        let mut all =
            Vec::from_iter(files.iter().flat_map(|(listed, file)| file.cas.iter().map(|ca| (*listed, ca))));
        all.sort_by_key(|&(listed, ca)| (ca.rank(), listed));
        let (mut this, mut places) = (Self::default(), Vec::new());
        this.trust_domains = domains(files.iter().map(|(listed, _)| *listed));
        for copies in all.chunk_by(|(_, a), (_, b)| a.certificate.der == b.certificate.der) {
            let (listed, ca) = *copies.iter().min_by_key(|(listed, _)| *listed).expect("no chunk is empty");
            let Trusted { certificate, origin } = ca.clone();
            let (index, key_id) = (this.all.len(), certificate.extensions.key_id.clone());
            this.by_subject.entry(certificate.subject.clone()).or_default().push(index);
            this.by_key.entry(certificate.key_bytes().into()).or_default().push(index);
            this.by_key_id.entry((certificate.subject.clone(), key_id)).or_default().push(index);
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
                parents: Vec::new(),
                anchors: Vec::new(),
            });
            places.push(listed);
        }
        this.assign_roles(&places, &this.find_parents()?);
        Ok(this)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Authority> {
        self.all.iter()
    }

    /// The same for the same certificates, in whatever files and order.
    pub(crate) fn digest(&self) -> [u8; 32] {
        *self.digest.get_or_init(|| {
            let mut hash = Sha256::new();
            self.iter().for_each(|ca| hash.update(&ca.certificate.der));
            hash.finish()
        })
    }

    pub(crate) fn named(&self, subject: &Name) -> impl Iterator<Item = &Authority> + use<'_> {
        self.indices(subject).map(|index| &self.all[index])
    }

    /// Those of that name whose key may be the one that `id` names.
    pub(crate) fn likely(&self, subject: &Name, id: Option<&[u8]>) -> Vec<&Authority> {
        let Some(id) = id else { return self.named(subject).collect() };
        let mut indices = Vec::from_iter(self.indices_with_key_id(subject, id));
        indices.sort_by_key(|index| (self.all[*index].role, *index));
        indices.into_iter().map(|index| &self.all[index]).collect()
    }

    /// Every listed certificate with this one's name and key.
    pub(crate) fn same_as(&self, ca: &Certificate) -> impl Iterator<Item = &Authority> {
        let with_key = self.by_key.get(ca.key_bytes()).into_iter().flatten().map(|index| &self.all[*index]);
        with_key.filter(move |each| each.certificate.same_entity(ca))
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

    fn find_parents(&self) -> Result<Vec<BTreeSet<usize>>, Diagnostic> {
        let all = Vec::from_iter(self.iter().map(|ca| parents::Ca {
            certificate: &ca.certificate,
            origin: &ca.origin,
            is_trusted_directly: ca.is_trusted_directly,
            is_only_bundled: ca.is_only_bundled,
        }));
        let likely = |child: usize| {
            let Certificate { issuer, extensions, .. } = all[child].certificate;
            extensions.issuer_key_id.iter().flat_map(|id| self.indices_with_key_id(issuer, id))
        };
        parents::find(&all, |child| self.indices(&all[child].certificate.issuer), likely)
    }

    fn assign_roles(&mut self, places: &[Listed<'_>], parents: &[BTreeSet<usize>]) {
        let ancestors = Vec::from_iter((0..parents.len()).map(|index| ancestors(index, parents)));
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
            self.all[index].parents =
                parents[index].iter().map(|parent| self.all[*parent].certificate.clone()).collect();
        }
        for indices in self.by_subject.values_mut().chain(self.by_key.values_mut()) {
            indices.sort_by_key(|index| self.all[*index].role);
        }
    }

    fn indices(&self, subject: &Name) -> impl Iterator<Item = usize> + use<'_> {
        self.by_subject.get(subject).into_iter().flatten().copied()
    }

    /// With those that have none.
    fn indices_with_key_id(&self, subject: &Name, id: &[u8]) -> impl Iterator<Item = usize> + use<'_> {
        let lists = [Some(id.into()), None].map(|id| self.by_key_id.get(&(subject.clone(), id)));
        lists.into_iter().flatten().flatten().copied()
    }
}

fn domains<'a>(places: impl Iterator<Item = Listed<'a>>) -> Vec<String> {
    let names =
        places.filter_map(|listed| if let Listed::Bundle(domain) = listed { Some(domain) } else { None });
    BTreeSet::from_iter(names).into_iter().map(str::to_owned).collect()
}

fn ancestors(of: usize, parents: &[BTreeSet<usize>]) -> BTreeSet<usize> {
    let (mut seen, mut next) = (BTreeSet::new(), Vec::from_iter(parents[of].iter().copied()));
    while let Some(index) = next.pop() {
        if seen.insert(index) {
            next.extend(&parents[index]);
        }
    }
    seen
}

/// Bundles do not count, since others may write them and must not close the port.
const MAX_CAS: usize = 250_000;
