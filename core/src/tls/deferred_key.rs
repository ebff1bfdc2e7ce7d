//! An ECDSA key that is loaded at its first use. Loading multiplies a point, which is a third of reading a pair.

use std::fmt;
use std::sync::{Arc, OnceLock};

use handclasp_crypto::ecdsa_key;
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use rustls_pki_types::PrivateKeyDer;
use zeroize::Zeroizing;

use crate::base::sync::Mutex;

pub(crate) struct DeferredKey {
    /// Taken by the first use.
    der: Mutex<Option<Zeroizing<PrivateKeyDer<'static>>>>,
    loaded: OnceLock<Option<Arc<dyn SigningKey>>>,
}

impl DeferredKey {
    pub(crate) fn new(der: &PrivateKeyDer<'_>) -> Arc<Self> {
        Arc::new(Self { der: Mutex::new(Some(der.clone_key().into())), loaded: OnceLock::new() })
    }

    /// Whether it loads. It is not kept loaded for that, since it then takes more memory.
    pub(crate) fn is_sound(&self) -> bool {
        let unused = self.der.lock().as_ref().map(|der| ecdsa_key(der).is_ok());
        unused.unwrap_or_else(|| self.load().is_some())
    }

    fn load(&self) -> Option<&dyn SigningKey> {
        self.loaded.get_or_init(|| ecdsa_key(&*self.der.lock().take()?).ok()).as_deref()
    }
}

impl SigningKey for DeferredKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.load()?.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl fmt::Debug for DeferredKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeferredKey").finish_non_exhaustive()
    }
}
