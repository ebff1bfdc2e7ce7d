//! The kinds of key that can be served, and the signatures that each makes.

use std::fmt;

use crate::base::algorithm::Version;

/// The kind of a certificate's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeyType {
    /// ECDSA on P-256.
    EcdsaP256,
    /// ECDSA on P-384.
    EcdsaP384,
    /// ECDSA on P-521.
    EcdsaP521,
    /// Ed25519.
    Ed25519,
    /// RSA, of 2048 to 8192 bits.
    Rsa,
    /// ML-DSA-44.
    MlDsa44,
    /// ML-DSA-65.
    MlDsa65,
    /// ML-DSA-87.
    MlDsa87,
}

impl KeyType {
    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::EcdsaP256 => "ECDSA-P256",
            Self::EcdsaP384 => "ECDSA-P384",
            Self::EcdsaP521 => "ECDSA-P521",
            Self::Ed25519 => "Ed25519",
            Self::Rsa => "RSA",
            Self::MlDsa44 => "ML-DSA-44",
            Self::MlDsa65 => "ML-DSA-65",
            Self::MlDsa87 => "ML-DSA-87",
        }
    }

    pub(crate) fn is_post_quantum(self) -> bool {
        matches!(self, Self::MlDsa44 | Self::MlDsa65 | Self::MlDsa87)
    }
}

impl fmt::Display for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

macro_rules! schemes {
    ($($scheme:ident $code:literal $key:ident $description:literal,)*) => {
        /// How a [`Signer`](crate::Signer) is to sign (RFC 8446 section 4.2.3).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum SignatureScheme {
            $(#[doc = $description] $scheme,)*
        }

        impl SignatureScheme {
            /// For each type of key, best first.
            pub(crate) const ALL: &[Self] = &[$(Self::$scheme),*];

            /// The number that stands for it on the wire.
            pub fn code(self) -> u16 {
                match self { $(Self::$scheme => $code,)* }
            }

            /// The type of key that makes it.
            pub fn key_type(self) -> KeyType {
                match self { $(Self::$scheme => KeyType::$key,)* }
            }

            pub(crate) fn from_code(code: u16) -> Option<Self> {
                match code { $($code => Some(Self::$scheme),)* _ => None }
            }
        }
    };
}

schemes! {
    EcdsaP256Sha256 0x0403 EcdsaP256 "ECDSA over SHA-256, as a DER sequence of r and s.",
    EcdsaP384Sha384 0x0503 EcdsaP384 "ECDSA over SHA-384, as a DER sequence of r and s.",
    EcdsaP521Sha512 0x0603 EcdsaP521 "ECDSA over SHA-512, as a DER sequence of r and s.",
    Ed25519 0x0807 Ed25519 "Ed25519 over the whole message.",
    RsaPssSha256 0x0804 Rsa "RSA-PSS with SHA-256 as hash and mask, and 32 bytes of salt.",
    RsaPssSha384 0x0805 Rsa "RSA-PSS with SHA-384 as hash and mask, and 48 bytes of salt.",
    RsaPssSha512 0x0806 Rsa "RSA-PSS with SHA-512 as hash and mask, and 64 bytes of salt.",
    RsaPkcs1Sha256 0x0401 Rsa "RSA PKCS #1 v1.5 over SHA-256, for TLS 1.2 only.",
    RsaPkcs1Sha384 0x0501 Rsa "RSA PKCS #1 v1.5 over SHA-384, for TLS 1.2 only.",
    RsaPkcs1Sha512 0x0601 Rsa "RSA PKCS #1 v1.5 over SHA-512, for TLS 1.2 only.",
    MlDsa44 0x0904 MlDsa44 "ML-DSA-44 over the whole message, with an empty context.",
    MlDsa65 0x0905 MlDsa65 "ML-DSA-65 over the whole message, with an empty context.",
    MlDsa87 0x0906 MlDsa87 "ML-DSA-87 over the whole message, with an empty context.",
}

impl SignatureScheme {
    pub(crate) fn is_allowed_in(self, version: Version) -> bool {
        match self {
            Self::RsaPkcs1Sha256 | Self::RsaPkcs1Sha384 | Self::RsaPkcs1Sha512 => version == Version::Tls12,
            _ => version == Version::Tls13 || !self.key_type().is_post_quantum(),
        }
    }
}
