//! What an object in a file can be.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Certificate,
    Crl,
    /// PKCS#1, PKCS#8 or SEC1.
    Key,
    EncryptedKey,
    OpenSshKey,
    PublicKey,
    Request,
    Pkcs7,
    Pkcs12,
    JavaKeyStore,
    DhParameters,
    Unknown,
}

impl Kind {
    pub(super) fn is_encrypted(self) -> bool {
        matches!(self, Self::EncryptedKey | Self::Pkcs12)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Certificate => "a certificate",
            Self::Crl => "a CRL",
            Self::Key => "a private key",
            Self::EncryptedKey => "an encrypted private key",
            Self::OpenSshKey => "a key in OpenSSH's format",
            Self::PublicKey => "a public key",
            Self::Request => "a certificate request",
            Self::Pkcs7 => "a PKCS#7 bundle",
            Self::Pkcs12 => "a PKCS#12 archive",
            Self::JavaKeyStore => "a Java key store",
            Self::DhParameters => "Diffie-Hellman parameters",
            Self::Unknown => "a block of an unknown kind",
        }
    }
}
