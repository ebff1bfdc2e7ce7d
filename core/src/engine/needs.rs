//! What a configuration wants from the network, and telling a supplier when that changes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fmt, mem};

use rpds::RedBlackTreeMapSync;

use crate::base::name::HostPattern;
use crate::config::{AcmeConfig, CertificateFiles, Config, ListenerConfig, PortConfig};
use crate::loading::files::{Owner, Supplied};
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
    certificates: Wanted<HostPattern, Vec<HostPattern>>,
    /// Each URL with the CAs that judge it. Under others, an answer may be judged differently.
    crls: Wanted<String, Vec<Arc<Authorities>>>,
    staples: Wanted<Fingerprint, KeyPair>,
    withdrawals: u64,
}

/// What one owner wants, so that its part can be taken out again.
#[derive(Clone, Default)]
pub(super) struct Wants {
    owner: Owner,
    certificates: BTreeMap<HostPattern, Vec<HostPattern>>,
    crls: BTreeMap<String, Vec<Arc<Authorities>>>,
    staples: BTreeMap<Fingerprint, KeyPair>,
}

impl Wants {
    pub(super) fn new<'a>(
        owner: Owner,
        ports: impl IntoIterator<Item = (&'a PortConfig, &'a PortState)>,
        staples: Vec<KeyPair>,
    ) -> Self {
        let staples = staples.into_iter().rev().map(|pair| (pair.fingerprint(), pair)).collect();
        let (mut wants, mut seen) = (Self { owner, staples, ..Self::default() }, HashSet::new());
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
            // Once for all the ports that share them.
            for url in urls.filter(|url| seen.insert((*url, Arc::as_ptr(judges)))) {
                wants.crls.entry(url.clone()).or_default().push(judges.clone());
            }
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
    pub fn certificates(&self) -> impl Iterator<Item = &[HostPattern]> {
        self.certificates.distinct().map(|(_, names)| names.as_slice())
    }

    /// The URLs of CRLs.
    pub fn crl_urls(&self) -> impl Iterator<Item = &str> {
        self.crls.distinct().map(|(url, _)| url.as_str())
    }

    /// A number that changes when `url` gets other CAs to judge it, or another tenant. Supply its CRLs again when it has.
    pub fn crl_version(&self, url: &str) -> u64 {
        let mut hasher = DefaultHasher::new();
        for (owner, judges) in self.judges(url) {
            (owner, BTreeSet::from_iter(judges.iter().map(|each| each.digest()))).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// The certificates that want an OCSP response.
    pub fn staples(&self) -> impl Iterator<Item = &KeyPair> {
        self.staples.distinct().map(|(_, pair)| pair)
    }

    /// A count that moves when something may have been dropped as no longer wanted. If it is wanted again, it must be
    /// supplied again. So a supplier that skips some changes, to keep up, must not skip one that moves this.
    pub fn withdrawals(&self) -> u64 {
        self.withdrawals
    }

    /// Whether nothing is wanted.
    pub fn is_empty(&self) -> bool {
        self.acme.is_none() && self.crls.0.is_empty() && self.staples.0.is_empty()
    }

    pub(super) fn owners_of_certificate(&self, first_name: &HostPattern) -> impl Iterator<Item = &Owner> {
        self.certificates.of(first_name.clone()).map(|(owner, _)| owner)
    }

    pub(super) fn owners_of_staple(&self, leaf: Fingerprint) -> impl Iterator<Item = &Owner> {
        self.staples.of(leaf).map(|(owner, _)| owner)
    }

    /// Who lists `url`, each with their CAs. The ordinary ports come first.
    pub(super) fn judges(
        &self,
        url: &str,
    ) -> impl Iterator<Item = (&Owner, &Vec<Arc<Authorities>>)> + use<'_> {
        self.crls.of(url.to_owned())
    }

    fn add(&mut self, wants: &Wants) {
        self.certificates.add(&wants.owner, &wants.certificates);
        self.crls.add(&wants.owner, &wants.crls);
        self.staples.add(&wants.owner, &wants.staples);
    }

    fn is(&self, other: &Self) -> bool {
        let crls = |needs: &Self| {
            Vec::from_iter(needs.crl_urls().map(|url| (url.to_owned(), needs.crl_version(url))))
        };
        (&self.acme, &self.state_dir) == (&other.acme, &other.state_dir)
            && self.certificates().eq(other.certificates())
            && crls(self) == crls(other)
            && self.staples().map(KeyPair::chain).eq(other.staples().map(KeyPair::chain))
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

/// Each thing with everyone who wants it.
#[derive(Clone)]
struct Wanted<K: Ord, V>(RedBlackTreeMapSync<(K, Owner), V>);

impl<K: Ord + Clone, V: Clone> Wanted<K, V> {
    fn add(&mut self, owner: &Owner, all: &BTreeMap<K, V>) {
        all.iter().for_each(|(key, value)| self.0.insert_mut((key.clone(), owner.clone()), value.clone()));
    }

    fn remove(&mut self, owner: &Owner, all: &BTreeMap<K, V>) {
        all.keys().for_each(|key| _ = self.0.remove_mut(&(key.clone(), owner.clone())));
    }

    fn of(&self, key: K) -> impl Iterator<Item = (&Owner, &V)> {
        let all = self.0.range((key.clone(), None)..).take_while(move |((own, _), _)| *own == key);
        all.map(|((_, owner), value)| (owner, value))
    }

    /// Each thing once, as its first owner has it. So no tenant changes what an ordinary port wants.
    fn distinct(&self) -> impl Iterator<Item = (&K, &V)> {
        let mut last = None;
        self.0
            .iter()
            .map(|((key, _), value)| (key, value))
            .filter(move |(key, _)| last.replace(*key) != Some(key))
    }
}

impl<K: Ord, V> Default for Wanted<K, V> {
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
        needs.withdrawals = self.needs.withdrawals + 1;
        if mem::replace(&mut self.needs, needs).is(&self.needs) {
            return;
        }
        let needs = &self.needs;
        supplied.certificates.retain(|name, _| needs.owners_of_certificate(name).next().is_some());
        supplied.crls.retain(|key, _| needs.crls.0.contains_key(key));
        supplied.staples.retain(|leaf, _| needs.owners_of_staple(*leaf).next().is_some());
        self.tell();
    }

    /// The same after a load of one tenant.
    pub(super) fn replace(&mut self, [before, now]: [Wants; 2], supplied: &mut Supplied) {
        let needs = &mut self.needs;
        needs.certificates.remove(&before.owner, &before.certificates);
        needs.crls.remove(&before.owner, &before.crls);
        needs.staples.remove(&before.owner, &before.staples);
        needs.add(&now);
        for name in
            before.certificates.keys().filter(|name| needs.owners_of_certificate(name).next().is_none())
        {
            supplied.certificates.remove(name);
        }
        for url in before.crls.keys().filter(|url| !now.crls.contains_key(*url)) {
            supplied.crls.remove(&(url.clone(), before.owner.clone()));
        }
        for leaf in before.staples.keys().filter(|leaf| needs.owners_of_staple(**leaf).next().is_none()) {
            supplied.staples.remove(leaf);
        }
        let [before, now] = [before, now].map(|wants| {
            let mut alone = Needs::default();
            alone.add(&wants);
            alone
        });
        if !before.is(&now) {
            self.needs.withdrawals += u64::from(!(before.is_empty() && before.certificates.0.is_empty()));
            self.tell();
        }
    }

    fn tell(&self) {
        self.on_change.iter().filter_map(Weak::upgrade).for_each(|tell| tell(&self.needs));
    }
}
