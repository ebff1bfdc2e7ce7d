//! Throwaway certificates for the tests of the reader and of the file cache.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub(crate) type Ca = CertifiedIssuer<'static, KeyPair>;

pub(crate) fn ca(name: &str, parent: Option<&Ca>) -> Ca {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    match parent {
        Some(parent) => Ca::signed_by(params, key, parent).unwrap(),
        None => Ca::self_signed(params, key).unwrap(),
    }
}

pub(crate) struct Leaf {
    pub(crate) certificate: rcgen::Certificate,
    pub(crate) key: KeyPair,
}

impl Leaf {
    pub(crate) fn new(ca: &Ca, name: &str) -> Self {
        Self::with(ca, name, |_| {})
    }

    pub(crate) fn with(ca: &Ca, name: &str, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = CertificateParams::new([name.into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        adjust(&mut params);
        let key = KeyPair::generate().unwrap();
        Self { certificate: params.signed_by(&key, ca).unwrap(), key }
    }

    /// The certificate and the key, in PEM.
    pub(crate) fn both(&self) -> String {
        self.certificate.pem() + &self.key.serialize_pem()
    }
}
