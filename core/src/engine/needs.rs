//! What a configuration wants from the network, and telling a supplier when that changes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fmt, mem};

use rpds::RedBlackTreeMapSync;

use crate::base::name::Hostname;
use crate::config::{AcmeConfig, CertificateFiles, Config, ListenerConfig, PortConfig};
use crate::loading::files::Supplied;
use crate::pki::key_files::KeyPair;
use crate::pki::validation::authority::Authorities;
use crate::pki::x509::Fingerprint;
use crate::policy::PortState;

/// What an engine wants fetched. Cheap to clone.
#[derive(Clone, Default)]
pub struct Needs {
    acme: Option<AcmeConfig>,
    state_dir: Option<PathBuf>,
    /// By their first names.
    certificates: Counted<Hostname, Vec<Hostname>>,
    /// Each URL with the CAs that judge it, by their address. Under others, an answer may be judged differently.
    crls: Counted<(String, usize), Arc<Authorities>>,
    staples: Counted<Fingerprint, KeyPair>,
}

/// What some ports want, so that one tenant's part can be taken out again.
#[derive(Clone, Default)]
pub(super) struct Wants {
    certificates: Vec<(Hostname, Vec<Hostname>)>,
    crls: Vec<((String, usize), Arc<Authorities>)>,
    staples: Vec<(Fingerprint, KeyPair)>,
}

impl Wants {
    pub(super) fn new<'a>(
        ports: impl IntoIterator<Item = (&'a PortConfig, &'a PortState)>,
        staples: Vec<KeyPair>,
    ) -> Self {
        let mut wants = Self {
            staples: staples.into_iter().map(|pair| (pair.fingerprint(), pair)).collect(),
            ..Self::default()
        };
        for (port, state) in ports {
            let entries = port.listeners.iter().flat_map(ListenerConfig::entries);
            wants.certificates.extend(entries.filter_map(|entry| match &entry.files {
                CertificateFiles::Acme(names) => Some((names[0].clone(), names.clone())),
                _ => None,
            }));
            let (urls, judges) = (
                port.client_validation.iter().flat_map(|each| &each.crl_urls),
                &state.clients.validator.authorities,
            );
            wants.crls.extend(urls.map(|url| ((url.clone(), Arc::as_ptr(judges).addr()), judges.clone())));
        }
        wants
    }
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
        self.certificates.values().map(Vec::as_slice)
    }

    /// The URLs of CRLs.
    pub fn crl_urls(&self) -> impl Iterator<Item = &str> {
        let mut last = None;
        self.crls.0.keys().map(|(url, _)| url.as_str()).filter(move |url| last.replace(*url) != Some(url))
    }

    /// The certificates that want an OCSP response.
    pub fn staples(&self) -> impl Iterator<Item = &KeyPair> {
        self.staples.values()
    }

    /// Whether nothing is wanted.
    pub fn is_empty(&self) -> bool {
        self.acme.is_none() && self.crls.0.is_empty() && self.staples.0.is_empty()
    }

    pub(super) fn has_certificate(&self, first_name: &Hostname) -> bool {
        self.certificates.0.contains_key(first_name)
    }

    /// The CAs of the ports that list `url`, once for all that share them.
    pub(super) fn judges(&self, url: &str) -> impl Iterator<Item = &Authorities> {
        self.crls
            .0
            .range((url.to_owned(), 0)..=(url.to_owned(), usize::MAX))
            .map(|(_, (judges, _))| &**judges)
    }

    fn add(&mut self, wants: &Wants) {
        self.certificates.add(&wants.certificates);
        self.crls.add(&wants.crls);
        self.staples.add(&wants.staples);
    }

    fn is(&self, other: &Self) -> bool {
        (&self.acme, &self.state_dir) == (&other.acme, &other.state_dir)
            && self.certificates().eq(other.certificates())
            && self.crls_by_content() == other.crls_by_content()
            && self.staples().map(KeyPair::chain).eq(other.staples().map(KeyPair::chain))
    }

    fn crls_by_content(&self) -> BTreeSet<(&str, [u8; 32])> {
        self.crls.0.iter().map(|((url, _), (judges, _))| (url.as_str(), judges.digest())).collect()
    }
}

impl fmt::Debug for Needs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Needs")
            .field("certificates", &Vec::from_iter(self.certificates()))
            .field("crl_urls", &Vec::from_iter(self.crl_urls()))
            .finish_non_exhaustive()
    }
}

/// Each value with how many want it. The last to come says what it is.
#[derive(Clone)]
struct Counted<K: Ord, V>(RedBlackTreeMapSync<K, (V, usize)>);

impl<K: Ord + Clone, V: Clone> Counted<K, V> {
    fn add(&mut self, all: &[(K, V)]) {
        for (key, value) in all {
            let count = self.0.get(key).map_or(0, |(_, count)| *count);
            self.0.insert_mut(key.clone(), (value.clone(), count + 1));
        }
    }

    fn remove(&mut self, all: &[(K, V)]) {
        for (key, _) in all {
            match self.0.get_mut(key) {
                Some((_, count @ 2..)) => *count -= 1,
                _ => drop(self.0.remove_mut(key)),
            }
        }
    }

    fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values().map(|(value, _)| value)
    }
}

impl<K: Ord, V> Default for Counted<K, V> {
    fn default() -> Self {
        Self(RedBlackTreeMapSync::new_sync())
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
    pub(super) fn review<'a>(
        &mut self,
        config: &Config,
        all: impl Iterator<Item = &'a Wants>,
        supplied: &mut Supplied,
    ) {
        let mut needs =
            Needs { acme: config.acme.clone(), state_dir: config.state_dir.clone(), ..Needs::default() };
        all.for_each(|wants| needs.add(wants));
        if mem::replace(&mut self.needs, needs).is(&self.needs) {
            return;
        }
        supplied.certificates.retain(|name, _| self.needs.has_certificate(name));
        supplied.crls.retain(|url, _| self.needs.judges(url).next().is_some());
        supplied.staples.retain(|leaf, _| self.needs.staples.0.contains_key(leaf));
        self.tell();
    }

    /// The same after a load of one tenant.
    pub(super) fn replace(&mut self, [before, now]: [Wants; 2], supplied: &mut Supplied) {
        let needs = &mut self.needs;
        needs.add(&now);
        needs.certificates.remove(&before.certificates);
        needs.crls.remove(&before.crls);
        needs.staples.remove(&before.staples);
        let [only_before, only_now] = [&before, &now].map(|wants| {
            let mut alone = Needs::default();
            alone.add(wants);
            alone
        });
        if only_before.is(&only_now) {
            return;
        }
        for (name, _) in before.certificates.iter().filter(|(name, _)| !needs.has_certificate(name)) {
            supplied.certificates.remove(name);
        }
        for url in only_before.crl_urls().filter(|url| needs.judges(url).next().is_none()) {
            supplied.crls.remove(url);
        }
        for (leaf, _) in before.staples.iter().filter(|(leaf, _)| !needs.staples.0.contains_key(leaf)) {
            supplied.staples.remove(leaf);
        }
        self.tell();
    }

    fn tell(&self) {
        self.on_change.iter().filter_map(Weak::upgrade).for_each(|tell| tell(&self.needs));
    }
}
