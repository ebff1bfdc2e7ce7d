//! The handshake and the connection over any `AsyncRead + AsyncWrite`. The runtime needs its timer enabled.
//!
//! A [`TlsListener`] owns a socket and yields finished connections. A [`TlsAcceptor`] takes transports that you
//! accepted. [`accept`] and [`pause`] do so with nothing but a [`Port`](crate::Port). All apply the engine's caps, and
//! keep key work from holding up the runtime's other tasks. An [`HttpListener`] is for a library that takes streams and
//! never gives them back, as hyper does.
//!
//! ```no_run
//! use handclasp::tokio::{Accepted, TlsListener};
//! use tokio::io::AsyncWriteExt;
//!
//! # async fn serve(engine: handclasp::Engine) -> Result<(), Box<dyn std::error::Error>> {
//! let socket = tokio::net::TcpListener::bind("127.0.0.1:8443").await?;
//! let mut listener = TlsListener::new(&engine, "https", socket)?;
//! while let Some(accepted) = listener.next().await {
//!     let Accepted::Tls(mut stream) = accepted else { continue };
//!     tokio::spawn(async move {
//!         let greeting = format!("your certificate: {}\n", stream.session().client().status());
//!         stream.write_all(greeting.as_bytes()).await?;
//!         stream.close().await
//!     });
//! }
//! # Ok(()) }
//! ```

mod accepted;
mod acceptor;
mod bridge;
mod drained;
mod handover;
mod hooks;
mod http_listener;
mod http_stream;
mod intake;
mod key_queue;
mod key_time;
mod key_work;
mod lapse;
mod listener;
mod open;
mod paused;
mod phases;
mod proxy_header;
mod refusal;
mod relay;
mod request;
mod stream;
mod timer;
mod transport;
mod wakers;

pub use accepted::Accepted;
pub use acceptor::TlsAcceptor;
pub use http_listener::HttpListener;
pub use http_stream::HttpStream;
pub use lapse::lapsed;
pub use listener::TlsListener;
pub use paused::{Paused, accept, pause};
pub use proxy_header::read_proxy_header;
pub use refusal::Refusal;
pub use request::OpenRequest;
pub use stream::{Replay, TlsStream};
