#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod connection;
#[cfg(feature = "http3")]
pub mod http3;
mod keys;
mod listener;
mod padding;
mod parameters;
mod task;
mod tls;

pub use connection::Connection;
pub use listener::{Builder, QuicListener};
pub use quinn;
