//! What rustls asks during a handshake. It gives its callbacks no connection, so one object is all of them.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use handclasp_crypto::aside;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ProducesTickets, ResolvesServerCert, StoresServerSessions};
use rustls::sign::CertifiedKey;
use rustls::time_provider::TimeProvider;
use rustls::{DigitallySignedStruct, DistinguishedName, SignatureScheme};
use rustls_pki_types::{CertificateDer, UnixTime};

use super::verify::{ALGORITHMS, Proof};
use super::{CertificateAlert, Credential, Error};
use crate::base::algorithm::Version;

pub(crate) trait Callbacks: Debug + Send + Sync + 'static {
    /// Called for each hello, with the name as rustls read it. `None` ends the handshake.
    fn credential(&self, server_name: Option<&str>) -> Option<&Credential>;
    fn asks_for_certificate(&self) -> bool;
    fn requires_certificate(&self) -> bool;
    fn ca_names(&self) -> &CaNames;
    /// In a batch, this and the next may be suspended, and so must hold no lock while they judge.
    fn verify_chain(&self, chain: Vec<CertificateDer<'static>>) -> Result<(), CertificateAlert>;
    fn verify_possession(&self, leaf: &CertificateDer<'_>, proof: &Proof<'_>) -> Result<(), Error>;
    fn has_tickets(&self) -> bool;
    /// In seconds.
    fn ticket_lifetime(&self) -> u32;
    fn seal_ticket(&self, state: &[u8]) -> Option<Vec<u8>>;
    /// Giving `None` leads to a full handshake.
    fn open_ticket(&self, ticket: &[u8]) -> Option<Vec<u8>>;
    fn unix_seconds(&self) -> u64;
}

/// The encoded subjects that a certificate request names.
#[derive(Default)]
pub(crate) struct CaNames(Vec<DistinguishedName>);

#[cfg(test)]
impl CaNames {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl FromIterator<Vec<u8>> for CaNames {
    fn from_iter<I: IntoIterator<Item = Vec<u8>>>(names: I) -> Self {
        Self(names.into_iter().map(Into::into).collect())
    }
}

/// [`Callbacks`] in the form in which rustls holds them too.
#[derive(Debug)]
pub(crate) struct Shared<C>(pub(super) Arc<Adapter<C>>);

impl<C> Shared<C> {
    pub(crate) fn new(callbacks: C) -> Self {
        Self(Arc::new(Adapter(callbacks)))
    }
}

impl<C> Clone for Shared<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C> std::ops::Deref for Shared<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.0.0
    }
}

#[derive(Debug)]
pub(super) struct Adapter<C>(C);

impl<C: Callbacks> Adapter<C> {
    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        proof: &Proof<'_>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0
            .verify_possession(leaf, proof)
            .map(|()| HandshakeSignatureValid::assertion())
            .map_err(|error| error.0)
    }
}

impl<C: Callbacks> ResolvesServerCert for Adapter<C> {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.credential(hello.server_name()).map(|credential| credential.certified.clone())
    }
}

impl<C: Callbacks> ClientCertVerifier for Adapter<C> {
    fn offer_client_auth(&self) -> bool {
        self.0.asks_for_certificate()
    }

    fn client_auth_mandatory(&self) -> bool {
        self.0.requires_certificate()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.0.ca_names().0
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let chain = [leaf].into_iter().chain(intermediates).map(|each| each.clone().into_owned()).collect();
        self.0.verify_chain(chain)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify(leaf, &Proof { version: Version::Tls12, message, signature })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify(leaf, &Proof { version: Version::Tls13, message, signature })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}

impl<C: Callbacks> ProducesTickets for Adapter<C> {
    fn enabled(&self) -> bool {
        self.0.has_tickets()
    }

    fn lifetime(&self) -> u32 {
        self.0.ticket_lifetime()
    }

    fn encrypt(&self, state: &[u8]) -> Option<Vec<u8>> {
        self.0.seal_ticket(state)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        // It judges a chain under the handshake's lock.
        aside(|| self.0.open_ticket(ticket))
    }
}

/// A session cache would resume clients behind the ticketer's back, so there is none.
impl<C: Callbacks> StoresServerSessions for Adapter<C> {
    fn put(&self, _: Vec<u8>, _: Vec<u8>) -> bool {
        false
    }

    fn get(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn take(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn can_cache(&self) -> bool {
        false
    }
}

impl<C: Callbacks> TimeProvider for Adapter<C> {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_secs(self.0.unix_seconds())))
    }
}
