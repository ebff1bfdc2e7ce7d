//! A tenant's keys, and a client of it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use handclasp::Port;
use handclasp::config::{
    BackendConfig, CertificateConfig, ClientValidation, ListenerConfig, PortConfig, Source,
};
use handclasp::testing::{Issued, Pki};
use handclasp_bench::in_memory;
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

pub(crate) const FRONT: &str = "edge";

pub(crate) struct Customer {
    pub(crate) number: u32,
    pub(crate) name: String,
    pki: Pki,
    server: Issued,
    crl: String,
    /// One that never resumes, and one that does.
    clients: [Arc<ClientConfig>; 2],
}

impl Customer {
    pub(crate) fn new(number: u32) -> Result<Self> {
        let (pki, name) = (Pki::new(), format!("tenant-{number:06}.example.test"));
        let (member, mut roots) = (pki.issue("member", &[]), RootCertStore::empty());
        roots.add(CertificateDer::from_pem_slice(pki.ca_pem().as_bytes())?)?;
        let chain = vec![CertificateDer::from_pem_slice(member.cert_pem().as_bytes())?];
        let key = PrivateKeyDer::from_pem_slice(member.key_pem().as_bytes())?;
        let client = in_memory::client(roots)?.with_client_auth_cert(chain, key)?;
        let clients = [Resumption::disabled(), Resumption::in_memory_sessions(16)].map(|resumption| {
            let mut client = client.clone();
            client.resumption = resumption;
            Arc::new(client)
        });
        Ok(Self { number, server: pki.issue(&name, &[&name]), crl: pki.crl_pem(), name, pki, clients })
    }

    pub(crate) fn port(&self) -> PortConfig {
        self.port_with(Source::bytes("CRL", &*self.crl))
    }

    pub(crate) fn port_revoking(&self) -> PortConfig {
        self.pki.revoke(&self.pki.issue("leaver", &[]));
        self.port_with(Source::bytes("CRL", self.pki.crl_pem()))
    }

    /// For one with a new CA, whose CRL does not follow the last.
    pub(crate) fn port_with_new_crl_label(&self) -> PortConfig {
        self.port_with(Source::bytes("next CRL", &*self.crl))
    }

    /// The CPU of the server's side of a handshake.
    pub(crate) fn visit(&self, front: &Port, resumes: bool) -> Result<Duration> {
        let meet = || in_memory::handshake(front, &self.clients[usize::from(resumes)], &self.name);
        let (mut connection, mut used) = meet()?;
        // The first gets the ticket.
        if resumes && !connection.session().resumed() {
            (connection, used) = meet()?;
        }
        let session = connection.session();
        ensure!(session.resumed() == resumes && session.client().verified().is_some(), "{session:?}");
        Ok(used)
    }

    fn port_with(&self, crl: Source) -> PortConfig {
        let (chain, key) =
            (Source::bytes("chain", self.server.cert_pem()), Source::bytes("key", self.server.key_pem()));
        let backend = BackendConfig::new(format!("{}:8080", self.name).parse().expect("it is a name"));
        let listener =
            ListenerConfig::new().hostname(self.name.parse().expect("it is a name")).backend(backend);
        PortConfig::named(&self.name)
            .via(FRONT)
            .client_validation(ClientValidation::require(self.pki.ca()).crl(crl))
            .listener(listener.certificate(CertificateConfig::pair(chain, key)))
    }
}
