//! The caps.

pub(crate) mod gate;
#[cfg(feature = "tokio")]
pub(crate) mod stalls;
