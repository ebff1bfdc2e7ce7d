#![doc = include_str!("../README.md")]
#![warn(missing_docs, clippy::exhaustive_enums, clippy::exhaustive_structs)]

mod account;
mod board;
mod ca;
mod certificate;
mod crl;
mod fetcher;
mod http;
mod ocsp;
mod on_demand;
mod order;
mod schedule;
mod state;
mod supervisor;

pub use board::{Count, Stats};
pub use fetcher::{Fetcher, FetcherBuilder, restore};
