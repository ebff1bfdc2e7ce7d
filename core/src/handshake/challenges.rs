//! The TLS-ALPN-01 challenges that are pending.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::name::Hostname;
use crate::base::sync::Mutex;
use crate::pki::key_files::KeyPair;

#[derive(Clone, Default)]
pub(crate) struct Challenges(Arc<Mutex<HashMap<Hostname, KeyPair>>>);

impl Challenges {
    pub(crate) fn open(&self, name: Hostname, certificate: KeyPair) -> Challenge {
        self.0.lock().insert(name.clone(), certificate.clone());
        Challenge { all: self.clone(), name, certificate }
    }

    pub(super) fn get(&self, name: &Hostname) -> Option<KeyPair> {
        self.0.lock().get(name).cloned()
    }
}

/// A challenge that is answered until this is dropped, or until another for its name is opened.
#[must_use = "the challenge is over when this is dropped"]
pub struct Challenge {
    all: Challenges,
    name: Hostname,
    certificate: KeyPair,
}

impl Drop for Challenge {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        if all.get(&self.name).is_some_and(|pending| pending.is(&self.certificate)) {
            all.remove(&self.name);
        }
    }
}

impl std::fmt::Debug for Challenge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Challenge").field(&self.name).finish()
    }
}
