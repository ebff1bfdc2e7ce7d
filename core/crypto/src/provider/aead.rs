//! TLS 1.3's ciphers for rustls, without the expanded keys that would be a quarter of an idle connection.

use aws_lc_rs::aead::{self, Aad, LessSafeKey, UnboundKey};
use rustls::crypto::cipher::{
    AeadKey, InboundOpaqueMessage, InboundPlainMessage, Iv, MessageDecrypter, MessageEncrypter, Nonce,
    OutboundOpaqueMessage, OutboundPlainMessage, PrefixedPayload, Tls13AeadAlgorithm,
    UnsupportedOperationError, make_tls13_aad,
};
use rustls::{ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion};

#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    Aes128Gcm,
    Aes256Gcm,
    ChaCha20Poly1305,
}

impl Algorithm {
    fn in_aws_lc(self) -> &'static aead::Algorithm {
        match self {
            Self::Aes128Gcm => &aead::AES_128_GCM,
            Self::Aes256Gcm => &aead::AES_256_GCM,
            Self::ChaCha20Poly1305 => &aead::CHACHA20_POLY1305,
        }
    }
}

impl Tls13AeadAlgorithm for Algorithm {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        Box::new(Direction::new(*self, key, iv))
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        Box::new(Direction::new(*self, key, iv))
    }

    fn key_len(&self) -> usize {
        self.in_aws_lc().key_len()
    }

    fn extract_keys(&self, _: AeadKey, _: Iv) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        Err(UnsupportedOperationError)
    }
}

struct Direction {
    algorithm: Algorithm,
    key: AeadKey,
    iv: Iv,
    /// Kept only behind a long record, since more are then likely.
    expanded: Option<Box<LessSafeKey>>,
    /// The lowest sequence number that may still be sealed.
    unused: u64,
}

impl Direction {
    fn new(algorithm: Algorithm, key: AeadKey, iv: Iv) -> Self {
        Self { algorithm, key, iv, expanded: None, unused: 0 }
    }

    /// Runs `operation` for the record of that `number`, which is `length` bytes with its tag.
    fn with_key<T>(
        &mut self,
        number: u64,
        length: usize,
        operation: impl FnOnce(&LessSafeKey, aead::Nonce, Aad<[u8; 5]>) -> Option<T>,
    ) -> Option<T> {
        let key = match self.expanded.take() {
            Some(key) => key,
            None => Box::new(LessSafeKey::new(
                UnboundKey::new(self.algorithm.in_aws_lc(), self.key.as_ref()).ok()?,
            )),
        };
        let nonce = aead::Nonce::assume_unique_for_key(Nonce::new(&self.iv, number).0);
        let output = operation(&key, nonce, Aad::from(make_tls13_aad(length)));
        self.expanded = (length >= LONG_RECORD).then_some(key);
        output
    }
}

impl MessageEncrypter for Direction {
    fn encrypt(
        &mut self,
        plain: OutboundPlainMessage<'_>,
        number: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        // aws-lc's own keys for TLS refuse a second use of a nonce too, but cannot start in mid-stream.
        self.unused = number.checked_add(1).filter(|_| number >= self.unused).ok_or(Error::EncryptError)?;
        let length = self.encrypted_payload_len(plain.payload.len());
        let mut record = PrefixedPayload::with_capacity(length);
        record.extend_from_chunks(&plain.payload);
        record.extend_from_slice(&[plain.typ.into()]);
        self.with_key(number, length, |key, nonce, header| {
            key.seal_in_place_append_tag(nonce, header, &mut record).ok()
        })
        .ok_or(Error::EncryptError)?;
        Ok(OutboundOpaqueMessage::new(ContentType::ApplicationData, ProtocolVersion::TLSv1_2, record))
    }

    fn encrypted_payload_len(&self, plain: usize) -> usize {
        plain + size_of::<u8>() + self.algorithm.in_aws_lc().tag_len()
    }
}

impl MessageDecrypter for Direction {
    fn decrypt<'a>(
        &mut self,
        mut record: InboundOpaqueMessage<'a>,
        number: u64,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        let opened = self.with_key(number, record.payload.len(), |key, nonce, header| {
            Some(key.open_in_place(nonce, header, &mut record.payload).ok()?.len())
        });
        record.payload.truncate(opened.ok_or(Error::DecryptError)?);
        record.into_tls13_unpadded_message()
    }
}

/// Expanding a key costs about as much as a kilobyte of data.
const LONG_RECORD: usize = 4096;

#[cfg(test)]
mod tests {
    use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_256_GCM_SHA384;

    use super::*;

    fn keys() -> (AeadKey, Iv) {
        ([7; 32].into(), [9; 12].into())
    }

    fn data(payload: &[u8]) -> OutboundPlainMessage<'_> {
        let (typ, version) = (ContentType::ApplicationData, ProtocolVersion::TLSv1_2);
        OutboundPlainMessage { typ, version, payload: payload.into() }
    }

    #[test]
    fn it_seals_as_the_stock_suite_does_and_opens_nothing_altered() {
        let stock = TLS13_AES_256_GCM_SHA384.tls13().unwrap().aead_alg;
        let [mut ours, mut stock] =
            [&Algorithm::Aes256Gcm, stock].map(|each| each.encrypter(keys().0, keys().1));
        let mut opener = Algorithm::Aes256Gcm.decrypter(keys().0, keys().1);
        let mut open = |record: &[u8], number| {
            let (mut payload, plain) = (record.to_vec(), data(&[]));
            let record = InboundOpaqueMessage::new(plain.typ, plain.version, &mut payload);
            opener.decrypt(record, number).map(|plain| plain.payload.to_vec())
        };
        for (number, length) in (0..).zip([0, 1, 16_384, 16_384, 5, 4078, 4079, 100]) {
            let plain = vec![number as u8; length];
            let sealed = ours.encrypt(data(&plain), number).unwrap().encode();
            assert_eq!(sealed, stock.encrypt(data(&plain), number).unwrap().encode());
            let mut record = sealed[5..].to_vec();
            assert_eq!(open(&record, number), Ok(plain));
            assert_eq!(open(&record, number + 1), Err(Error::DecryptError));
            assert_eq!(open(&record[..15], number), Err(Error::DecryptError));
            record[length / 2] ^= 1;
            assert_eq!(open(&record, number), Err(Error::DecryptError));
        }
    }

    #[test]
    fn a_nonce_is_never_used_twice() {
        let mut sealer = Algorithm::Aes256Gcm.encrypter(keys().0, keys().1);
        let sealed = [0, 0, 1, 5, 4, 5, 6, u64::MAX].map(|number| sealer.encrypt(data(b"a"), number).is_ok());
        assert_eq!(sealed, [true, false, true, true, false, false, true, false]);
    }
}
