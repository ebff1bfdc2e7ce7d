use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Source;
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::base::name::HostPattern;
use crate::pki::certificate_set::CertificateSet;
use crate::pki::key_files::KeyPair;

/// A certificate chain with its key, or a folder or a set of them.
///
/// ```
/// use handclasp::config::{CertificateConfig, ListenerConfig};
///
/// let listener = ListenerConfig::new()
///     .certificate(CertificateConfig::pair("ecdsa.crt", "ecdsa.key"))
///     .certificate(CertificateConfig::combined("rsa-and-key.pem"))
///     .certificate(CertificateConfig::folder("tenants"));
/// # handclasp::config::Config::builder().port(handclasp::config::PortConfig::named("p").listener(listener)).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CertificateConfig {
    pub(crate) files: CertificateFiles,
    pub(crate) hostnames: Option<Vec<HostPattern>>,
    pub(crate) ocsp: Option<Source>,
    pub(crate) ocsp_fetch: bool,
    pub(crate) password: Option<Source>,
    pub(crate) origin: Origin,
}

impl CertificateConfig {
    /// A chain and its key, apart.
    pub fn pair(chain: impl Into<Source>, key: impl Into<Source>) -> Self {
        Self::of(CertificateFiles::Pair { chain: chain.into(), key: Some(key.into()) })
    }

    /// A chain and its key, together.
    pub fn combined(both: impl Into<Source>) -> Self {
        Self::of(CertificateFiles::Pair { chain: both.into(), key: None })
    }

    /// Every `X.pem`, `X.crt` with `X.key`, and `X/tls.crt` with `X/tls.key` in a folder, and the pairs of
    /// HAProxy, certbot, dehydrated, lego, acme.sh and Caddy as those lay them out.
    ///
    /// Each is served only for its own names: a folder supplies no default.
    pub fn folder(path: impl Into<PathBuf>) -> Self {
        Self::of(CertificateFiles::Folder(path.into()))
    }

    /// A chain whose key the configuration's [key store](super::ConfigBuilder::key_store) holds under `uri`.
    pub fn key_uri(chain: impl Into<Source>, uri: impl Into<String>) -> Self {
        Self::of(CertificateFiles::Stored { chain: chain.into(), uri: KeyUri(uri.into()) })
    }

    /// A pair that is already loaded, as by [`KeyPair::from_signer`].
    pub fn key_pair(pair: KeyPair) -> Self {
        Self::of(CertificateFiles::Loaded(pair))
    }

    /// Whatever is in `set` at the time of each handshake. Like a folder, it supplies no default.
    pub fn set(set: &CertificateSet) -> Self {
        Self::of(CertificateFiles::Set(set.clone()))
    }

    /// One certificate for `names`, from the configuration's [ACME CA](super::AcmeConfig). It is kept under the first
    /// name, so while the others change, the last certificate is served until the next has been issued. A wildcard needs
    /// [DNS-01](super::AcmeChallenge::Dns01).
    pub fn acme(names: impl IntoIterator<Item = HostPattern>) -> Self {
        let mut seen = std::collections::HashSet::new();
        Self::of(CertificateFiles::Acme(names.into_iter().filter(|name| seen.insert(name.clone())).collect()))
    }

    /// Opens a PKCS#12 archive or an encrypted PKCS#8 key with the first line of `password`.
    #[cfg(feature = "pkcs")]
    pub fn password(mut self, password: impl Into<Source>) -> Self {
        self.password = Some(password.into());
        self
    }

    fn of(files: CertificateFiles) -> Self {
        Self {
            files,
            hostnames: None,
            ocsp: None,
            ocsp_fetch: false,
            password: None,
            origin: Origin::default(),
        }
    }

    /// Serves it for these names instead of its own.
    pub fn hostnames(mut self, hostnames: impl IntoIterator<Item = HostPattern>) -> Self {
        self.hostnames = Some(hostnames.into_iter().collect());
        self
    }

    /// Staples an OCSP response.
    pub fn ocsp(mut self, response: impl Into<Source>) -> Self {
        self.ocsp = Some(response.into());
        self
    }

    /// Staples what the certificate's own responder says, once a [`Supplier`](crate::supply::Supplier) has fetched that.
    /// The chain must hold the issuer.
    pub fn ocsp_fetch(mut self, fetch: bool) -> Self {
        self.ocsp_fetch = fetch;
        self
    }

    /// Says where it was written, for diagnostics.
    #[cfg(feature = "yaml")]
    pub(crate) fn at(mut self, origin: &Origin) -> Self {
        self.origin = origin.clone();
        self
    }
}

#[derive(Clone, Debug)]
pub(crate) enum CertificateFiles {
    Pair { chain: Source, key: Option<Source> },
    Stored { chain: Source, uri: KeyUri },
    Loaded(KeyPair),
    Folder(PathBuf),
    Set(CertificateSet),
    Acme(Vec<HostPattern>),
}

/// It may hold a PIN, so it is never printed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct KeyUri(pub(crate) String);

impl fmt::Debug for KeyUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyUri")
    }
}

/// Joins a chain to the key at a URI.
#[derive(Clone, Default)]
pub(crate) struct KeyStore(pub(super) Option<Arc<Open>>);

type Open = dyn Fn(&[u8], &str) -> Result<KeyPair, Diagnostic> + Send + Sync;

impl KeyStore {
    pub(crate) fn open(&self, chain: &[u8], uri: &KeyUri) -> Result<KeyPair, Diagnostic> {
        let open = self.0.as_ref().ok_or_else(|| {
            let remedy = "give the configuration one with `ConfigBuilder::key_store`, or use `key_file`";
            Diagnostic::error("no_key_store", "it has a `key_uri`, but this program has no key store", remedy)
        })?;
        open(chain, &uri.0)
    }
}

impl fmt::Debug for KeyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyStore").field(&self.0.is_some()).finish()
    }
}
