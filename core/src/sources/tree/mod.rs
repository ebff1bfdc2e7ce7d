//! YAML and JSON as a tree, and typed reading of that. It knows nothing of any one format.

mod controls;
mod faults;
mod field;
#[cfg(feature = "gateway")]
mod kubernetes;
mod parse;
mod room;
mod text;

pub(super) use self::faults::Faults;
pub(super) use self::field::Field;
#[cfg(feature = "gateway")]
pub(super) use self::parse::Node;
pub(super) use self::parse::documents;
