//! Secrets in the format that Wireshark reads.

use std::fmt::{self, Write as _};
use std::io;

use zeroize::Zeroizing;

use crate::base::sync::Mutex;

pub(crate) struct KeyLog(Mutex<Box<dyn io::Write + Send>>);

impl KeyLog {
    pub(crate) fn new(log: Box<dyn io::Write + Send>) -> Self {
        Self(Mutex::new(log))
    }
}

impl rustls::KeyLog for KeyLog {
    fn log(&self, label: &str, client_random: &[u8], secret: &[u8]) {
        let mut line = Zeroizing::new(String::with_capacity(256));
        line.push_str(label);
        for field in [client_random, secret] {
            line.push(' ');
            field.iter().for_each(|byte| write!(line, "{byte:02x}").expect("writing to a string"));
        }
        line.push('\n');
        // The writer is the embedder's.
        handclasp_crypto::aside(|| {
            let mut log = self.0.lock();
            if let Err(error) = log.write_all(line.as_bytes()).and_then(|()| log.flush()) {
                tracing::warn!(%error, "cannot write the key log");
            }
        });
    }
}

impl fmt::Debug for KeyLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyLog")
    }
}
