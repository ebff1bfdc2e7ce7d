//! Clients that never finish a handshake.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use socket2::SockRef;

/// Makes the connection numbered `turn`. The number picks what it sends and how it leaves.
pub(crate) fn visit(address: SocketAddr, turn: usize) -> Result<()> {
    let mut hello = hello()?;
    let (cut, noise) = (turn * 37 % hello.len(), (0..2000).map(|at| (at * turn / 7) as u8));
    let (bytes, awaits_answer) = match turn % 7 {
        0 => (Vec::new(), false),
        1 => (b"GET / HTTP/1.1\r\n\r\n".to_vec(), true),
        2 => (noise.collect(), false),
        3 => (hello[..cut].to_vec(), false),
        4 => {
            hello[cut] ^= 0xff;
            (hello, false)
        }
        5 => (hello.into_iter().chain(noise).collect(), false),
        _ => (hello, true),
    };
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    SockRef::from(&socket).set_linger(turn.is_multiple_of(2).then_some(Duration::ZERO))?;
    // However the server ends it is right.
    let _: io::Result<_> =
        socket.write_all(&bytes).and_then(|()| if awaits_answer { socket.read(&mut [0]) } else { Ok(0) });
    Ok(())
}

fn hello() -> Result<Vec<u8>> {
    let builder = ClientConfig::builder_with_provider(default_provider().into());
    let config =
        builder.with_safe_default_protocol_versions()?.with_root_certificates(RootCertStore::empty());
    let mut hello = Vec::new();
    ClientConnection::new(Arc::new(config.with_no_client_auth()), "localhost".try_into()?)?
        .write_tls(&mut hello)?;
    Ok(hello)
}
