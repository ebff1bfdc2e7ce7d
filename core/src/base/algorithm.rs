//! The protocol versions, groups and cipher suites on offer, by name and by code point.

use std::fmt;
use std::str::FromStr;

use crate::base::diagnostic::{Diagnostic, unknown_name};

/// A version of TLS, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Version {
    /// TLS 1.2.
    Tls12,
    /// TLS 1.3.
    Tls13,
}

impl Version {
    /// Every version.
    pub const ALL: &[Self] = &[Self::Tls12, Self::Tls13];

    /// `TLSv1.2` or `TLSv1.3`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tls12 => "TLSv1.2",
            Self::Tls13 => "TLSv1.3",
        }
    }

    /// The number that stands for it on the wire.
    pub fn code(self) -> u16 {
        match self {
            Self::Tls12 => 0x0303,
            Self::Tls13 => 0x0304,
        }
    }
}

impl FromStr for Version {
    type Err = Diagnostic;

    /// Takes `1.3` or `TLSv1.3`.
    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        match text.strip_prefix("TLSv").unwrap_or(text) {
            "1.2" => Ok(Self::Tls12),
            "1.3" => Ok(Self::Tls13),
            _ => Err(unknown_name("unknown_version", "supported TLS version", text, ["1.2", "1.3"])),
        }
    }
}

/// A key exchange group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Group {
    /// X25519 with ML-KEM-768, the hybrid that browsers send.
    X25519MlKem768,
    /// P-256 with ML-KEM-768.
    Secp256r1MlKem768,
    /// P-384 with ML-KEM-1024.
    Secp384r1MlKem1024,
    /// X25519.
    X25519,
    /// P-256.
    Secp256r1,
    /// P-384.
    Secp384r1,
}

impl Group {
    /// Every group, hybrids first.
    pub const ALL: &[Self] = &[
        Self::X25519MlKem768,
        Self::Secp256r1MlKem768,
        Self::Secp384r1MlKem1024,
        Self::X25519,
        Self::Secp256r1,
        Self::Secp384r1,
    ];

    /// The name that configuration and reports use, such as `X25519MLKEM768`.
    pub fn name(self) -> &'static str {
        self.facts().0
    }

    /// The number that stands for it on the wire.
    pub fn code(self) -> u16 {
        self.facts().1
    }

    /// Whether it resists a quantum computer. Hybrids need TLS 1.3.
    pub(crate) fn is_hybrid(self) -> bool {
        matches!(self, Self::X25519MlKem768 | Self::Secp256r1MlKem768 | Self::Secp384r1MlKem1024)
    }

    /// SP 800-56A does not approve X25519. Its hybrid counts by ML-KEM's secret, which comes first.
    pub(crate) fn is_available(self) -> bool {
        !cfg!(feature = "fips") || self != Self::X25519
    }

    fn facts(self) -> (&'static str, u16) {
        match self {
            Self::X25519MlKem768 => ("X25519MLKEM768", 0x11ec),
            Self::Secp256r1MlKem768 => ("SecP256r1MLKEM768", 0x11eb),
            Self::Secp384r1MlKem1024 => ("SecP384r1MLKEM1024", 0x11ed),
            Self::X25519 => ("X25519", 0x001d),
            Self::Secp256r1 => ("secp256r1", 0x0017),
            Self::Secp384r1 => ("secp384r1", 0x0018),
        }
    }
}

impl FromStr for Group {
    type Err = Diagnostic;

    /// Takes [`Group::name`] in any case, and OpenSSL's `P-256`, `prime256v1` and `P-384`.
    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let lower = text.to_ascii_lowercase();
        let name = match lower.as_str() {
            "p-256" | "prime256v1" => "secp256r1",
            "p-384" => "secp384r1",
            other => other,
        };
        let all = Self::ALL.iter().copied();
        all.clone()
            .find(|group| group.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| unknown_name("unknown_group", "supported group", text, all.map(Self::name)))
    }
}

