//! The keys that protect QUIC's packets (RFC 9001 section 5). They are rustls's, in types of ours.

use std::fmt;

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::{Side, quic};

/// The keys of one packet number space.
#[derive(Debug)]
#[expect(clippy::exhaustive_structs, reason = "a transport takes them apart")]
pub struct Keys {
    /// Protects the headers that we send.
    pub send_header: HeaderKey,
    /// Unprotects those that we receive.
    pub receive_header: HeaderKey,
    /// For the payloads.
    pub packet: PacketKeys,
}

/// The keys for payloads, which a key update replaces.
#[derive(Debug)]
#[expect(clippy::exhaustive_structs, reason = "a transport takes them apart")]
pub struct PacketKeys {
    /// Seals what we send.
    pub send: PacketKey,
    /// Opens what we receive.
    pub receive: PacketKey,
}

/// One direction's key for header protection.
pub struct HeaderKey(Box<dyn quic::HeaderProtectionKey>);

/// One direction's key for payloads.
pub struct PacketKey(Box<dyn quic::PacketKey>);

impl Keys {
    /// The server's keys for Initial packets, from the connection ID that the client first sent them to.
    pub fn initial(connection_id: &[u8]) -> Self {
        let suite = TLS13_AES_128_GCM_SHA256.tls13().and_then(|suite| suite.quic_suite());
        Self::new(suite.expect("QUIC is defined over it").keys(
            connection_id,
            Side::Server,
            quic::Version::V1,
        ))
    }

    pub(super) fn new(quic::Keys { local, remote }: quic::Keys) -> Self {
        Self {
            send_header: HeaderKey(local.header),
            receive_header: HeaderKey(remote.header),
            packet: PacketKeys { send: PacketKey(local.packet), receive: PacketKey(remote.packet) },
        }
    }
}

impl PacketKeys {
    pub(super) fn new(keys: quic::PacketKeySet) -> Self {
        Self { send: PacketKey(keys.local), receive: PacketKey(keys.remote) }
    }
}

impl HeaderKey {
    /// Protects the header of a whole `packet`, whose number starts at `number_at`. None if it is too short to be sampled.
    #[must_use]
    pub fn protect(&self, packet: &mut [u8], number_at: usize) -> Option<()> {
        let (first, number, sample) = self.parts(packet, number_at)?;
        self.0.encrypt_in_place(sample, first, number).ok()
    }

    /// Undoes that.
    #[must_use]
    pub fn unprotect(&self, packet: &mut [u8], number_at: usize) -> Option<()> {
        let (first, number, sample) = self.parts(packet, number_at)?;
        self.0.decrypt_in_place(sample, first, number).ok()
    }

    /// How many bytes it samples, from four after the start of the packet number.
    pub fn sample_length(&self) -> usize {
        self.0.sample_len()
    }

    fn parts<'a>(
        &self,
        packet: &'a mut [u8],
        number_at: usize,
    ) -> Option<(&'a mut u8, &'a mut [u8], &'a [u8])> {
        let (header, rest) = packet.split_at_mut_checked(number_at)?;
        let (number, payload) = rest.split_at_mut_checked(LONGEST_NUMBER)?;
        Some((header.first_mut()?, number, payload.get(..self.sample_length())?))
    }
}

impl PacketKey {
    /// Encrypts `payload` in place, whose last [`PacketKey::tag_length`] bytes are room for the tag. None if it has no such room.
    #[must_use]
    pub fn seal(&self, number: u64, header: &[u8], payload: &mut [u8]) -> Option<()> {
        let (data, room) = payload.split_at_mut(payload.len().checked_sub(self.tag_length())?);
        room.copy_from_slice(self.0.encrypt_in_place(number, header, data).ok()?.as_ref());
        Some(())
    }

    /// Decrypts `payload` in place, and gives the length of its data. None if it is not authentic.
    pub fn open(&self, number: u64, header: &[u8], payload: &mut [u8]) -> Option<usize> {
        self.0.decrypt_in_place(number, header, payload).ok().map(<[u8]>::len)
    }

    /// How many bytes sealing adds.
    pub fn tag_length(&self) -> usize {
        self.0.tag_len()
    }

    /// How many packets it may seal (RFC 9001 section 6.6).
    pub fn confidentiality_limit(&self) -> u64 {
        self.0.confidentiality_limit()
    }

    /// How many forgeries a connection may try to open.
    pub fn integrity_limit(&self) -> u64 {
        self.0.integrity_limit()
    }
}

/// The tag that ends a Retry `packet`, sent to a client that first used `connection_id` (RFC 9001 section 5.8).
///
/// # Panics
///
/// If that ID has over 255 bytes, which no header has room for.
pub fn retry_tag(connection_id: &[u8], packet: &[u8]) -> [u8; 16] {
    // Both are public. The tag guards only against damage, and against those who did not see the client's packet.
    const KEY: u128 = 0xbe0c_690b_9f66_575a_1d76_6b54_e368_c84e;
    const NONCE: [u8; 12] = *b"\x46\x15\x99\xd3\x5d\x63\x2b\xf2\x23\x98\x25\xbb";
    let length = u8::try_from(connection_id.len()).expect("it came in a header");
    let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &KEY.to_be_bytes()).expect("it has 16 bytes"));
    let covered = Aad::from([&[length], connection_id, packet].concat());
    let tag = key.seal_in_place_separate_tag(Nonce::assume_unique_for_key(NONCE), covered, &mut []);
    tag.ok().and_then(|tag| tag.as_ref().try_into().ok()).expect("AES-GCM gives a tag of 16 bytes")
}

impl fmt::Debug for HeaderKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HeaderKey")
    }
}

impl fmt::Debug for PacketKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PacketKey")
    }
}

const LONGEST_NUMBER: usize = 4;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_retry_tag_is_that_of_rfc_9001_appendix_a_4() {
        let packet = b"\xff\x00\x00\x00\x01\x00\x08\xf0\x67\xa5\x50\x2a\x42\x62\xb5token";
        let tag = retry_tag(&0x8394_c8f0_3e51_5708_u64.to_be_bytes(), packet);
        assert_eq!(u128::from_be_bytes(tag), 0x04a2_65ba_2eff_4d82_9058_fb3f_0f24_96ba);
    }

    #[test]
    fn a_packet_that_is_too_short_is_refused() {
        let keys = Keys::initial(b"connection");
        for length in 0..25 {
            assert_eq!(keys.receive_header.unprotect(&mut vec![0; length], 5), None);
            assert_eq!(keys.packet.receive.open(0, b"", &mut vec![0; length]), None);
        }
        assert_eq!(keys.receive_header.unprotect(&mut [0; 25], 5), Some(()));
        assert_eq!(keys.packet.send.seal(0, b"", &mut [0; 15]), None);
    }
}
