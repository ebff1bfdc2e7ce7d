//! From a port's settings and files to its policy, reload after reload.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use super::crl_history::CrlHistory;
use super::summary::{Cas, Trust};
use super::{ClientPolicy, advice};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::config::{ClientValidation, Source};
use crate::file_cache::FileCache;
use crate::pki::key_files::{CA_LIMIT, CRL_LIMIT};
use crate::pki::validation::authority::{Authorities, Listed};
use crate::pki::validation::crl::CrlFile;
use crate::pki::validation::trust_files::{BundleFile, CaFile, IntermediateFile, PinnedFile};

#[derive(Clone, Debug, Default)]
pub(crate) struct TrustLoader {
    ports: HashMap<String, Loaded>,
    /// Every port's, as the last load left it.
    histories: Vec<CrlHistory>,
}

impl TrustLoader {
    /// The port's policy: the same one, with its warm cache, for as long as its inputs are the same.
    pub(crate) fn policy(
        &mut self,
        port: &str,
        validation: &ClientValidation,
        files: &mut FileCache,
        now: SystemTime,
        found: &mut Diagnostics,
    ) -> Arc<ClientPolicy> {
        let mut crls = Files::load(&validation.crls, CRL_LIMIT, CrlFile::parse, files, found);
        crls.0
            .extend(validation.crl_urls.iter().map(|url| files.supplied.crls.get(url)?.in_force().cloned()));
        let inputs = Inputs {
            cas: Files::load(&validation.cas, CA_LIMIT, CaFile::parse, files, found),
            anchors: Files::load(&validation.anchors, CA_LIMIT, CaFile::parse, files, found),
            intermediates: Files::load(
                &validation.intermediates,
                CA_LIMIT,
                IntermediateFile::parse,
                files,
                found,
            ),
            bundles: Files::load(
                validation.bundles.iter().map(|each| &each.1),
                CA_LIMIT,
                BundleFile::parse,
                files,
                found,
            ),
            pinned: Files::load(&validation.pinned, CA_LIMIT, PinnedFile::parse, files, found),
            crls,
            validation: validation.clone(),
        };
        let loaded = match self.ports.remove(port) {
            Some(loaded) if *loaded.inputs == inputs => loaded,
            earlier => Loaded::new(
                inputs,
                earlier.map(|earlier| earlier.history).unwrap_or_default(),
                &self.histories,
                &self.ports,
            ),
        };
        let policy = loaded.policy.clone();
        let findings = loaded.standing.iter().cloned().chain(advice::on_dates(&policy, now));
        found.extend(findings.map(|finding| finding.on_port(port)));
        self.ports.insert(port.to_owned(), loaded);
        policy
    }

    /// The CAs of each port that lists `url`.
    pub(crate) fn authorities_for(&self, url: &str) -> impl Iterator<Item = &Authorities> {
        let listing = self
            .ports
            .values()
            .filter(move |port| port.inputs.validation.crl_urls.iter().any(|own| own == url));
        listing.map(|port| &*port.cas.authorities)
    }

    /// Whether a port is closed only until its CRLs have been fetched.
    pub(crate) fn awaits_crls(&self, port: &str) -> bool {
        self.ports.get(port).is_some_and(|loaded| loaded.inputs.awaited().next().is_some())
    }

    /// Ends a load, and forgets every other port.
    pub(crate) fn retain(&mut self, ports: &HashSet<&str>) {
        self.ports.retain(|port, _| ports.contains(port.as_str()));
        self.histories = self.ports.values().map(|loaded| loaded.history.clone()).collect();
    }
}

#[derive(Clone, Debug)]
struct Loaded {
    inputs: Arc<Inputs>,
    cas: Arc<Cas>,
    history: CrlHistory,
    policy: Arc<ClientPolicy>,
    /// The findings that hold for as long as the inputs do.
    standing: Vec<Diagnostic>,
}

