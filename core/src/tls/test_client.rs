//! The other end of a handshake in memory.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, ServerName};

use super::Error;

pub(crate) struct TestClient(ClientConnection);

impl TestClient {
    pub(crate) fn new(
        name: ServerName<'static>,
        ca: CertificateDer<'_>,
        own: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
    ) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        roots.add(ca).map_err(Error)?;
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        let builder =
            builder.with_safe_default_protocol_versions().map_err(Error)?.with_root_certificates(roots);
        let config = match own {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(Error)?,
            None => builder.with_no_client_auth(),
        };
        ClientConnection::new(Arc::new(config), name).map(Self).map_err(Error)
    }

    /// Takes the server's flight, and gives its own. If it objects, that is an alert.
    pub(crate) fn answer(&mut self, mut flight: &[u8]) -> Vec<u8> {
        while !flight.is_empty()
            && self.0.read_tls(&mut flight).is_ok()
            && self.0.process_new_packets().is_ok()
        {}
        let mut answer = Vec::new();
        while self.0.wants_write() && self.0.write_tls(&mut answer).is_ok() {}
        answer
    }
}
