//! A port's settings, with what each of their files holds.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::diagnostic::{Diagnostics, Origin};
use crate::config::{ClientValidation, Content, Source};
use crate::loading::files::{FileCache, Pass, TrustFile, TrustFiles};
use crate::pki::validation::authority::{Authorities, Listed};
use crate::pki::validation::crl::CrlFile;
use crate::pki::validation::trust_files::{BundleFile, CaFile, IntermediateFile, PinnedFile, Trusted};
use crate::policy::trust::Cas;

#[derive(Debug, PartialEq)]
pub(super) struct Inputs {
    pub(super) validation: ClientValidation,
    pub(super) cas: Files<CaFile>,
    pub(super) anchors: Files<CaFile>,
    intermediates: Files<IntermediateFile>,
    pub(super) bundles: Files<BundleFile>,
    pub(super) pinned: Files<PinnedFile>,
    /// The files, and then the URLs.
    pub(super) crls: Files<CrlFile>,
}

impl Inputs {
    pub(super) fn load(
        validation: &ClientValidation,
        before: Option<&Self>,
        files: &mut FileCache,
        found: &mut Diagnostics,
    ) -> Self {
        let mut crls = Vec::from_iter(validation.crls.iter().map(|source| files.crls(source, found)));
        crls.extend(validation.crl_urls.iter().map(|url| files.fetched_crls(url, found)));
        let crls = names(&validation.all_crls()).into_iter().zip(crls);
        let bundles = Vec::from_iter(validation.bundles.iter().map(|(_, source)| source.clone()));
        let pass = &mut files.pass;
        Self {
            cas: Files::load(&validation.cas, before.map(|all| &all.cas), &mut files.cas, pass, found),
            anchors: Files::load(
                &validation.anchors,
                before.map(|all| &all.anchors),
                &mut files.cas,
                pass,
                found,
            ),
            intermediates: Files::load(
                &validation.intermediates,
                before.map(|all| &all.intermediates),
                &mut files.intermediates,
                pass,
                found,
            ),
            bundles: Files::load(&bundles, before.map(|all| &all.bundles), &mut files.bundles, pass, found),
            pinned: Files::load(
                &validation.pinned,
                before.map(|all| &all.pinned),
                &mut files.pinned,
                pass,
                found,
            ),
            crls: Files(crls.map(|(name, good)| (name, TrustFile { good, remains: None })).collect()),
            validation: validation.clone(),
        }
    }

    pub(super) fn cas(&self) -> Cas {
        let Self { validation, cas, anchors, intermediates, bundles, .. } = self;
        let domains = validation.bundles.iter().map(|(domain, _)| Listed::Bundle(domain));
        let listed =
            (domains.zip(bundles.iter()).filter_map(|(domain, file)| Some((domain, &file.good.as_ref()?.0))))
                .chain(anchors.usable().map(|file| (Listed::Anchors, file)))
                .chain(cas.usable().map(|file| (Listed::Cas, file)))
                .chain(intermediates.usable().map(|file| (Listed::Intermediates, &file.0)));
        let mut findings = Vec::new();
        Cas::new(Authorities::new(&Vec::from_iter(listed), &mut findings), findings)
    }

    /// The CAs in the port's own files.
    pub(super) fn listed(&self) -> impl Iterator<Item = &Trusted> {
        let intermediates = self.intermediates.usable().map(|file| &file.0);
        self.cas.usable().chain(self.anchors.usable()).chain(intermediates).flat_map(|file| &file.cas)
    }

    /// Those that its own files mark as distrusted.
    pub(super) fn distrusted(&self) -> Vec<Trusted> {
        let files = self.cas.iter().chain(self.anchors.iter()).map(|file| &file.remains);
        let remains = files.chain(self.intermediates.iter().map(|file| &file.remains)).flatten();
        let left_out = self.validation.distrusted.iter().flat_map(|source| match &source.0 {
            Content::Bytes { bytes, .. } => Trusted::distrusted(bytes, &source.origin()),
            Content::File(_) => Vec::new(),
        });
        remains.flat_map(|each| each.distrusted.iter().cloned()).chain(left_out).collect()
    }

