//! What moves bytes, wakes tasks and keeps time. Nothing is decided here.

pub mod event_loop;
mod loss;
pub mod poll_stream;
#[cfg(feature = "tokio")]
pub mod tokio;
