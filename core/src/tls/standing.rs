//! What rustls says of a handshake, over records or over QUIC.

use rustls::CommonState;
use rustls_pki_types::CertificateDer;

pub(crate) trait Tls {
    fn standing(&self) -> Standing<'_>;
}

#[derive(Clone, Copy)]
pub(crate) struct Standing<'a>(pub(super) &'a CommonState);

impl<'a> Standing<'a> {
    pub(crate) fn is_handshaking(self) -> bool {
        self.0.is_handshaking()
    }

    /// Known once the hello has been answered.
    pub(crate) fn kind(self) -> Option<HandshakeKind> {
        self.0.handshake_kind().map(|kind| match kind {
            rustls::HandshakeKind::Full => HandshakeKind::Full,
            rustls::HandshakeKind::FullWithHelloRetryRequest => HandshakeKind::Retried,
            rustls::HandshakeKind::Resumed => HandshakeKind::Resumed,
        })
    }

    /// The code point of the cipher suite.
    pub(crate) fn suite(self) -> Option<u16> {
        self.0.negotiated_cipher_suite().map(|suite| suite.suite().into())
    }

    pub(crate) fn exchanged_keys(self) -> bool {
        self.0.negotiated_key_exchange_group().is_some()
    }

    /// The chain that the client has proved to be its own, now or in the session that it resumed.
    pub(crate) fn peer_chain(self) -> &'a [CertificateDer<'static>] {
        self.0.peer_certificates().unwrap_or_default()
    }

    pub(crate) fn alpn(self) -> Option<&'a [u8]> {
        self.0.alpn_protocol()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HandshakeKind {
    Full,
    /// Full, or not known yet, after a HelloRetryRequest.
    Retried,
    Resumed,
}
