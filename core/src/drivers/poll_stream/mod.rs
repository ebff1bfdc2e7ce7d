//! The handshake and the connection over any `Read + Write`, for those who own their `Poll`.
//!
//! Start an [`Accept`] and call [`Accept::advance`] whenever the transport is ready for its
//! [`interest`](Accept::interest) or its [`deadline`](Accept::deadline) passes. Over a blocking transport,
//! [`accept`] does it all in one call.
//!
//! A connection counts against the engine's [caps](crate::config::Limits) until you drop it. One that is shed fails
//! at its next step: see [`Accept::set_waker`].

mod accept;
mod proxy_header;
mod refusal;
mod stream;
mod transport;

pub use accept::{Accept, Paused, Progress, accept};
pub use proxy_header::{ReadProxyHeader, read_proxy_header};
pub use refusal::Refusal;
pub use stream::Stream;
