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
mod bridge;
mod handover;
mod hooks;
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
pub use lapse::lapsed;
pub use listener::TlsListener;
pub use paused::{Paused, accept, pause};
pub use proxy_header::read_proxy_header;
pub use refusal::Refusal;
pub use request::OpenRequest;
pub use stream::{Replay, TlsStream};
