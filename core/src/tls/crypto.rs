//! The primitives that we use outside a handshake: hashing, randomness and the sealing of tickets.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::digest::{self, SHA256};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};

pub(crate) fn sha256(data: &[u8]) -> [u8; 32] {
    digest::digest(&SHA256, data).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sha2 {
    Sha256,
    Sha384,
    Sha512,
}

impl Sha2 {
    pub(crate) fn of(self, data: &[u8]) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => &SHA256,
            Self::Sha384 => &digest::SHA384,
            Self::Sha512 => &digest::SHA512,
        };
        digest::digest(algorithm, data).as_ref().to_vec()
    }
}

/// OCSP names an issuer by it.
pub(crate) fn sha1(data: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, data).as_ref().to_vec()
}

pub(crate) struct Sha256(digest::Context);

impl Sha256 {
    pub(crate) fn new() -> Self {
        Self(digest::Context::new(&SHA256))
    }

    pub(crate) fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    pub(crate) fn finish(self) -> [u8; 32] {
        self.0.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
    }
}

pub(crate) fn fill_random(bytes: &mut [u8]) {
    aws_lc_rs::rand::fill(bytes).expect("aws-lc aborts rather than fail to give random bytes");
}

/// AES-256-GCM-SIV. aws-lc wipes the key schedule when it is dropped.
pub(crate) struct TicketCipher(LessSafeKey);

impl TicketCipher {
    /// The cipher for a secret of the ticket-key file, and a name for it that gives nothing away.
    pub(crate) fn derive(secret: &[u8]) -> (Self, [u8; 32]) {
        let master = Salt::new(HKDF_SHA256, b"handclasp ticket key v1").extract(secret);
        let mut name = [0; 32];
        master
            .expand(&[b"id"], HKDF_SHA256)
            .and_then(|okm| okm.fill(&mut name))
            .expect("HKDF can give 32 bytes");
        let key =
            UnboundKey::from(master.expand(&[b"seal"], &AES_256_GCM_SIV).expect("HKDF can give 32 bytes"));
        (Self(LessSafeKey::new(key)), name)
    }

    /// Encrypts `data` in place, and gives the tag.
    pub(crate) fn seal(
        &self,
        nonce: [u8; NONCE_LENGTH],
        context: &[u8],
        data: &mut [u8],
    ) -> Option<[u8; TAG_LENGTH]> {
        let tag =
            self.0.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), data);
        tag.ok()?.as_ref().try_into().ok()
    }

    /// Decrypts `data`, which ends in the tag, in place.
    pub(crate) fn open<'a>(
        &self,
        nonce: [u8; NONCE_LENGTH],
        context: &[u8],
        data: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        Some(self.0.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::from(context), data).ok()?)
    }
}

pub(crate) const NONCE_LENGTH: usize = NONCE_LEN;
pub(crate) const TAG_LENGTH: usize = 16;
