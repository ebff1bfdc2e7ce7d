use std::collections::HashMap;
use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use percent_encoding::{AsciiSet, utf8_percent_encode};

use super::{CertificateConfig, CertificateFiles};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::base::name::HostPattern;

/// The CA that issues [`CertificateConfig::acme`]'s certificates. Start from [`AcmeConfig::new`] and assign to fields.
///
/// The engine only carries it: the `handclasp-acme` crate does the ordering.
///
/// ```
/// use handclasp::config::{AcmeConfig, CertificateConfig, Config, PortConfig};
///
/// let mut acme = AcmeConfig::new("https://acme-v02.api.letsencrypt.org/directory");
/// acme.accept_terms = true;
/// let port = PortConfig::named("https").certificate(CertificateConfig::acme(["www.example.org".parse()?]));
/// Config::builder().acme(acme).state_dir("state").port(port).build()?;
/// # Ok::<(), handclasp::Diagnostics>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AcmeConfig {
    /// The `https` URL of its directory.
    pub directory: String,
    /// Where the CA can reach you, as in `mailto:ops@example.org`.
    pub contact: Vec<String>,
    /// Whether you agree to its terms of service. Until you do, the configuration is refused.
    pub accept_terms: bool,
    /// The CAs by which to verify the directory's server, instead of the system's roots.
    pub ca_file: Option<PathBuf>,
    /// For external account binding: the key's identifier, which the CA gave you.
    pub eab_key_id: Option<String>,
    /// For external account binding: a file with the MAC key, in base64url.
    pub eab_key_file: Option<PathBuf>,
    /// How a name is proved to be yours.
    pub challenge: AcmeChallenge,
    /// Where `handclasp serve` answers HTTP-01. It is `0.0.0.0:80`. Your own program calls `Fetcher::http_answer` instead.
    pub http_listen: SocketAddr,
    /// For DNS-01: a program and its first arguments. It gets three more: `add` or `remove`, a TXT record's name, and its value.
    pub dns_hook: Vec<OsString>,
    /// For DNS-01: the servers that must all have a record before the CA is told. With none, they are those of its zone.
    pub dns_servers: Vec<SocketAddr>,
}

/// A way to prove to a CA that a name is yours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AcmeChallenge {
    /// By a handshake on port 443, which the engine answers itself (RFC 8737).
    #[default]
    TlsAlpn01,
    /// By a request in plain HTTP on port 80.
    Http01,
    /// By a TXT record. Only this proves a wildcard.
    Dns01,
}

impl AcmeChallenge {
    /// Its name in ACME and in a configuration file, such as `dns-01`.
    pub fn name(self) -> &'static str {
        match self {
            Self::TlsAlpn01 => "tls-alpn-01",
            Self::Http01 => "http-01",
            Self::Dns01 => "dns-01",
        }
    }
}

impl AcmeConfig {
    /// The CA with that directory, whose terms are not yet accepted.
    pub fn new(directory: impl Into<String>) -> Self {
        let (contact, accept_terms, ca_file, eab_key_id, eab_key_file) = Default::default();
        let ((challenge, dns_hook, dns_servers), http_listen) = (Default::default(), HTTP_LISTEN);
        Self {
            directory: directory.into(),
            contact,
            accept_terms,
            ca_file,
            eab_key_id,
            eab_key_file,
            challenge,
            http_listen,
            dns_hook,
            dns_servers,
        }
    }