/// A cipher suite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cipher {
    /// `TLS_AES_128_GCM_SHA256`, for TLS 1.3.
    Aes128Gcm,
    /// `TLS_AES_256_GCM_SHA384`, for TLS 1.3.
    Aes256Gcm,
    /// `TLS_CHACHA20_POLY1305_SHA256`, for TLS 1.3.
    ChaCha20Poly1305,
    /// `ECDHE-ECDSA-AES128-GCM-SHA256`.
    EcdsaAes128Gcm,
    /// `ECDHE-RSA-AES128-GCM-SHA256`.
    RsaAes128Gcm,
    /// `ECDHE-ECDSA-AES256-GCM-SHA384`.
    EcdsaAes256Gcm,
    /// `ECDHE-RSA-AES256-GCM-SHA384`.
    RsaAes256Gcm,
    /// `ECDHE-ECDSA-CHACHA20-POLY1305`.
    EcdsaChaCha20Poly1305,
    /// `ECDHE-RSA-CHACHA20-POLY1305`.
    RsaChaCha20Poly1305,
}

impl Cipher {
    /// Every suite, in the default order.
    pub const ALL: &[Self] = &[
        Self::Aes128Gcm,
        Self::Aes256Gcm,
        Self::ChaCha20Poly1305,
        Self::EcdsaAes128Gcm,
        Self::RsaAes128Gcm,
        Self::EcdsaAes256Gcm,
        Self::RsaAes256Gcm,
        Self::EcdsaChaCha20Poly1305,
        Self::RsaChaCha20Poly1305,
    ];

    /// OpenSSL's name for it, which configuration and reports use.
    pub fn name(self) -> &'static str {
        self.facts().1.unwrap_or(self.iana_name())
    }

    /// The name in the IANA registry.
    pub(crate) fn iana_name(self) -> &'static str {
        self.facts().0
    }

    /// The number that stands for it on the wire.
    pub fn code(self) -> u16 {
        self.facts().2
    }

    /// The one version that it belongs to.
    pub fn version(self) -> Version {
        match self {
            Self::Aes128Gcm | Self::Aes256Gcm | Self::ChaCha20Poly1305 => Version::Tls13,
            _ => Version::Tls12,
        }
    }

    /// Whether it is a TLS 1.2 suite that needs an RSA certificate.
    pub(crate) fn needs_rsa(self) -> bool {
        matches!(self, Self::RsaAes128Gcm | Self::RsaAes256Gcm | Self::RsaChaCha20Poly1305)
    }

    /// FIPS 140-3 does not approve ChaCha20.
    pub(crate) fn is_available(self) -> bool {
        !cfg!(feature = "fips")
            || !matches!(
                self,
                Self::ChaCha20Poly1305 | Self::EcdsaChaCha20Poly1305 | Self::RsaChaCha20Poly1305
            )
    }

    #[rustfmt::skip]
    fn facts(self) -> (&'static str, Option<&'static str>, u16) {
        match self {
            Self::Aes128Gcm => ("TLS_AES_128_GCM_SHA256", None, 0x1301),
            Self::Aes256Gcm => ("TLS_AES_256_GCM_SHA384", None, 0x1302),
            Self::ChaCha20Poly1305 => ("TLS_CHACHA20_POLY1305_SHA256", None, 0x1303),
            Self::EcdsaAes128Gcm => ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", Some("ECDHE-ECDSA-AES128-GCM-SHA256"), 0xc02b),
            Self::RsaAes128Gcm => ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", Some("ECDHE-RSA-AES128-GCM-SHA256"), 0xc02f),
            Self::EcdsaAes256Gcm => ("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", Some("ECDHE-ECDSA-AES256-GCM-SHA384"), 0xc02c),
            Self::RsaAes256Gcm => ("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", Some("ECDHE-RSA-AES256-GCM-SHA384"), 0xc030),
            Self::EcdsaChaCha20Poly1305 => ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", Some("ECDHE-ECDSA-CHACHA20-POLY1305"), 0xcca9),
            Self::RsaChaCha20Poly1305 => ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", Some("ECDHE-RSA-CHACHA20-POLY1305"), 0xcca8),
        }
    }
}

impl FromStr for Cipher {
    type Err = Diagnostic;

    /// Takes the OpenSSL or the IANA name.
    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let all = Self::ALL.iter().copied();
        all.clone()
            .find(|cipher| {
                [cipher.name(), cipher.iana_name()].iter().any(|name| name.eq_ignore_ascii_case(text))
            })
            .ok_or_else(|| {
                unknown_name("unknown_cipher", "supported cipher suite", text, all.map(Self::name))
            })
    }
}

macro_rules! display_as_name {
    ($($named:ty),*) => {$(
        impl fmt::Display for $named {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    )*};
}

display_as_name!(Version, Group, Cipher);
