//! TLS signature schemes as PKCS#11 mechanisms.

use aws_lc_rs::digest::{Algorithm, SHA256, SHA384, SHA512, digest};
use cryptoki::error::{Error, Result};
use cryptoki::mechanism::eddsa::{EddsaParams, EddsaSignatureScheme};
use cryptoki::mechanism::rsa::{PkcsMgfType, PkcsPssParams};
use cryptoki::mechanism::{Mechanism, MechanismType};
use cryptoki::object::ObjectHandle;
use cryptoki::session::Session;
use der::Encode;
use der::asn1::UintRef;
use handclasp::SignatureScheme as Scheme;

pub(crate) fn sign(session: &Session, key: ObjectHandle, scheme: Scheme, message: &[u8]) -> Result<Vec<u8>> {
    // Many tokens have ECDSA only over a hash that they are given.
    let ecdsa = |hash: &'static Algorithm| {
        let signature = session.sign(&Mechanism::Ecdsa, key, digest(hash, message).as_ref())?;
        to_der(&signature).map_err(|_| Error::InvalidValue)
    };
    let pss = |hash_alg, mgf, salt: u8| PkcsPssParams {
        hash_alg,
        mgf,
        s_len: std::ffi::c_ulong::from(salt).into(),
    };
    let mechanism = match scheme {
        Scheme::EcdsaP256Sha256 => return ecdsa(&SHA256),
        Scheme::EcdsaP384Sha384 => return ecdsa(&SHA384),
        Scheme::EcdsaP521Sha512 => return ecdsa(&SHA512),
        Scheme::Ed25519 => Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure)),
        Scheme::RsaPssSha256 => {
            Mechanism::Sha256RsaPkcsPss(pss(MechanismType::SHA256, PkcsMgfType::MGF1_SHA256, 32))
        }
        Scheme::RsaPssSha384 => {
            Mechanism::Sha384RsaPkcsPss(pss(MechanismType::SHA384, PkcsMgfType::MGF1_SHA384, 48))
        }
        Scheme::RsaPssSha512 => {
            Mechanism::Sha512RsaPkcsPss(pss(MechanismType::SHA512, PkcsMgfType::MGF1_SHA512, 64))
        }
        Scheme::RsaPkcs1Sha256 => Mechanism::Sha256RsaPkcs,
        Scheme::RsaPkcs1Sha384 => Mechanism::Sha384RsaPkcs,
        Scheme::RsaPkcs1Sha512 => Mechanism::Sha512RsaPkcs,
        _ => return Err(Error::NotSupported),
    };
    session.sign(&mechanism, key, message)
}

/// A token gives r and s side by side, at one length.
fn to_der(signature: &[u8]) -> der::Result<Vec<u8>> {
    let (r, s) = signature.split_at(signature.len() / 2);
    [UintRef::new(r)?, UintRef::new(s)?].to_der()
}

#[test]
fn r_and_s_lose_their_padding_and_stay_positive() {
    assert_eq!(to_der(&[0, 1, 0x80, 2]).unwrap(), [0x30, 8, 2, 1, 1, 2, 3, 0, 0x80, 2]);
}
