#![doc = include_str!("../README.md")]
#![warn(missing_docs, clippy::exhaustive_enums, clippy::exhaustive_structs)]

mod account;
mod ca;
mod certificate;
mod crl;
mod fetcher;
mod http;
mod ocsp;
mod on_demand;
mod order;
mod reporter;
mod schedule;
mod state;
mod supervisor;
mod turns;

pub use fetcher::{Fetcher, FetcherBuilder, restore};
pub use reporter::{Count, Stats};
