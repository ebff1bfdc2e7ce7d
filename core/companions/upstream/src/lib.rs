#![cfg_attr(feature = "tokio", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "tokio"),
    doc = "The TLS client towards the backends of a Handclasp configuration."
)]
#![warn(missing_docs)]

mod choice;
mod client;
#[cfg(feature = "tokio")]
mod dial;
#[cfg(feature = "tokio")]
mod stream;
mod system_roots;
mod verifier;

pub use choice::{draw, is_dialled, next_backend};
pub use client::poll_client_config;
#[cfg(feature = "tokio")]
pub use dial::{connect, connect_to, handshake};
#[cfg(feature = "tokio")]
pub use stream::Stream;
pub use verifier::Verifier;
