use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::stated::{Key, Keys};
use super::{Allow, Source};
use crate::base::diagnostic::{Diagnostic, Origin, unknown_name};

/// Which clients a port admits. The default asks for no certificate.
///
/// It belongs to a port and never to a host name, because an HTTP/2 client reuses one connection for several.
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let certificate = pki.issue("site", &["localhost"]).certificate();
/// use handclasp::config::{Allow, ClientValidation, PortConfig};
///
/// let validation = ClientValidation::require(pki.ca()).allow(Allow::new().uri("spiffe://example.org/ci/*"));
/// let port = PortConfig::named("api").certificate(certificate).client_validation(validation);
/// # let engine = handclasp::Engine::new(handclasp::config::Config::builder().port(port).build()?)?;
///
/// let admits = |id| pki.connect(&engine.ports()[0], "localhost", Some(&pki.issue("job", &[id]))).is_ok();
/// assert!(admits("spiffe://example.org/ci/build"));
/// assert!(!admits("spiffe://example.org/web"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ClientValidation {
    pub(crate) mode: ClientMode,
    pub(crate) cas: Vec<Source>,
    pub(crate) anchors: Vec<Source>,
    pub(crate) intermediates: Vec<Source>,
    /// The bytes that a front end has left out, since they mark a CA as distrusted.
    pub(crate) distrusted: Vec<Source>,
    /// By trust domain.
    pub(crate) bundles: Vec<(String, Source)>,
    pub(crate) crls: Vec<Source>,
    pub(crate) crl_urls: Vec<String>,
    pub(crate) pinned: Vec<Source>,
    pub(crate) allow: Option<Allow>,
    pub(crate) allow_repeated: bool,
    pub(crate) max_lifetime: Option<Duration>,
    pub(crate) any_key_usage: bool,
    pub(crate) missing_crl: Option<CrlPolicy>,
    pub(crate) stale_crl: CrlPolicy,
    pub(crate) close_lapsed: bool,
    pub(crate) close_untrusted: Option<bool>,
    /// The restrictions that it says it does not have.
    pub(crate) waived: Keys,
    /// The trust domains that it says are bound to no CA.
    pub(crate) unbound_domains: Vec<String>,
    pub(crate) origin: Origin,
}

impl ClientValidation {
    /// Starts with a mode and no trust.
    pub fn new(mode: ClientMode) -> Self {
        Self { mode, ..Self::default() }
    }

    /// Admits only clients whose certificate chains to `ca`.
    pub fn require(ca: impl Into<Source>) -> Self {
        Self::new(ClientMode::Require).ca(ca)
    }

    /// Adds CA certificates. One that chains to another given here is an intermediate, not an anchor.
    pub fn ca(mut self, source: impl Into<Source>) -> Self {
        self.cas.push(source.into());
        self
    }

    /// Adds CA certificates that are anchors, whoever signed them: no CA above them is trusted or asked.
    pub fn anchor(mut self, source: impl Into<Source>) -> Self {
        self.anchors.push(source.into());
        self
    }

    /// Adds certificates that help to build a path, or that sign CRLs. They are never anchors.
    pub fn intermediate(mut self, source: impl Into<Source>) -> Self {
        self.intermediates.push(source.into());
        self
    }

    /// Adds [bytes](Source::bytes) that a front end has left out as [distrusted](super::CaError::Distrusted). The CAs that
    /// they mark admit no one, even if they chain to another.
    pub fn distrusted(mut self, source: Source) -> Self {
        self.distrusted.push(source);
        self
    }

    /// Adds a SPIFFE trust domain's bundle, as certificates or in its JSON form.
    ///
    /// Its CAs are anchors for that domain's IDs only, and no other CA may issue those.
    #[cfg(feature = "spiffe")]
    pub fn spiffe(mut self, trust_domain: impl Into<String>, bundle: impl Into<Source>) -> Self {
        self.bundles.push((trust_domain.into().to_ascii_lowercase(), bundle.into()));
        self
    }

    /// Adds certificate revocation lists. Every CA on a client's path then needs a current one.
    ///
    /// When one nears its `nextUpdate`, the engine reads its file again by itself.
    pub fn crl(mut self, source: impl Into<Source>) -> Self {
        self.crls.push(source.into());
        self
    }

    /// Adds the CRLs at an `http` or `https` URL. Until a [`Supplier`](crate::supply::Supplier), such as that of the
    /// `handclasp-acme` crate, has given the engine a first copy, the port refuses everyone.
    pub fn crl_url(mut self, url: impl Into<String>) -> Self {
        self.crl_urls.push(super::acme::encode_url(&url.into()));
        self
    }

