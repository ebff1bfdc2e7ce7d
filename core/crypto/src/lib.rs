//! The rustls provider of [Handclasp](https://docs.rs/handclasp), and the only home of its arithmetic.
//!
//! It is a part of that crate, and its API may change in any release.
//!
//! Nearly all of the cryptography is aws-lc's. But the steps of handshakes that run in one [`Batch`] are suspended at
//! X25519, at secp256r1, at an RSA signature and at making or checking a P-256 signature, which are then computed
//! together in the lanes of a vector unit.

#![allow(clippy::vec_box, reason = "moving a boxed job leaves no copy of its secrets")]
#![cfg_attr(not(feature = "unstable-internals"), allow(unreachable_pub, reason = "see `internals`"))]

mod early_data;
#[cfg(all(feature = "passwords", not(feature = "fips")))]
pub mod passwords;
mod provider;
mod random;

cfg_select! {
    all(target_arch = "x86_64", unix, not(feature = "fips"), not(handclasp_portable)) => {
        mod arithmetic;
        mod batch;
        mod kernel;
        mod lanes;
    }
    _ => {
        #[path = "unbatched.rs"]
        mod batch;
        #[cfg(any(test, feature = "unstable-internals"))]
        mod arithmetic;
        #[cfg(any(test, feature = "unstable-internals"))]
        mod kernel;
        #[cfg(any(test, feature = "unstable-internals"))]
        mod lanes;
    }
}

pub use batch::{Batch, any_key, aside, confirm_in_batch, ecdsa_key, rsa_at_once, smallest_batch};
pub use early_data::{watch_decryption, with_watched_decryption};
pub use provider::{fips_module, provider};
pub use random::{RandomBytes, fill_public, fill_random};

/// Not part of the API.
#[cfg(any(test, feature = "unstable-internals"))]
#[doc(hidden)]
pub mod internals;
#[cfg(test)]
mod tests;
