//! TLS signature schemes as PKCS#11 mechanisms.

use aws_lc_rs::digest::{SHA256, SHA384, SHA512, digest};
use cryptoki::error::Error;
use cryptoki::mechanism::eddsa::{EddsaParams, EddsaSignatureScheme};
use cryptoki::mechanism::rsa::{PkcsMgfType, PkcsPssParams};
use cryptoki::mechanism::{Mechanism, MechanismType};
use der::Encode;
use der::asn1::UintRef;
use handclasp::{Diagnostic, SignatureScheme as Scheme};

use crate::faults::{CANNOT_SIGN, failed};

/// `sign` has the token sign some data by one mechanism.
pub(crate) fn sign(
    scheme: Scheme,
    message: &[u8],
    sign: impl Fn(&Mechanism<'_>, &[u8]) -> Result<Vec<u8>, Diagnostic>,
) -> Result<Vec<u8>, Diagnostic> {
    // The last is the number that ends the hash's identifier.
    let (algorithm, hash_alg, mgf, arc) = match scheme {
        Scheme::Ed25519 => {
            return sign(&Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure)), message);
        }
        Scheme::EcdsaP256Sha256 | Scheme::RsaPssSha256 | Scheme::RsaPkcs1Sha256 => {
            (&SHA256, MechanismType::SHA256, PkcsMgfType::MGF1_SHA256, 1)
        }
        Scheme::EcdsaP384Sha384 | Scheme::RsaPssSha384 | Scheme::RsaPkcs1Sha384 => {
            (&SHA384, MechanismType::SHA384, PkcsMgfType::MGF1_SHA384, 2)
        }
        Scheme::EcdsaP521Sha512 | Scheme::RsaPssSha512 | Scheme::RsaPkcs1Sha512 => {
            (&SHA512, MechanismType::SHA512, PkcsMgfType::MGF1_SHA512, 3)
        }
        _ => return Err(failed(Error::NotSupported)),
    };
    let hash = digest(algorithm, message);
    let (hash, length) = (hash.as_ref(), algorithm.output_len() as u8);
    let pss = PkcsPssParams { hash_alg, mgf, s_len: std::ffi::c_ulong::from(length).into() };
    // RFC 8017 section 9.2, note 1.
    let info = [
        &[0x30, 17 + length, 0x30, 13, 6, 9, 0x60, 0x86, 0x48, 1, 0x65, 3, 4, 2, arc, 5, 0, 4, length],
        hash,
    ]
    .concat();

    // A token, or a key's own list, may have only the mechanism that hashes, or only the one that does not.
    let either = |first: (Mechanism<'_>, &[u8]), second: (Mechanism<'_>, &[u8])| match sign(&first.0, first.1)
    {
        Err(fault) if fault.code() == CANNOT_SIGN => sign(&second.0, second.1),
        outcome => outcome,
    };
    let ecdsa = |hashing| {
        let signature = either((Mechanism::Ecdsa, hash), (hashing, message))?;
        to_der(&signature).map_err(|_| failed(Error::InvalidValue))
    };
    let rsa_pss = |hashing| either((hashing, message), (Mechanism::RsaPkcsPss(pss), hash));
    let rsa_pkcs1 = |hashing| either((hashing, message), (Mechanism::RsaPkcs, &info));
    match scheme {
        Scheme::EcdsaP256Sha256 => ecdsa(Mechanism::EcdsaSha256),
        Scheme::EcdsaP384Sha384 => ecdsa(Mechanism::EcdsaSha384),
        Scheme::EcdsaP521Sha512 => ecdsa(Mechanism::EcdsaSha512),
        Scheme::RsaPssSha256 => rsa_pss(Mechanism::Sha256RsaPkcsPss(pss)),
        Scheme::RsaPssSha384 => rsa_pss(Mechanism::Sha384RsaPkcsPss(pss)),
        Scheme::RsaPssSha512 => rsa_pss(Mechanism::Sha512RsaPkcsPss(pss)),
        Scheme::RsaPkcs1Sha256 => rsa_pkcs1(Mechanism::Sha256RsaPkcs),
        Scheme::RsaPkcs1Sha384 => rsa_pkcs1(Mechanism::Sha384RsaPkcs),
        Scheme::RsaPkcs1Sha512 => rsa_pkcs1(Mechanism::Sha512RsaPkcs),
        _ => Err(failed(Error::NotSupported)),
    }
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
