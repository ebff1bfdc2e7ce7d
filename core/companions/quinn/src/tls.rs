//! The engine's TLS, behind quinn's two traits for it.

use std::any::Any;
use std::sync::Arc;

use handclasp::{Moment, quic};
use parking_lot::Mutex;
use quinn::crypto::{
    self, ExportKeyingMaterialError, HeaderKey, KeyPair, Keys, PacketKey, UnsupportedVersion,
};
use quinn::{ConnectionId, Side};
use quinn_proto::transport_parameters::TransportParameters;
use quinn_proto::{TransportError, TransportErrorCode};
use tokio::sync::oneshot;

use crate::keys::{keys, packet_keys};

pub(crate) const VERSION: u32 = 1;

/// One connection's, shared by quinn and our task. quinn holds its own lock first, so never call it under this one.
pub(crate) type Tls = Arc<Mutex<Box<quic::Connection>>>;

/// The endpoint's has no session to start. Each client that is accepted gets one of its own, since quinn would not say whose a
/// session is.
#[derive(Default)]
pub(crate) struct Config(Mutex<Option<Session>>);

struct Session {
    tls: Tls,
    /// Dropped with all else that quinn holds of the connection.
    _held: oneshot::Sender<()>,
}

impl Config {
    pub(crate) fn of(tls: Tls, held: oneshot::Sender<()>) -> Self {
        Self(Mutex::new(Some(Session { tls, _held: held })))
    }
}

impl crypto::ServerConfig for Config {
    fn initial_keys(&self, version: u32, id: &ConnectionId) -> Result<Keys, UnsupportedVersion> {
        (version == VERSION).then(|| keys(quic::Keys::initial(id))).ok_or(UnsupportedVersion)
    }

    fn retry_tag(&self, _: u32, id: &ConnectionId, packet: &[u8]) -> [u8; 16] {
        quic::retry_tag(id, packet)
    }

    fn start_session(self: Arc<Self>, _: u32, parameters: &TransportParameters) -> Box<dyn crypto::Session> {
        let (session, mut encoded) = (self.0.lock().take().expect("it was made for this client"), Vec::new());
        parameters.write(&mut encoded);
        session.tls.lock().set_parameters(encoded);
        Box::new(session)
    }
}

impl crypto::Session for Session {
    fn initial_keys(&self, id: &ConnectionId, _: Side) -> Keys {
        keys(quic::Keys::initial(id))
    }

    fn handshake_data(&self) -> Option<Box<dyn Any>> {
        self.peer_identity()
    }

    fn peer_identity(&self) -> Option<Box<dyn Any>> {
        Some(Box::new(self.tls.lock().session()?.clone()))
    }

    fn early_crypto(&self) -> Option<(Box<dyn HeaderKey>, Box<dyn PacketKey>)> {
        None
    }

    fn early_data_accepted(&self) -> Option<bool> {
        None
    }

    fn is_handshaking(&self) -> bool {
        self.tls.lock().is_handshaking()
    }

    fn read_handshake(&mut self, bytes: &[u8]) -> Result<bool, TransportError> {
        let refusal = |alert| TransportError {
            code: TransportErrorCode::crypto(alert),
            frame: None,
            reason: String::new(),
        };
        self.tls.lock().receive(bytes, Moment::now()).map(|()| false).map_err(refusal)
    }

    fn transport_parameters(&self) -> Result<Option<TransportParameters>, TransportError> {
        Ok(self.tls.lock().client_parameters().map(crate::parameters::read).transpose()?)
    }

    fn write_handshake(&mut self, out: &mut Vec<u8>) -> Option<Keys> {
        self.tls.lock().send(out).map(keys)
    }

    fn next_1rtt_keys(&mut self) -> Option<KeyPair<Box<dyn PacketKey>>> {
        self.tls.lock().next_packet_keys().map(packet_keys)
    }

    /// Only a client is sent one.
    fn is_valid_retry(&self, _: &ConnectionId, _: &[u8], _: &[u8]) -> bool {
        false
    }

    fn export_keying_material(
        &self,
        out: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        let exported = self
            .tls
            .lock()
            .session()
            .and_then(|session| session.export_keying_material(label, context, out.len()).ok());
        out.copy_from_slice(&exported.ok_or(ExportKeyingMaterialError)?);
        Ok(())
    }
}
