use std::fmt;

use crate::tls::sha256;

/// The SHA-256 of a certificate's DER encoding. It displays as lower-case hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(crate) fn of(der: &[u8]) -> Self {
        Self(sha256(der))
    }

    /// Reads hex in either case, with or without colons.
    pub(crate) fn from_hex(text: &str) -> Option<Self> {
        let digits = text.chars().filter(|c| *c != ':').map(|c| c.to_digit(16).map(|digit| digit as u8));
        let digits = <[u8; 64]>::try_from(digits.collect::<Option<Vec<_>>>()?).ok()?;
        Some(Self(std::array::from_fn(|at| digits[2 * at] << 4 | digits[2 * at + 1])))
    }

    /// The digest.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
