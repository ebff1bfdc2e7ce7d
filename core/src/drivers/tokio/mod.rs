//! The handshake and the connection over any `AsyncRead + AsyncWrite`. The runtime needs its timer enabled.
//!
//! [`accept`] runs one handshake, and [`pause`] does so in two stages. A [`TlsListener`] also owns the socket,
//! and applies the engine's caps.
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
//!         stream.shutdown().await
//!     });
//! }
//! # }
//! ```

mod accept;
mod bridge;
mod lapse;
mod listener;
mod replay;
mod stream;

pub use accept::{Paused, accept, pause};
pub use lapse::lapsed;
pub use listener::{Accepted, TlsListener};
pub use replay::Replay;
pub use stream::TlsStream;