    pub(super) fn validate(&self, origin: &Origin, found: &mut Diagnostics) {
        let mut error =
            |code, message: &str, remedy| found.push(Diagnostic::error(code, message, remedy).at(origin));
        if !self.accept_terms {
            let remedy = "read them, and if you agree, set `accept_terms: true` under `acme`";
            error(
                "terms_not_accepted",
                "the CA issues nothing until its terms of service are accepted",
                remedy,
            );
        }
        if !is_url(&self.directory, &["https"]) {
            let remedy = "write it like https://acme-v02.api.letsencrypt.org/directory";
            error("invalid_url", "`directory` is not an https URL without a password", remedy);
        }
        if self.contact.iter().any(|contact| !contact.contains(':')) {
            error("invalid_value", "each `contact` must be a URL", "write it like mailto:ops@example.org");
        }
        if self.eab_key_id.is_some() != self.eab_key_file.is_some() {
            error("invalid_value", "`eab_key_id` and `eab_key_file` go together", "give both, or neither");
        }
        let settings = [
            ("http_listen", self.http_listen != HTTP_LISTEN, AcmeChallenge::Http01),
            ("dns_hook", !self.dns_hook.is_empty(), AcmeChallenge::Dns01),
            ("dns_servers", !self.dns_servers.is_empty(), AcmeChallenge::Dns01),
        ];
        for (key, _, needed) in
            settings.iter().filter(|(_, is_set, needed)| *is_set && *needed != self.challenge)
        {
            let message = format!("`{key}` has no effect with `challenge: {}`", self.challenge.name());
            let remedy = format!("write `challenge: {}`, or remove it", needed.name());
            found.push(Diagnostic::warning("acme_setting_unused", message, remedy).at(origin));
        }
    }
}

/// Checks the entries of `certificates` that are ordered or stapled for the configuration.
pub(super) fn validate_entries<'a>(
    entries: impl Iterator<Item = &'a CertificateConfig>,
    ca: Option<&AcmeConfig>,
    found: &mut Diagnostics,
) {
    let mut by_first = HashMap::<&HostPattern, &[HostPattern]>::new();
    for entry in entries {
        if let (CertificateFiles::Acme(names), Some(ca)) = (&entry.files, ca)
            && let Some(name) =
                names.iter().find(|name| name.is_wildcard() && ca.challenge != AcmeChallenge::Dns01)
        {
            let message = format!("{name} is a wildcard, for which a CA wants proof in DNS");
            let remedy = "under `acme` at the top level, write `challenge: dns-01` and a `dns_hook`; or list the names";
            found.push(Diagnostic::error("acme_wildcard", message, remedy).at(&entry.origin));
        }
        let mut error = |message: &str, remedy: &str| {
            found.push(Diagnostic::error("invalid_certificate_entry", message, remedy).at(&entry.origin));
        };
        let is_many = matches!(entry.files, CertificateFiles::Folder(_) | CertificateFiles::Set(_));
        if entry.ocsp_fetch && is_many {
            error("`ocsp_fetch` is set on a whole folder or set", "list that certificate by file");
        } else if entry.ocsp_fetch && entry.ocsp.is_some() {
            error("a certificate has both `ocsp_file` and `ocsp_fetch`", "keep one of them");
        }
        match &entry.files {
            CertificateFiles::Acme(_) if ca.is_none() => {
                error(
                    "a certificate is to come by ACME, but no CA is named",
                    "add `acme` at the top level, with `directory`",
                );
            }
            CertificateFiles::Acme(names) if !(1..=MAX_NAMES).contains(&names.len()) => {
                error(
                    &format!("`acme` must list 1 to {MAX_NAMES} names"),
                    "list them, over several items if need be",
                );
            }
            CertificateFiles::Acme(names) if *by_first.entry(&names[0]).or_insert(names) != &names[..] => {
                error(
                    &format!(
                        "two different `acme` lists start with {}, and a certificate is kept under its first name",
                        names[0]
                    ),
                    "make them the same, or start one with another name",
                )
            }
            _ => {}
        }
    }
}

/// A password would show wherever the URL does.
pub(super) fn is_url(text: &str, schemes: &[&str]) -> bool {
    let Some((scheme, rest)) = text.split_once("://") else { return false };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    schemes.iter().any(|known| known.eq_ignore_ascii_case(scheme))
        && !authority.is_empty()
        && !authority.contains(['@', '%'])
        && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Windows CAs put their own name in a URL as it is, with its spaces and accents.
pub(crate) fn encode_url(text: &str) -> String {
    const UNFIT: AsciiSet = AsciiSet::EMPTY.add(b' ').add(b'<').add(b'>').add(b'`');
    utf8_percent_encode(text.trim(), &UNFIT).to_string()
}

const HTTP_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 80);
/// Let's Encrypt's limit for one certificate.
const MAX_NAMES: usize = 100;