    /// Equal if everything that [`Inputs::cas`] reads is the same. It means something only while `self` is alive.
    pub(super) fn key_of_cas(&self) -> CasKey {
        let Self { validation, cas, anchors, intermediates, bundles, .. } = self;
        let domains = validation.bundles.iter().map(|(domain, _)| domain.clone()).collect();
        ([cas.addresses(), anchors.addresses(), intermediates.addresses(), bundles.addresses()], domains)
    }

    /// The URLs that have given no CRL yet, if all the files have content.
    pub(super) fn awaited(&self) -> impl Iterator<Item = &String> {
        let (files, fetched) = self.crls.0.split_at(self.validation.crls.len());
        let has_files = self.has_all_certificates() && files.iter().all(|(_, file)| file.good.is_some());
        let urls = self.validation.crl_urls.iter().zip(fetched);
        urls.filter(move |(_, (_, crls))| has_files && crls.good.is_none()).map(|(url, _)| url)
    }

    pub(super) fn has_all_certificates(&self) -> bool {
        self.cas.are_all_usable()
            && self.anchors.are_all_usable()
            && self.intermediates.are_all_usable()
            && self.bundles.are_all_usable()
            && self.pinned.are_all_usable()
    }
}

pub(super) type CasKey = ([Addresses; 4], Vec<String>);
type Addresses = Vec<[Option<usize>; 2]>;

/// The content of each source in a list.
#[derive(Debug)]
pub(super) struct Files<T>(pub(super) Vec<(SourceName, TrustFile<T>)>);

impl<T> Files<T> {
    fn load(
        sources: &[Source],
        before: Option<&Self>,
        cache: &mut TrustFiles<T>,
        pass: &mut Pass,
        found: &mut Diagnostics,
    ) -> Self {
        let before = before.into_iter().flat_map(|files| &files.0).map(|(name, file)| (name, &file.good));
        let before = HashMap::<_, _>::from_iter(before);
        let load = |(name, source): (SourceName, &Source)| {
            let file = cache.load(source, before.get(&name).and_then(|good| good.as_ref()), pass, found);
            (name, file)
        };
        Self(names(sources).into_iter().zip(sources).map(load).collect())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &TrustFile<T>> + Clone {
        self.0.iter().map(|(_, file)| file)
    }

    pub(super) fn usable(&self) -> impl Iterator<Item = &T> {
        self.iter().filter_map(|file| file.good.as_deref())
    }

    fn are_all_usable(&self) -> bool {
        self.iter().all(|file| file.good.is_some())
    }

    /// The file cache hands out the same allocation while a file is unchanged.
    fn addresses(&self) -> Addresses {
        let of = |TrustFile { good, remains }: &TrustFile<T>| {
            [
                good.as_ref().map(|own| Arc::as_ptr(own).addr()),
                remains.as_ref().map(|own| Arc::as_ptr(own).addr()),
            ]
        };
        self.iter().map(of).collect()
    }
}

impl<T> PartialEq for Files<T> {
    fn eq(&self, other: &Self) -> bool {
        self.addresses() == other.addresses()
    }
}

/// What a port knows a source by from one load to the next, whatever it holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SourceName {
    /// The path or the label.
    pub(super) origin: Origin,
    /// For bytes, how many before them in the list have the same label. Nothing for a file.
    pub(super) repeat: Option<usize>,
}

fn names(sources: &[Source]) -> Vec<SourceName> {
    let mut counts = HashMap::new();
    let name = |source: &Source| {
        let origin = source.origin();
        let count = || *counts.entry(origin.clone()).and_modify(|count| *count += 1).or_insert(0);
        SourceName { repeat: matches!(source.0, Content::Bytes { .. }).then(count), origin }
    };
    sources.iter().map(name).collect()
}
