//! The keys in use: one that seals, and those that still open.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use zeroize::Zeroizing;

use crate::tls::{self, TicketCipher};

/// An engine's ticket keys, either from a file or random and rotating.
#[derive(Debug)]
pub(crate) struct TicketKeys {
    ring: ArcSwap<Ring>,
    rotating: bool,
}

impl TicketKeys {
    pub(crate) fn random(now: SystemTime) -> Self {
        let ring = Ring(vec![Arc::new(Key::derive(&random_secret(), now))]);
        Self { ring: ArcSwap::from_pointee(ring), rotating: true }
    }

    /// The first seals. Each comes with the time when it was made.
    pub(crate) fn fixed<'a>(secrets: impl Iterator<Item = (&'a Secret, SystemTime)>) -> Self {
        let keys = secrets.map(|(secret, created)| Arc::new(Key::derive(secret, created)));
        Self { ring: ArcSwap::from_pointee(Ring(keys.collect())), rotating: false }
    }

    /// The keys at `now`. A random key seals for one ticket `lifetime`, opens for another, and is then wiped.
    ///
    /// One that a wrong clock has dated in the future goes at once, or it would seal until that date.
    pub(crate) fn ring(&self, now: SystemTime, lifetime: Duration) -> Arc<Ring> {
        let ring = self.ring.load_full();
        let is_due = match now.duration_since(ring.sealing().created) {
            Ok(age) => age >= lifetime,
            Err(ahead) => ahead.duration() > MOST_AHEAD,
        };
        if !self.rotating || !is_due {
            return ring;
        }
        let last = ring.0.iter().find(|key| key.created <= now).cloned();
        let next = Ring([Arc::new(Key::derive(&random_secret(), now))].into_iter().chain(last).collect());
        // If another worker got there first, its key stands.
        self.ring.compare_and_swap(&ring, Arc::new(next));
        self.ring.load_full()
    }

    /// When the key that seals was made.
    pub(crate) fn created(&self) -> SystemTime {
        self.ring.load().sealing().created
    }
}

/// Never empty; the first key seals.
#[derive(Debug)]
pub(crate) struct Ring(Vec<Arc<Key>>);

impl Ring {
    pub(super) fn sealing(&self) -> &Key {
        &self.0[0]
    }

    pub(super) fn find(&self, id: KeyId) -> Option<&Key> {
        self.0.iter().map(Arc::as_ref).find(|key| key.id == id)
    }
}

pub(super) struct Key {
    pub(super) id: KeyId,
    pub(super) cipher: TicketCipher,
    created: SystemTime,
}

impl Key {
    fn derive(secret: &Secret, created: SystemTime) -> Self {
        let (cipher, name) = TicketCipher::derive(&secret[..]);
        Self { id: *name.first_chunk().expect("32 bytes hold an id"), cipher, created }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("id", &self.id).finish_non_exhaustive()
    }
}

pub(crate) type Secret = Zeroizing<[u8; 32]>;

pub(crate) fn random_secret() -> Secret {
    let mut secret = Secret::default();
    tls::fill_random(&mut secret[..]);
    secret
}

pub(super) type KeyId = [u8; 8];

/// A handshake may go by a time that it read before another made the key.
const MOST_AHEAD: Duration = Duration::from_secs(60);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loading::TicketKeyFile;

    #[test]
    fn a_random_key_seals_for_one_lifetime_and_opens_for_two() {
        let (start, hour) = (SystemTime::now(), Duration::from_secs(3600));
        let keys = TicketKeys::random(start);
        let first = keys.ring(start, hour).sealing().id;
        assert_eq!(keys.ring(start + hour / 2, hour).sealing().id, first);
        let second = keys.ring(start + hour, hour);
        assert!(second.sealing().id != first && second.find(first).is_some());
        assert!(keys.ring(start + hour * 2, hour).find(first).is_none());
    }

    #[test]
    fn files_one_rotation_apart_open_each_other_s_tickets() {
        let now = SystemTime::now();
        let ring = |file: &TicketKeyFile| file.keys().ring(now, Duration::ZERO);
        let mut file = TicketKeyFile::generate(now);
        let older = ring(&file);
        file.rotate(now);
        let newer = ring(&file);
        assert_ne!(older.sealing().id, newer.sealing().id);
        assert!(older.find(newer.sealing().id).is_some() && newer.find(older.sealing().id).is_some());
    }
}
