//! Which of a listener's certificates a client gets.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::SystemTime;

use super::offer::{Fit, Offer};
use super::pairs::Pairs;
use crate::base::name::{HostPattern, Hostname};
use crate::base::trie::Trie;
use crate::pki::key_files::{KeyPair, KeyType};
use crate::pki::name_index::NameIndex;

#[derive(Debug, Default)]
pub(crate) struct CertificateTable {
    /// Those that are listed singly, here and in the next two.
    by_name: Trie<Vec<Candidate>>,
    by_address: HashMap<IpAddr, Vec<Candidate>>,
    /// For names that no certificate has.
    defaults: Vec<Candidate>,
    /// Folders and sets, which have their own index, with their places in the listener's list.
    indexed: Vec<(usize, Pairs)>,
    delegated: Trie<Vec<Candidate>>,
    all: Vec<Pairs>,
}

impl CertificateTable {
    /// Adds the entry at `position` in the listener's list. A single pair may be for other `names` than its own.
    pub(crate) fn add(
        &mut self,
        pairs: &Pairs,
        names: Option<&[HostPattern]>,
        position: usize,
        is_default: bool,
    ) {
        self.all.push(pairs.clone());
        let pair = match pairs {
            Pairs::One(Some(pair)) => pair,
            Pairs::One(None) => return,
            Pairs::Folder(_) | Pairs::Set(_) => return self.indexed.push((position, pairs.clone())),
        };
        let candidate = Candidate { pair: pair.clone(), position };
        for name in names.unwrap_or(pair.hostnames()) {
            candidate.add_to(self.by_name.slot(name));
        }
        for address in pair.addresses().iter().filter(|_| names.is_none()) {
            self.by_address.entry(*address).or_default().push(candidate.clone());
        }
        if is_default {
            self.defaults.push(candidate);
        }
    }

    /// Adds a tenant's pair, which wins for `name`.
    pub(crate) fn delegate(&mut self, pair: &KeyPair, name: &HostPattern) {
        Candidate { pair: pair.clone(), position: 0 }.add_to(self.delegated.slot(name));
        self.all.push(Pairs::One(Some(pair.clone())));
    }

    pub(crate) fn list(&self) -> Vec<KeyPair> {
        self.all.iter().flat_map(Pairs::list).collect()
    }

    pub(crate) fn any(&self, mut test: impl FnMut(&KeyPair) -> bool) -> bool {
        self.all.iter().any(|pairs| match pairs {
            Pairs::One(pair) => pair.iter().any(&mut test),
            Pairs::Folder(index) => index.iter().any(&mut test),
            Pairs::Set(set) => set.index().iter().any(&mut test),
        })
    }

    /// `address` is the one that the client dialled, and counts only without a `name`.
    pub(crate) fn choose(
        &self,
        name: Option<&Hostname>,
        address: Option<IpAddr>,
        offer: &Offer,
        now: SystemTime,
    ) -> Result<(KeyPair, CertificateMatch), NoCertificate> {
        let mut choice = Choice { offer, now, best: None, first_seen: None };
        if let Some(name) = name {
            choice.among(self.delegated.find(name).most_specific(), CertificateMatch::Delegated);
            if choice.best.is_none() {
                let listed = self.by_name.find(name);
                choice.among(listed.exact, CertificateMatch::Exact);
                choice.among(listed.one_label_wildcard, CertificateMatch::Wildcard);
                self.each_index(|position, index| {
                    choice.among_pairs(index.exact(name), position, CertificateMatch::Exact);
                    choice.among_pairs(index.wildcard(name), position, CertificateMatch::Wildcard);
                });
            }
        } else if let Some(address) = address.map(|address| address.to_canonical()) {
            choice.among(self.by_address.get(&address), CertificateMatch::Exact);
            self.each_index(|position, index| {
                choice.among_pairs(index.at(address), position, CertificateMatch::Exact)
            });
        }
        if choice.best.is_none() {
            for Candidate { pair, position } in &self.defaults {
                // The first listed is the default, but its twin with another type of key is as good.
                let is_twin = pair.hostnames() == self.defaults[0].pair.hostnames();
                choice.weigh(
                    pair,
                    *position,
                    if is_twin { CertificateMatch::Default } else { CertificateMatch::Spare },
                );
            }
        }
        let unusable = choice.first_seen.map_or(NoCertificate::UnknownName, NoCertificate::Unusable);
        choice.best.map(|(rank, pair)| (pair, rank.how)).ok_or(unusable)
    }

    fn each_index(&self, mut visit: impl FnMut(usize, &NameIndex)) {
        for (position, pairs) in &self.indexed {
            match pairs {
                Pairs::Folder(index) => visit(*position, index),
                Pairs::Set(set) => visit(*position, &set.index()),
                Pairs::One(_) => {}
            }
        }
    }
}

/// The best certificate so far.
struct Choice<'a> {
    offer: &'a Offer,
    now: SystemTime,
    best: Option<(Rank, KeyPair)>,
    first_seen: Option<KeyType>,
}

/// The lowest is best, and the fields count in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    fit: Fit,
    lapsed: bool,
    how: CertificateMatch,
    classical: bool,
    rsa: bool,
    position: usize,
    age: Reverse<SystemTime>,
}

impl Choice<'_> {
    fn among(&mut self, candidates: Option<&Vec<Candidate>>, how: CertificateMatch) {
        candidates.into_iter().flatten().for_each(|each| self.weigh(&each.pair, each.position, how));
    }

    fn among_pairs(&mut self, pairs: &[KeyPair], position: usize, how: CertificateMatch) {
        pairs.iter().for_each(|pair| self.weigh(pair, position, how));
    }

    fn weigh(&mut self, pair: &KeyPair, position: usize, how: CertificateMatch) {
        let key = pair.key_type();
        self.first_seen.get_or_insert(key);
        let Some(fit) = self.offer.fit(key) else { return };
        let rank = Rank {
            fit,
            lapsed: !(pair.not_before()..=pair.valid_until()).contains(&self.now),
            how,
            classical: !key.is_post_quantum(),
            rsa: key == KeyType::Rsa,
            position,
            age: Reverse(pair.not_before()),
        };
        if self
            .best
            .as_ref()
            .is_none_or(|(best, other)| (&rank, pair.fingerprint()) < (best, other.fingerprint()))
        {
            self.best = Some((rank, pair.clone()));
        }
    }
}

#[derive(Clone, Debug)]
struct Candidate {
    pair: KeyPair,
    position: usize,
}

impl Candidate {
    fn add_to(&self, slot: &mut Option<Vec<Self>>) {
        // Nearly every name has one certificate, and there may be 100,000 names.
        slot.get_or_insert_with(|| Vec::with_capacity(1)).push(self.clone());
    }
}

/// How a certificate came to be chosen, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CertificateMatch {
    /// A tenant's claim covers the name.
    Delegated,
    /// It has the name itself or, for a client that sends none, the address that was dialled.
    Exact,
    /// It has a wildcard for the name's first label.
    Wildcard,
    /// None has the name. It is the first that is listed by file, or has the same names as that one.
    Default,
    /// None has the name, and it is listed by file for other names than the first.
    Spare,
}

impl CertificateMatch {
    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Delegated => "delegated",
            Self::Exact => "exact",
            Self::Wildcard => "wildcard",
            Self::Default => "default",
            Self::Spare => "spare",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoCertificate {
    UnknownName,
    /// There are some, but the client can verify none of them. The first has this type of key.
    Unusable(KeyType),
}
