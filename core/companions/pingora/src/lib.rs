#![doc = include_str!("../README.md")]
#![warn(missing_docs)]
#![cfg(unix)]

mod connection;
mod endpoint;
mod proxy;
mod service;
mod session;

pub use endpoint::Endpoint;
pub use proxy::Vouched;
pub use service::TlsService;
pub use session::SessionExt;
