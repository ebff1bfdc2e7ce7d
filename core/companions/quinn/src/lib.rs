#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod connection;
mod keys;
mod listener;
mod parameters;
mod task;
mod tls;

pub use connection::Connection;
pub use listener::{Builder, QuicListener};
pub use quinn;
