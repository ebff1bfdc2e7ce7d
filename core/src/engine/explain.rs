//! What a port serves, and what a name would get from it, answered by the tables that handshakes use.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use rustls_pki_types::CertificateDer;

use crate::base::name::Hostname;
use crate::config::ListenerMode;
use crate::handshake::{HostCheck, Port};
use crate::pki::key_files::KeyPair;
use crate::pki::validation::{Rejection, Verdict};
use crate::policy::{CertificateMatch, CertificateTable, Listener, Offer, Route};

impl Port {
    /// What a client that sends `sni` gets at `now`. None if no listener takes the name.
    ///
    /// A client that sends none is taken to have dialled the port's first address.
    pub fn explain(&self, sni: Option<&Hostname>, now: SystemTime) -> Option<Explanation> {
        if let Some(tenant) = sni.and_then(|sni| self.tenant_for(sni)) {
            return tenant.explain(sni, now);
        }
        let state = self.peek();
        let route = state.routes.find(sni)?;
        let address = state.addresses.first().map(|address| address.ip());
        let choose = |offer| {
            let chosen = route.certificates.choose(sni, address, &offer, now).ok();
            let terminates = route.listener.mode() == ListenerMode::Terminate;
            chosen.filter(|_| terminates).map(|(pair, how)| ChosenCertificate { pair, how })
        };
        Some(Explanation {
            port: self.clone(),
            sni: sni.cloned(),
            listener: route.listener.clone(),
            certificate: choose(Offer::ANY),
            rsa_certificate: choose(Offer::RSA),
        })
    }

    /// The verdict at `now` on a client that sends `chain`, its own certificate first, and holds that one's key.
    ///
    /// # Errors
    ///
    /// If it would be refused. [`Rejection::detail`] and [`Rejection::path_subjects`] say at which step.
    pub fn explain_client(
        &self,
        chain: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<Verdict, Rejection> {
        self.peek().clients.explain(chain, now)
    }

    /// Each listener with the certificates that it has loaded, in the order of the configuration.
    pub fn certificates(&self) -> Vec<ListenerCertificates> {
        let state = self.peek();
        let loaded = |route: &Route| ListenerCertificates {
            listener: route.listener.clone(),
            table: route.certificates.clone(),
            pairs: OnceLock::new(),
        };
        state.routes.iter().map(loaded).collect()
    }

    /// For how long a session can be resumed. None if resumption is off.
    pub fn ticket_lifetime(&self) -> Option<Duration> {
        self.peek().resumption.as_ref().map(|resumption| resumption.lifetime)
    }

    /// When the key that seals its tickets was made. None if resumption is off.
    pub fn ticket_key_created(&self) -> Option<SystemTime> {
        self.peek().resumption.as_ref().map(|resumption| resumption.keys.created())
    }
}

/// The answer of [`Port::explain`].
#[derive(Clone, Debug)]
pub struct Explanation {
    port: Port,
    sni: Option<Hostname>,
    listener: Listener,
    certificate: Option<ChosenCertificate>,
    rsa_certificate: Option<ChosenCertificate>,
}

impl Explanation {
    /// The port whose policy applies: the one that was asked, or its tenant.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// The listener that takes the name.
    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// The certificate for a client that can verify every type of key.
    pub fn certificate(&self) -> Option<&ChosenCertificate> {
        self.certificate.as_ref()
    }

    /// The same for a client that can verify only RSA.
    pub fn rsa_certificate(&self) -> Option<&ChosenCertificate> {
        self.rsa_certificate.as_ref()
    }

    /// What [`Session::check_host`](crate::Session::check_host) would say on such a connection.
    pub fn check_host(&self, host: impl AsRef<[u8]>) -> HostCheck {
        let pair = self.certificate().map(ChosenCertificate::key_pair);
        HostCheck::of(&self.port, &self.listener, self.sni.as_ref(), pair, host.as_ref())
    }
}

/// The certificate that a name gets, and why that one.
#[derive(Clone, Debug)]
pub struct ChosenCertificate {
    pair: KeyPair,
    how: CertificateMatch,
}

impl ChosenCertificate {
    /// The certificate.
    pub fn key_pair(&self) -> &KeyPair {
        &self.pair
    }

    /// How it came to be chosen.
    pub fn matched(&self) -> CertificateMatch {
        self.how
    }
}

/// A listener, and the certificates that it has loaded.
#[derive(Clone, Debug)]
pub struct ListenerCertificates {
    listener: Listener,
    table: Arc<CertificateTable>,
    pairs: OnceLock<Vec<KeyPair>>,
}

impl ListenerCertificates {
    /// The listener.
    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// Its own certificates, and then those that tenants have delegated to it.
    pub fn key_pairs(&self) -> &[KeyPair] {
        self.pairs.get_or_init(|| self.table.list())
    }

    /// The same for listeners that list the same certificates in the same way, for as long as you hold one of these.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.table).addr()
    }
}
