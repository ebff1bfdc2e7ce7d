//! Where `key_uri` leads: to a PKCS#11 token.

use std::io;
use std::path::Path;
use std::sync::LazyLock;

use handclasp::{Diagnostic, KeyPair, SignerPool};
use handclasp_pkcs11::Key;

pub(super) fn open(chain: &[u8], uri: &str, folder: &Path) -> Result<KeyPair, Diagnostic> {
    static POOL: LazyLock<io::Result<SignerPool>> = LazyLock::new(|| SignerPool::new(THREADS));
    let pool = POOL.as_ref().map_err(|error| {
        let message = format!("cannot start the threads that sign: {error}");
        Diagnostic::error("signer_failed", message, "raise the limit on threads, and restart")
    })?;
    KeyPair::from_signer(chain, Key::open(uri, folder)?, pool)
}

/// They wait for a device, so the number of cores says nothing.
const THREADS: usize = 8;
