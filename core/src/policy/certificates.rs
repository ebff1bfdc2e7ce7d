//! Which of a listener's certificates a client gets.

use std::cmp::Reverse;
use std::time::SystemTime;

use crate::base::algorithm::{Group, Version};
use crate::base::name::{HostPattern, Hostname};
use crate::base::profile::Profile;
use crate::base::trie::Trie;
use crate::pki::key_files::{KeyPair, KeyType};
use crate::wire::hello::ClientHello;

#[derive(Debug, Default)]
pub(crate) struct CertificateTable {
    by_name: Trie<Vec<Candidate>>,
    /// Those listed by file, for names that no certificate has.
    defaults: Vec<Candidate>,
    delegated: Trie<Vec<Candidate>>,
    all: Vec<KeyPair>,
}

impl CertificateTable {
    /// Adds the pair at `position` in the listener's list, for `names`.
    pub(super) fn add(&mut self, pair: &KeyPair, names: &[HostPattern], position: usize, is_default: bool) {
        let candidate = Candidate { pair: pair.clone(), position };
        for name in names {
            candidate.add_to(self.by_name.slot(name));
        }
        if is_default {
            self.defaults.push(candidate);
        }
        self.all.push(pair.clone());
    }

    /// Adds a tenant's pair, which wins for `name`.
    pub(super) fn delegate(&mut self, pair: &KeyPair, name: &HostPattern) {
        Candidate { pair: pair.clone(), position: 0 }.add_to(self.delegated.slot(name));
        self.all.push(pair.clone());
    }

    pub(crate) fn all(&self) -> &[KeyPair] {
        &self.all
    }

    pub(crate) fn choose(
        &self,
        name: Option<&Hostname>,
        offer: &Offer,
        now: SystemTime,
    ) -> Result<(&KeyPair, CertificateMatch), NoCertificate> {
        let delegated = name.and_then(|name| self.delegated.find(name).most_specific());
        let own = name.map(|name| self.by_name.find(name));
        let (exact, wildcard) = own.map_or((None, None), |own| (own.exact, own.one_label_wildcard));
        // The first listed is the default, but its twin with another type of key is as good.
        let first = self.defaults.first().map(|first| first.pair.hostnames());
        let defaults = self.defaults.iter().map(|each| match Some(each.pair.hostnames()) == first {
            true => (each, CertificateMatch::Default),
            false => (each, CertificateMatch::Spare),
        });

        best(tagged(delegated, CertificateMatch::Delegated), offer, now)
            .or_else(|| {
                best(
                    tagged(exact, CertificateMatch::Exact)
                        .chain(tagged(wildcard, CertificateMatch::Wildcard)),
                    offer,
                    now,
                )
            })
            .or_else(|| best(defaults, offer, now))
            .ok_or(match delegated.or(exact).or(wildcard).is_some() || first.is_some() {
                true => NoCertificate::Unusable,
                false => NoCertificate::UnknownName,
            })
    }
}

fn tagged(
    candidates: Option<&Vec<Candidate>>,
    how: CertificateMatch,
) -> impl Iterator<Item = (&Candidate, CertificateMatch)> {
    candidates.into_iter().flatten().map(move |candidate| (candidate, how))
}

fn best<'a>(
    candidates: impl Iterator<Item = (&'a Candidate, CertificateMatch)>,
    offer: &Offer,
    now: SystemTime,
) -> Option<(&'a KeyPair, CertificateMatch)> {
    let ranked = candidates.filter_map(|(Candidate { pair, position }, how)| {
        let fit = offer.fit(pair.key_type())?;
        let lapsed = !(pair.not_before()..=pair.not_after()).contains(&now);
        let rsa = pair.key_type() == KeyType::Rsa;
        Some(((fit, lapsed, how, rsa, position, Reverse(pair.not_before()), pair.fingerprint()), (pair, how)))
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, choice)| choice)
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
    /// It has the name itself.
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
    /// There are some, but the client can verify none of them.
    Unusable,
}

/// Which types of key a client can use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer([(KeyType, Option<Fit>); 5]);

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Sure,
    /// TLS 1.2 wants the key's curve among the client's groups (RFC 8422 section 5.1). Not all clients insist.
    Doubtful,
}

impl Offer {
    pub(crate) fn new(hello: &ClientHello<'_>, version: Version, profile: &Profile) -> Self {
        let tls12 = version == Version::Tls12;
        let has_suite = |rsa| {
            let mut ours =
                profile.ciphers().filter(|cipher| cipher.version() == version && cipher.needs_rsa() == rsa);
            !tls12 || ours.any(|cipher| hello.suites().any(|code| code == cipher.code()))
        };
        let fit = |key, schemes: &[u16], curve: Option<u16>| {
            let usable =
                hello.schemes().any(|code| schemes.contains(&code)) && has_suite(key == KeyType::Rsa);
            let doubtful = tls12 && curve.is_some_and(|curve| !hello.groups().any(|code| code == curve));
            (key, usable.then_some(if doubtful { Fit::Doubtful } else { Fit::Sure }))
        };
        // The code points are those of RFC 8446 section 4.2.3. TLS 1.3 has no PKCS #1 signatures.
        let rsa = [0x0804, 0x0805, 0x0806, 0x0401, 0x0501, 0x0601];
        Self([
            fit(KeyType::EcdsaP256, &[0x0403], Some(Group::Secp256r1.code())),
            fit(KeyType::EcdsaP384, &[0x0503], Some(Group::Secp384r1.code())),
            fit(KeyType::EcdsaP521, &[0x0603], Some(SECP521R1)),
            fit(KeyType::Ed25519, &[0x0807], None),
            fit(KeyType::Rsa, if tls12 { &rsa } else { &rsa[..3] }, None),
        ])
    }

    /// That of a client which can use the `usable` types, whatever its version.
    pub(crate) fn of(usable: impl Fn(KeyType) -> bool) -> Self {
        use KeyType::{EcdsaP256, EcdsaP384, EcdsaP521, Ed25519, Rsa};
        Self(
            [EcdsaP256, EcdsaP384, EcdsaP521, Ed25519, Rsa]
                .map(|key| (key, usable(key).then_some(Fit::Sure))),
        )
    }

    pub(crate) fn fit(&self, key: KeyType) -> Option<Fit> {
        self.0.iter().find(|(each, _)| *each == key).and_then(|(_, fit)| *fit)
    }
}

const SECP521R1: u16 = 0x0019;
