//! TLS for QUIC version 1, free of sockets: the port, the verdict, the tickets and the caps are those of TCP.
//!
//! The crate `handclasp-quinn` puts this under quinn. Use it directly only for another transport. An [`Acceptor`] is asked
//! about each client's first packet, and gives a [`Connection`], which takes the data of CRYPTO frames.
//!
//! ```
//! # let engine = handclasp_tests::engine();
//! use handclasp::Moment;
//! use handclasp::quic::{Acceptor, Answer, Newcomer, Status};
//!
//! let acceptor = Acceptor::new(&engine.ports()[0], ["h3"])?;
//! let newcomer = Newcomer::new("192.0.2.1:50000".parse()?);
//! let Answer::Accept(mut connection) = acceptor.answer(newcomer, Moment::now()) else { panic!() };
//!
//! // This is no hello, so the client is told of the alert `decode_error`.
//! assert_eq!(connection.receive(b"GET /", Moment::now()), Err(50));
//! assert!(matches!(connection.review(std::task::Waker::noop(), 0, Moment::now()), Status::Close(_)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod acceptor;
mod connection;
mod shared;
mod unclosed;
mod unproven;

pub use acceptor::{Acceptor, Answer, Newcomer};
pub use connection::{Connection, Status};

pub use crate::tls::{HeaderKey, Keys, PacketKey, PacketKeys, retry_tag};
