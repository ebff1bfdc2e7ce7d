//! Which types of key a client can use.

use crate::base::algorithm::{Group, Version};
use crate::base::profile::Profile;
use crate::pki::key_files::{KeyType, SignatureScheme};
use crate::wire::hello::ClientHello;

/// A bit for each type of key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    usable: u16,
    doubtful: u16,
}

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Sure,
    /// TLS 1.2 wants the key's curve among the client's groups (RFC 8422 section 5.1). Not all clients insist.
    Doubtful,
}

impl Offer {
    pub(crate) const ANY: Self = Self { usable: u16::MAX, doubtful: 0 };
    pub(crate) const RSA: Self = Self { usable: bit(KeyType::Rsa), doubtful: 0 };

    pub(crate) fn new(hello: &ClientHello<'_>, version: Version, profile: &Profile) -> Self {
        let schemes = hello.schemes().filter_map(SignatureScheme::from_code);
        let usable =
            bits(schemes.filter(|scheme| scheme.is_allowed_in(version)).map(SignatureScheme::key_type));
        if version != Version::Tls12 {
            return Self { usable, doubtful: 0 };
        }
        let common = profile
            .ciphers()
            .filter(|cipher| cipher.version() == version && hello.suites().any(|code| code == cipher.code()));
        let rsa = bit(KeyType::Rsa);
        let with_suite = common.fold(0, |all, cipher| all | if cipher.needs_rsa() { rsa } else { !rsa });
        let curves = [
            (KeyType::EcdsaP256, Group::Secp256r1.code()),
            (KeyType::EcdsaP384, Group::Secp384r1.code()),
            (KeyType::EcdsaP521, SECP521R1),
        ];
        let unlisted = curves.into_iter().filter(|(_, curve)| !hello.groups().any(|code| code == *curve));
        Self { usable: usable & with_suite, doubtful: bits(unlisted.map(|(key, _)| key)) }
    }

    pub(crate) fn fit(&self, key: KeyType) -> Option<Fit> {
        (self.usable & bit(key) != 0).then_some(if self.doubtful & bit(key) == 0 {
            Fit::Sure
        } else {
            Fit::Doubtful
        })
    }
}

const fn bit(key: KeyType) -> u16 {
    1 << key as u16
}

fn bits(keys: impl Iterator<Item = KeyType>) -> u16 {
    keys.fold(0, |all, key| all | bit(key))
}

const SECP521R1: u16 = 0x0019;
