//! What this replica answers when a CA validates a name, whichever replica has ordered.

use std::sync::{Arc, Weak};

use aws_lc_rs::digest::{SHA256, digest};
use handclasp::supply::{Challenge, Supplier};
use handclasp::{Hostname, KeyPair};
use parking_lot::Mutex;
use rcgen::{CertificateParams, CustomExtension, DistinguishedName};
use serde::{Deserialize, Serialize};

/// A pending challenge, as replicas tell each other of it. None of it is secret.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct Proof {
    pub(crate) name: String,
    /// RFC 8555 section 8.1.
    pub(crate) key_authorization: String,
    /// Else it is TLS-ALPN-01.
    pub(crate) is_http: bool,
}

#[derive(Clone)]
pub(crate) struct Answers {
    supplier: Supplier,
    over_http: Arc<Mutex<Vec<Weak<Proof>>>>,
}

/// It is given until this is dropped.
pub(crate) struct Answer {
    pub(crate) proof: Arc<Proof>,
    _over_tls: Option<Challenge>,
}

impl Answers {
    pub(crate) fn new(supplier: Supplier) -> Self {
        Self { supplier, over_http: Arc::default() }
    }

    pub(crate) fn give(&self, proof: Proof) -> Answer {
        let proof = Arc::new(proof);
        if proof.is_http {
            let mut pending = self.over_http.lock();
            pending.retain(|each| each.strong_count() > 0);
            pending.push(Arc::downgrade(&proof));
            return Answer { proof, _over_tls: None };
        }
        let made = certificate(&proof).inspect_err(|why| tracing::warn!("cannot answer a challenge: {why}"));
        Answer { _over_tls: made.ok().map(|(name, pair)| self.supplier.challenge(&name, pair)), proof }
    }

    /// RFC 8555 section 8.3.
    pub(crate) fn over_http(&self, host: &str, path: &str) -> Option<String> {
        let token = path.strip_prefix("/.well-known/acme-challenge/")?;
        let host: Hostname = host.parse::<::http::uri::Authority>().ok()?.host().parse().ok()?;
        let is_asked = |proof: &Arc<Proof>| {
            proof.name == host.as_str()
                && proof.key_authorization.rsplit_once('.').is_some_and(|(own, _)| own == token)
        };
        self.over_http
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .find(is_asked)
            .map(|proof| proof.key_authorization.clone())
    }
}

/// RFC 8737 section 3.
fn certificate(proof: &Proof) -> Result<(Hostname, KeyPair), Box<dyn std::error::Error>> {
    let (mut params, key) = (params(vec![proof.name.clone()])?, new_key()?);
    let hash = digest(&SHA256, proof.key_authorization.as_bytes());
    params.custom_extensions = vec![CustomExtension::new_acme_identifier(hash.as_ref())];
    Ok((proof.name.parse()?, KeyPair::from_bytes(params.self_signed(&key)?.der(), &key.serialize_der())?))
}

pub(crate) fn params(names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    Ok(params)
}

pub(crate) fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
