//! One draw of random bytes for a handshake's lesser values: its random, and its ticket's two nonces and age mask.
//!
//! A draw costs the same whatever its size. Keys and signatures never come from here: those have draws of their own.

use std::cell::Cell;
use std::fmt;

use rustls::crypto::{GetRandomFailed, SecureRandom};

/// What one handshake has left. No other gets any of it, so a fork or a snapshot repeats nothing in a later one.
#[derive(Clone, Copy)]
pub struct RandomBytes {
    bytes: [u8; SIZE],
    left: u8,
}

impl RandomBytes {
    pub const EMPTY: Self = Self { bytes: [0; SIZE], left: 0 };

    /// Has [`fill_public`] take from these for as long as `step` runs. rustls gives its generator no connection.
    pub fn lend<T>(&mut self, step: impl FnOnce() -> T) -> T {
        LENT.set(Some(std::mem::replace(self, Self::EMPTY)));
        let _loan = Loan(self);
        step()
    }

    fn take(&mut self, wanted: &mut [u8]) {
        if usize::from(self.left) < wanted.len() {
            fill_random(&mut self.bytes);
            self.left = SIZE as u8;
        }
        self.left -= wanted.len() as u8;
        wanted.copy_from_slice(&self.bytes[usize::from(self.left)..][..wanted.len()]);
    }
}

/// With the age mask, an observer could tell which ticket a client resumes with.
impl fmt::Debug for RandomBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RandomBytes").field("left", &self.left).finish_non_exhaustive()
    }
}

/// Random bytes for a value that is no key.
pub fn fill_public(bytes: &mut [u8]) {
    match LENT.get().filter(|_| bytes.len() <= SIZE) {
        Some(mut lent) => {
            lent.take(bytes);
            LENT.set(Some(lent));
        }
        None => fill_random(bytes),
    }
}

/// Fresh from aws-lc's generator.
pub fn fill_random(bytes: &mut [u8]) {
    aws_lc_rs::rand::fill(bytes).expect("aws-lc aborts rather than fail to give random bytes");
}

/// It ends on a panic too.
struct Loan<'a>(&'a mut RandomBytes);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        *self.0 = LENT.take().unwrap_or(RandomBytes::EMPTY);
    }
}

#[derive(Debug)]
pub(crate) struct Generator;

impl SecureRandom for Generator {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        fill_public(bytes);
        Ok(())
    }

    fn fips(&self) -> bool {
        cfg!(feature = "fips") && aws_lc_rs::try_fips_mode().is_ok()
    }
}

thread_local!(pub(crate) static LENT: Cell<Option<RandomBytes>> = const { Cell::new(None) });

const SIZE: usize = 32 + 32 + 4 + 12;

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_bytes_are_given_twice_or_left_on_the_thread() {
        let (mut handshakes, mut seen) = ([RandomBytes::EMPTY; 2], HashSet::from([[0; 8]]));
        for (turn, length) in [32, 32, 12, 8, 80, 81, 200, 9].into_iter().cycle().take(99).enumerate() {
            let mut bytes = vec![0; length];
            match handshakes.get_mut(turn % 3) {
                Some(handshake) => handshake.lend(|| fill_public(&mut bytes)),
                None => fill_public(&mut bytes),
            }
            assert!(bytes.array_windows().all(|window| seen.insert(*window)), "turn {turn}");
            assert!(LENT.get().is_none());
        }
        assert!(format!("{:?}", handshakes[0]).len() < 40);
        assert!(std::panic::catch_unwind(move || handshakes[0].lend(|| panic!())).is_err());
        assert!(LENT.get().is_none());
    }
}
