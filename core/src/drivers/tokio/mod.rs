//! The handshake and the connection over any `AsyncRead + AsyncWrite`. The runtime needs its timer enabled.
//!
//! A [`TlsListener`] owns a socket and yields finished connections. A [`TlsAcceptor`] takes transports that you
//! accepted. [`accept`] and [`pause`] do so with nothing but a [`Port`](crate::Port). All apply the engine's caps, and
//! keep key work from holding up the runtime's other tasks.
//!
//! ```no_run
//! use handclasp::tokio::{Accepted, TlsListener};
//! use tokio::io::AsyncWriteExt;
//!
//! # async fn serve(engine: handclasp::Engine) -> Result<(), Box<dyn std::error::Error>> {
//! let socket = tokio::net::TcpListener::bind("127.0.0.1:8443").await?;
//! let mut listener = TlsListener::new(&engine, "https", socket)?;
//! loop {
//!     let Accepted::Tls(mut stream) = listener.accept().await else { continue };
//!     tokio::spawn(async move {
//!         let greeting = format!("your certificate: {}\n", stream.session().client().status());
//!         stream.write_all(greeting.as_bytes()).await?;
//!         stream.close().await
//!     });
//! }
//! # }
//! ```

mod accepted;
mod acceptor;
mod bell;
mod bridge;
mod client;
mod closing;
mod handover;
mod hooks;
mod intake;
mod key_queue;
mod key_time;
mod key_work;
mod lapse;
mod lease;
mod listener;
mod paused;
mod refusal;
mod relay;
mod replay;
mod request;
mod service;
mod stream;
mod timer;
mod transport;
mod wire;

pub use accepted::Accepted;
pub use acceptor::TlsAcceptor;
pub use lapse::lapsed;
pub use listener::TlsListener;
pub use paused::{Paused, accept, pause};
pub use refusal::Refusal;
pub use replay::Replay;
pub use request::OpenRequest;
pub use stream::TlsStream;
