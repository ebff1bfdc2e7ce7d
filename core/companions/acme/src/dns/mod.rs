//! DNS-01 (RFC 8555 section 8.4): who writes the records, and how we know that they are there.

mod hook;
mod lookup;
mod provider;

pub(crate) use self::hook::Hook;
pub(crate) use self::lookup::{Lookup, PROPAGATION};
pub use self::provider::DnsProvider;
pub(crate) use self::provider::{CHANGE_TIME, Record};