impl Loaded {
    fn new(
        inputs: Inputs,
        mut history: CrlHistory,
        before: &[CrlHistory],
        others: &HashMap<String, Self>,
    ) -> Self {
        let Inputs { validation, pinned, crls, .. } = &inputs;
        let shared = others.values().find(|other| other.inputs.has_the_cas_of(&inputs));
        let cas = shared.map_or_else(|| Arc::new(inputs.cas()), |other| other.cas.clone());
        let mut standing = cas.findings.clone();
        let mut pins = Vec::from_iter(pinned.usable().flat_map(|file| &file.0));
        pins.sort_by_key(|&each| each.rank());
        pins.dedup_by_key(|each| each.certificate.fingerprint());
        let sources = validation.all_crls();
        let crls = Vec::from_iter(sources.iter().zip(crls.0.iter().map(Option::as_deref)));
        let crls_usable = history.update(&crls, &cas.authorities, before, &mut standing);
        let trust = Trust {
            cas: &cas,
            pinned: pins.into_iter().cloned().collect(),
            crls: history.in_force(),
            closed: !(crls_usable && inputs.has_all_certificates()),
        };
        let policy = Arc::new(ClientPolicy::new(validation, trust, &mut standing));
        let awaited = Vec::from_iter(inputs.awaited().map(advice::awaiting));
        standing.extend(if awaited.is_empty() { advice::on_trust(&policy, validation) } else { awaited });
        Self { inputs: Arc::new(inputs), cas, history, policy, standing }
    }
}

#[derive(Debug, PartialEq)]
struct Inputs {
    validation: ClientValidation,
    cas: Files<CaFile>,
    anchors: Files<CaFile>,
    intermediates: Files<IntermediateFile>,
    bundles: Files<BundleFile>,
    pinned: Files<PinnedFile>,
    crls: Files<CrlFile>,
}

impl Inputs {
    fn cas(&self) -> Cas {
        let Self { validation, cas, anchors, intermediates, bundles, .. } = self;
        let domains = validation.bundles.iter().map(|(domain, _)| Listed::Bundle(domain));
        let listed = (domains.zip(&bundles.0).filter_map(|(domain, file)| Some((domain, &file.as_ref()?.0))))
            .chain(anchors.usable().map(|file| (Listed::Anchors, file)))
            .chain(cas.usable().map(|file| (Listed::Cas, file)))
            .chain(intermediates.usable().map(|file| (Listed::Intermediates, &file.0)));
        let mut findings = Vec::new();
        Cas::new(Authorities::new(&Vec::from_iter(listed), &mut findings), findings)
    }

    /// Whether everything that [`Inputs::cas`] reads is the same.
    fn has_the_cas_of(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|each| each.validation.bundles.iter().map(|(domain, _)| domain));
        (&self.cas, &self.anchors, &self.intermediates, &self.bundles)
            == (&other.cas, &other.anchors, &other.intermediates, &other.bundles)
            && own.eq(others)
    }

    /// The URLs that have given no CRL yet, if all the files have content.
    fn awaited(&self) -> impl Iterator<Item = &String> {
        let (files, fetched) = self.crls.0.split_at(self.validation.crls.len());
        let has_files = self.has_all_certificates() && files.iter().all(Option::is_some);
        self.validation
            .crl_urls
            .iter()
            .zip(fetched)
            .filter(move |(_, crls)| has_files && crls.is_none())
            .map(|(url, _)| url)
    }

    fn has_all_certificates(&self) -> bool {
        self.cas.are_all_usable()
            && self.anchors.are_all_usable()
            && self.intermediates.are_all_usable()
            && self.bundles.are_all_usable()
            && self.pinned.are_all_usable()
    }
}

/// The content of each source in a list, if it ever had any.
#[derive(Debug)]
struct Files<T>(Vec<Option<Arc<T>>>);

impl<T: Send + Sync + 'static> Files<T> {
    fn load<'a>(
        sources: impl IntoIterator<Item = &'a Source>,
        limit: u64,
        parse: fn(&[u8], &Origin) -> Result<T, Diagnostic>,
        files: &mut FileCache,
        found: &mut Diagnostics,
    ) -> Self {
        Self(sources.into_iter().map(|source| files.load(source, limit, parse, found)).collect())
    }

    fn usable(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(Option::as_deref)
    }

    fn are_all_usable(&self) -> bool {
        self.0.iter().all(Option::is_some)
    }
}

/// The file cache hands out the same allocation while a file is unchanged.
impl<T> PartialEq for Files<T> {
    fn eq(&self, other: &Self) -> bool {
        let address = |file: &Option<Arc<T>>| file.as_ref().map(Arc::as_ptr);
        self.0.iter().map(address).eq(other.0.iter().map(address))
    }
}
