//! The engine's packet keys, as quinn's.

use bytes::BytesMut;
use handclasp::quic;
use quinn::crypto::{CryptoError, HeaderKey, KeyPair, Keys, PacketKey};

struct Key<K>(K);

pub(crate) fn keys(keys: quic::Keys) -> Keys {
    let header = KeyPair::<Box<dyn HeaderKey>> {
        local: Box::new(Key(keys.send_header)),
        remote: Box::new(Key(keys.receive_header)),
    };
    Keys { header, packet: packet_keys(keys.packet) }
}

pub(crate) fn packet_keys(keys: quic::PacketKeys) -> KeyPair<Box<dyn PacketKey>> {
    KeyPair { local: Box::new(Key(keys.send)), remote: Box::new(Key(keys.receive)) }
}

impl HeaderKey for Key<quic::HeaderKey> {
    fn decrypt(&self, number_at: usize, packet: &mut [u8]) {
        // quinn has checked its length, and a packet that stayed protected would not open.
        let _ = self.0.unprotect(packet, number_at);
    }

    fn encrypt(&self, number_at: usize, packet: &mut [u8]) {
        self.0.protect(packet, number_at).expect("quinn pads a packet for its sample");
    }

    fn sample_size(&self) -> usize {
        self.0.sample_length()
    }
}

impl PacketKey for Key<quic::PacketKey> {
    fn encrypt(&self, number: u64, packet: &mut [u8], header_length: usize) {
        let (header, payload) = packet.split_at_mut(header_length);
        self.0.seal(number, header, payload).expect("quinn leaves room for the tag");
    }

    fn decrypt(&self, number: u64, header: &[u8], payload: &mut BytesMut) -> Result<(), CryptoError> {
        let length = self.0.open(number, header, payload).ok_or(CryptoError)?;
        payload.truncate(crate::padding::needed(header, &payload[..length]));
        Ok(())
    }

    fn tag_len(&self) -> usize {
        self.0.tag_length()
    }

    fn confidentiality_limit(&self) -> u64 {
        self.0.confidentiality_limit()
    }

    fn integrity_limit(&self) -> u64 {
        self.0.integrity_limit()
    }
}