    /// Adds self-signed certificates that are valid as they are, within their dates, with no CA.
    pub fn pinned(mut self, source: impl Into<Source>) -> Self {
        self.pinned.push(source.into());
        self
    }

    /// Narrows "valid" to the identities listed. A second call is an error when the configuration is built.
    pub fn allow(mut self, allow: Allow) -> Self {
        self.allow_repeated |= self.allow.replace(allow).is_some();
        self
    }

    /// Narrows "valid" to certificates issued for no longer than this.
    pub fn max_lifetime(mut self, lifetime: Duration) -> Self {
        self.max_lifetime = Some(lifetime);
        self
    }

    /// Admits certificates whose extended key usage leaves out client authentication. Off by default.
    pub fn ignore_extended_key_usage(mut self, ignore: bool) -> Self {
        self.any_key_usage = ignore;
        self
    }

    /// What happens to a certificate whose issuer has no CRL.
    ///
    /// By default it is refused once any CRL is given, and a CA that is given without one is an error at load.
    pub fn missing_crl(mut self, policy: CrlPolicy) -> Self {
        self.missing_crl = Some(policy);
        self
    }

    /// What happens to a certificate that an out-of-date CRL does not list. By default it is refused.
    /// One that it does list is refused either way.
    pub fn stale_crl(mut self, policy: CrlPolicy) -> Self {
        self.stale_crl = policy;
        self
    }

    /// Also ends an open connection when its client's certificate expires. Off by default.
    pub fn close_lapsed(mut self, close: bool) -> Self {
        self.close_lapsed = close;
        self.waived.extend((!close).then_some(Key::CloseLapsed));
        self
    }

    /// Says which open connections end. Unless you call it, those end whose client a reload
    /// [shuts out](crate::Session::lapsed), and an expiry ends none.
    ///
    /// With `true`, an expiry ends them too. With `false` they all stay, unless [`close_lapsed`](Self::close_lapsed)
    /// ends those that are revoked or have expired.
    ///
    /// The event loop closes them at once, and a stream fails at its next read or write. A bare
    /// [`Connection`](crate::Connection) reads no clock, so there it is for you to ask.
    pub fn close_untrusted(mut self, close: bool) -> Self {
        self.close_untrusted = Some(close);
        self
    }

    /// Says where it was written, for diagnostics.
    pub fn at(mut self, origin: &Origin) -> Self {
        self.origin = origin.clone();
        self
    }

    /// What happens to a certificate whose issuer has no CRL. A port that lists none has not asked for any.
    pub(crate) fn on_missing_crl(&self) -> CrlPolicy {
        let has_none = self.crls.is_empty() && self.crl_urls.is_empty();
        self.missing_crl.unwrap_or(if has_none { CrlPolicy::Admit } else { CrlPolicy::Refuse })
    }

    /// The files of CRLs and then the URLs, each as a file of that name.
    pub(crate) fn all_crls(&self) -> Vec<Source> {
        self.crls.iter().cloned().chain(self.crl_urls.iter().map(Source::file)).collect()
    }

    /// Every source of certificates or CRLs.
    #[cfg(feature = "watch")]
    pub(crate) fn sources(&self) -> impl Iterator<Item = &Source> {
        let lists = [&self.cas, &self.anchors, &self.intermediates, &self.pinned, &self.crls];
        lists.into_iter().flatten().chain(self.bundles.iter().map(|(_, bundle)| bundle))
    }
}

/// What a port does about client certificates. Possession of the key is checked in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ClientMode {
    /// None is asked for.
    #[default]
    None,
    /// A client may send none, but one that it sends must be valid.
    Optional,
    /// A valid one is needed.
    Require,
    /// Everyone is admitted, and the verdict says whether their certificate was valid.
    InsecureFallback,
}

impl ClientMode {
    /// The name that configuration and reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Optional => "optional",
            Self::Require => "require",
            Self::InsecureFallback => "insecure-fallback",
        }
    }
}

impl fmt::Display for ClientMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ClientMode {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let modes = [Self::None, Self::Optional, Self::Require, Self::InsecureFallback];
        let found = modes.into_iter().find(|mode| mode.name() == text);
        found.ok_or_else(|| {
            unknown_name("unknown_mode", "client validation mode", text, modes.map(Self::name))
        })
    }
}

/// What to do when revocation cannot be ruled out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CrlPolicy {
    /// Treat the certificate as not revoked, with a warning at load.
    Admit,
    /// Treat the certificate as invalid.
    #[default]
    Refuse,
}

impl CrlPolicy {
    /// The name that configuration and reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Admit => "admit",
            Self::Refuse => "refuse",
        }
    }
}
