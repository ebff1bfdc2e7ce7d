//! What a configuration wants from the network, and telling a supplier when that changes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Weak;

use crate::base::name::Hostname;
use crate::config::{AcmeConfig, CertificateFiles, Config, ListenerConfig};
use crate::loading::Loader;
use crate::pki::key_files::KeyPair;

/// What an engine wants fetched.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    acme: Option<AcmeConfig>,
    state_dir: Option<PathBuf>,
    certificates: BTreeSet<Vec<Hostname>>,
    /// With the CAs that judge each. Under others, an answer may be judged differently.
    crls: BTreeMap<String, BTreeSet<[u8; 32]>>,
    staples: Vec<KeyPair>,
}

impl Needs {
    /// The CA for [`Needs::certificates`].
    pub fn acme(&self) -> Option<&AcmeConfig> {
        self.acme.as_ref()
    }

    /// Where to keep what must outlive a restart. It is there whenever a CA or a CRL's URL is.
    pub fn state_dir(&self) -> Option<&Path> {
        self.state_dir.as_deref()
    }

    /// The names of each certificate to order. No two lists start with the same name.
    pub fn certificates(&self) -> impl Iterator<Item = &[Hostname]> {
        self.certificates.iter().map(Vec::as_slice)
    }

    /// The URLs of CRLs.
    pub fn crl_urls(&self) -> impl Iterator<Item = &str> {
        self.crls.keys().map(String::as_str)
    }

    /// The certificates that want an OCSP response.
    pub fn staples(&self) -> impl Iterator<Item = &KeyPair> {
        self.staples.iter()
    }

    /// Whether nothing is wanted.
    pub fn is_empty(&self) -> bool {
        self.acme.is_none() && self.crls.is_empty() && self.staples.is_empty()
    }

    pub(super) fn has_certificate(&self, first_name: &Hostname) -> bool {
        self.certificates
            .range(vec![first_name.clone()]..)
            .next()
            .is_some_and(|names| names[0] == *first_name)
    }

    fn of(config: &Config, loader: &Loader) -> Self {
        let entries = config.ports.iter().flat_map(|port| &port.listeners).flat_map(ListenerConfig::entries);
        let certificates = entries.filter_map(|entry| match &entry.files {
            CertificateFiles::Acme(names) => Some(names.clone()),
            _ => None,
        });
        let judges = |url| loader.trust.cas_for(url).map(|cas| cas.authorities.digest());
        let mut staples = loader.files.supplied.to_staple.clone();
        staples.sort_by_key(KeyPair::fingerprint);
        staples.dedup_by_key(|pair| pair.fingerprint());
        Self {
            acme: config.acme.clone(),
            state_dir: config.state_dir.clone(),
            certificates: certificates.collect(),
            crls: loader.trust.crl_urls().map(|url| (url.clone(), judges(url).collect())).collect(),
            staples,
        }
    }

    fn is(&self, other: &Self) -> bool {
        (&self.acme, &self.state_dir, &self.certificates, &self.crls)
            == (&other.acme, &other.state_dir, &other.certificates, &other.crls)
            && self.staples().map(KeyPair::chain).eq(other.staples().map(KeyPair::chain))
    }
}

pub(super) type OnChange = dyn Fn(&Needs) + Send + Sync;

#[derive(Default)]
pub(super) struct Subscriber {
    pub(super) needs: Needs,
    pub(super) on_change: Option<Weak<OnChange>>,
}

impl Subscriber {
    /// After a load: forgets what was supplied and is no longer wanted, and tells of any change.
    pub(super) fn review(&mut self, config: &Config, loader: &mut Loader) {
        let needs = Needs::of(config, loader);
        if needs.is(&self.needs) {
            return;
        }
        let (supplied, first_names) = (
            &mut loader.files.supplied,
            HashSet::<_>::from_iter(needs.certificates().map(|names| &names[0])),
        );
        supplied.certificates.retain(|name, _| first_names.contains(name));
        supplied.crls.retain(|url, _| needs.crls.contains_key(url));
        supplied
            .staples
            .retain(|leaf, _| needs.staples.binary_search_by_key(leaf, KeyPair::fingerprint).is_ok());
        self.needs = needs;
        self.on_change.iter().filter_map(Weak::upgrade).for_each(|tell| tell(&self.needs));
    }
}
