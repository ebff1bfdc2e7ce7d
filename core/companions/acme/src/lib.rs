#![doc = include_str!("../README.md")]
#![warn(missing_docs, clippy::exhaustive_enums, clippy::exhaustive_structs)]

mod account;
mod answers;
mod ca;
mod certificate;
mod check;
mod crl;
mod dns;
mod fault;
mod fetcher;
mod http;
mod lease;
mod limits;
mod ocsp;
mod on_demand;
mod order;
mod renewal;
mod reporter;
mod schedule;
mod state;
mod storage;
mod supervisor;
mod turns;

pub use async_trait::async_trait;
pub use check::{check, restore};
pub use dns::DnsProvider;
pub use fetcher::{Fetcher, FetcherBuilder};
pub use reporter::{Count, Stats};
pub use storage::{Storage, StorageError};
