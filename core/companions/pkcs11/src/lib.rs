#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod bare_sign;
mod faults;
mod mechanism;
mod module;
mod pin;
mod sessions;
mod uri;

use std::error::Error;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use handclasp::{Diagnostic, SignatureScheme, Signer};

use self::module::Module;
use self::uri::Uri;

/// A private key on a token, for [`KeyPair::from_signer`](handclasp::KeyPair::from_signer).
pub struct Key {
    module: Arc<Module>,
    uri: Uri,
}

impl Key {
    /// Loads the module, logs in and finds the key. Relative paths in `uri` start at `folder`.
    ///
    /// # Errors
    ///
    /// With the code `invalid_key_uri`, `cannot_load_module`, `no_pin`, `wrong_pin`, `pin_final_try`, `pin_locked`,
    /// `token_unavailable`, `token_busy` or `no_such_key`. None quotes the PIN.
    pub fn open(uri: &str, folder: impl AsRef<Path>) -> Result<Self, Diagnostic> {
        let uri = Uri::parse(uri, folder.as_ref())?;
        let module = Module::load(&uri.module)?;
        module.find_key(&uri)?;
        Ok(Self { module, uri })
    }
}

impl Signer for Key {
    fn sign(&self, scheme: SignatureScheme, message: &[u8]) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        self.module.sign(&self.uri, scheme, message).map_err(|fault| fault.message().into())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("module", &self.uri.module).finish_non_exhaustive()
    }
}
