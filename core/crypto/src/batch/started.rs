//! TLS 1.2's key exchange. aws-lc makes the key for our flight, and the secret may wait for the batch of the client's.

use aws_lc_rs::agreement::{self, ECDH_P256, ECDH_P384, PrivateKey, PublicKey, UnparsedPublicKey, X25519};
use aws_lc_rs::encoding::{AsBigEndian, Curve25519SeedBin, EcPrivateKeyBin};
use rustls::crypto::{ActiveKeyExchange, SharedSecret};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{Error, NamedGroup};

use super::groups::{INVALID, in_lanes};
use super::step::{Operation, aside};
use crate::arithmetic::p256::Agreement;
use crate::arithmetic::x25519::Exchange;

pub(super) struct Started {
    group: NamedGroup,
    private: PrivateKey,
    public: PublicKey,
}

impl Started {
    pub(super) fn new(group: NamedGroup) -> Result<Self, Error> {
        let algorithm = match group {
            NamedGroup::X25519 => &X25519,
            NamedGroup::secp256r1 => &ECDH_P256,
            NamedGroup::secp384r1 => &ECDH_P384,
            _ => return Err(Error::General(format!("TLS 1.2 has no {group:?}"))),
        };
        let private = PrivateKey::generate(algorithm).map_err(|_| Error::FailedToGetRandomBytes)?;
        let public = private.compute_public_key().map_err(|_| Error::FailedToGetRandomBytes)?;
        Ok(Self { group, private, public })
    }

    fn job(&self, share: &[u8]) -> Option<Operation> {
        match self.group {
            NamedGroup::X25519 => {
                let mut job = Box::new(Exchange::new([0; 32], share.try_into().ok()?));
                let key: Curve25519SeedBin<'_> = self.private.as_be_bytes().ok()?;
                (job.private, job.keeps_key) = (key.as_ref().try_into().ok()?, true);
                Some(Operation::Exchange(job))
            }
            NamedGroup::secp256r1 => {
                let mut job = Box::new(Agreement::new([[0; 32]; 2], share)?);
                let key: EcPrivateKeyBin<'_> = self.private.as_be_bytes().ok()?;
                (job.private[1], job.keeps_key) = (key.as_ref().try_into().ok()?, true);
                Some(Operation::Agree(job))
            }
            _ => None,
        }
    }
}

impl ActiveKeyExchange for Started {
    fn complete(self: Box<Self>, share: &[u8]) -> Result<SharedSecret, Error> {
        // aws-lc would also read forms that TLS does not allow.
        let is_well_formed =
            if self.group == NamedGroup::X25519 { share.len() == 32 } else { share.starts_with(&[4]) };
        if !is_well_formed {
            return Err(INVALID);
        }
        if let Some(result) = in_lanes(|| self.job(share)) {
            return Ok(result?.secret);
        }
        let peer = UnparsedPublicKey::new(self.private.algorithm(), share);
        aside(|| agreement::agree(&self.private, peer, INVALID, |secret| Ok(secret.into())))
    }

    fn pub_key(&self) -> &[u8] {
        self.public.as_ref()
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn group(&self) -> NamedGroup {
        self.group
    }
}
