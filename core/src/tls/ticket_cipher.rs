//! Seals tickets with AES-256-GCM-SIV, which stays safe with random nonces however many a fleet seals under one key.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};

/// aws-lc wipes the key schedule when it is dropped.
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

    /// Encrypts `data` in place, and gives the nonce and the tag.
    pub(crate) fn seal(
        &self,
        context: &[u8],
        data: &mut [u8],
    ) -> Option<([u8; NONCE_LENGTH], [u8; TAG_LENGTH])> {
        let mut nonce = [0; NONCE_LENGTH];
        handclasp_crypto::fill_public(&mut nonce);
        let tag =
            self.0.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), data);
        Some((nonce, tag.ok()?.as_ref().try_into().ok()?))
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
