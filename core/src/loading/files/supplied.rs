//! What has come from the network by way of a supplier, and stands in for files.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::base::name::HostPattern;
use crate::config::CertificateConfig;
use crate::pki::key_files::{KeyPair, Staple};
use crate::pki::validation::crl::{Crl, CrlFile};
use crate::pki::x509::Fingerprint;

#[derive(Clone, Default)]
pub(crate) struct Supplied {
    /// By the first name of their entry.
    pub(crate) certificates: HashMap<HostPattern, KeyPair>,
    /// By URL. Each tenant has its own, so that no other's CAs have a say in them.
    pub(crate) crls: HashMap<(String, Owner), FetchedCrls>,
    pub(crate) staples: HashMap<Fingerprint, Arc<Staple>>,
    /// The pairs with `ocsp_fetch` that this load has served, until they are taken.
    pub(crate) to_staple: Vec<KeyPair>,
    pub(crate) findings: Diagnostics,
    /// Those for whom something has come since they were last loaded.
    pub(crate) ahead: BTreeSet<Owner>,
}

/// A tenant's name, or none for all ordinary ports together.
pub(crate) type Owner = Option<Arc<str>>;

#[derive(Clone)]
pub(crate) struct FetchedCrls {
    /// What ports read.
    pub(crate) file: Arc<CrlFile>,
    /// Those of CAs that no port lists now. They are only saved.
    pub(crate) dormant: Vec<Arc<Crl>>,
    /// What was wrong with the last answer for this tenant, if the supplier was not told.
    pub(crate) fault: Option<Diagnostic>,
}

impl FetchedCrls {
    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Crl>> {
        self.file.crls.iter().chain(&self.dormant)
    }

    /// Nothing, while a port must still wait for the URL.
    pub(crate) fn in_force(&self) -> Option<&Arc<CrlFile>> {
        Some(&self.file).filter(|file| !file.crls.is_empty())
    }
}

impl Supplied {
    pub(super) fn certificate(
        &self,
        entry: &CertificateConfig,
        names: &[HostPattern],
        found: &mut Diagnostics,
    ) -> Option<KeyPair> {
        let pair = self.certificates.get(&names[0]);
        if let Some(name) =
            names.iter().find(|name| !pair.is_some_and(|pair| pair.hostnames().contains(name)))
        {
            let message = format!("no certificate has been issued for {name} yet");
            let remedy = "run `handclasp serve`, or the fetcher of `handclasp-acme`, where the CA can validate that name";
            found.push(Diagnostic::warning("awaiting_certificate", message, remedy).at(&entry.origin));
        }
        pair.cloned()
    }
}
