#![doc = include_str!("../README.md")]
#![warn(missing_docs)]
#![cfg(unix)]

mod connection;
mod proxy;
mod service;
mod session;

pub use proxy::Vouched;
pub use service::TlsService;
pub use session::SessionExt;
