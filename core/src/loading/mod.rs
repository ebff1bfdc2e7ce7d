//! From a configuration and its files to the state of each port, and all that is remembered between two loads.

mod advice;
mod backends;
mod coalescing;
pub(crate) mod files;
mod loader;
mod tables;
mod ticket_file;
mod tickets;
pub(crate) mod trust;

pub(crate) use loader::{Loader, TenantMemory};
pub use ticket_file::TicketKeyFile;
