use std::collections::HashMap;
use std::path::PathBuf;

use super::{CertificateConfig, CertificateFiles};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::base::name::Hostname;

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
}

impl AcmeConfig {
    /// The CA with that directory, whose terms are not yet accepted.
    pub fn new(directory: impl Into<String>) -> Self {
        let (contact, accept_terms, ca_file, eab_key_id, eab_key_file) = Default::default();
        Self { directory: directory.into(), contact, accept_terms, ca_file, eab_key_id, eab_key_file }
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
    }
}

/// Checks the entries of `certificates` that are ordered or stapled for the configuration.
pub(super) fn validate_entries<'a>(
    entries: impl Iterator<Item = &'a CertificateConfig>,
    has_ca: bool,
    found: &mut Diagnostics,
) {
    let mut by_first = HashMap::<&Hostname, &[Hostname]>::new();
    for entry in entries {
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
            CertificateFiles::Acme(_) if !has_ca => {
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
        && !authority.contains('@')
        && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Let's Encrypt's limit for one certificate.
const MAX_NAMES: usize = 100;
