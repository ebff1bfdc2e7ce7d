//! Seals tickets with AES-256-GCM, since FIPS 140-3 does not approve GCM-SIV.
//!
//! GCM allows a key 2^32 random IVs, and nothing counts what a fleet seals. So each ticket has a key of its own, which
//! HKDF derives from a random salt. What the envelope calls the nonce is that salt and then the IV.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk, Salt};
use zeroize::Zeroizing;

pub(crate) struct TicketCipher(Prk);

impl TicketCipher {
    /// The cipher for a secret of the ticket-key file, and a name for it that no other build gives that secret.
    pub(crate) fn derive(secret: &[u8]) -> (Self, [u8; 32]) {
        let cipher = Self(Salt::new(HKDF_SHA256, b"handclasp fips ticket key v1").extract(secret));
        let name = *cipher.expand(&[b"id"]);
        (cipher, name)
    }

    /// Encrypts `data` in place, and gives the nonce and the tag.
    pub(crate) fn seal(
        &self,
        context: &[u8],
        data: &mut [u8],
    ) -> Option<([u8; NONCE_LENGTH], [u8; TAG_LENGTH])> {
        let mut nonce = [0; NONCE_LENGTH];
        let (salt, iv) = nonce.split_at_mut(SALT_LENGTH);
        handclasp_crypto::fill_public(salt);
        // The approved service is the one in which the module makes the IV.
        let (made, tag) = self.key(salt)?.seal_in_place_separate_tag(Aad::from(context), data).ok()?;
        iv.copy_from_slice(made.as_ref());
        Some((nonce, tag.as_ref().try_into().ok()?))
    }

    /// Decrypts `data`, which ends in the tag, in place.
    pub(crate) fn open<'a>(
        &self,
        nonce: [u8; NONCE_LENGTH],
        context: &[u8],
        data: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let (salt, iv) = nonce.split_at(SALT_LENGTH);
        let iv = Nonce::try_assume_unique_for_key(iv).ok()?;
        Some(self.key(salt)?.open_in_place(iv, Aad::from(context), data).ok()?)
    }

    fn key(&self, salt: &[u8]) -> Option<RandomizedNonceKey> {
        RandomizedNonceKey::new(&AES_256_GCM, &*self.expand(&[b"seal", salt])).ok()
    }

    fn expand(&self, info: &[&[u8]]) -> Zeroizing<[u8; 32]> {
        let mut output = Zeroizing::new([0; 32]);
        let filled = self.0.expand(info, HKDF_SHA256).and_then(|okm| okm.fill(&mut *output));
        filled.expect("HKDF can give 32 bytes");
        output
    }
}

const SALT_LENGTH: usize = 16;
pub(crate) const NONCE_LENGTH: usize = SALT_LENGTH + NONCE_LEN;
pub(crate) const TAG_LENGTH: usize = 16;
