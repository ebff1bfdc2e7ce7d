//! Small requests and their echoes on one connection, each sent when the last has come back.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use handclasp_cli::pki::Identity;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::backend::{self, UPGRADE};

/// Gives how many there were in that `time`.
pub(crate) fn run(address: SocketAddr, ca: &Identity, time: Duration) -> Result<u64> {
    let mut roots = RootCertStore::empty();
    roots.add(ca.cert.clone())?;
    let config = ClientConfig::builder_with_provider(backend::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    let tls = ClientConnection::new(config.into(), "localhost".try_into()?)?;
    let mut stream = BufReader::new(StreamOwned::new(tls, socket));
    stream.get_mut().write_all(UPGRADE)?;
    backend::skip_head(&mut stream)?;

    let (end, mut count, mut reply) = (Instant::now() + time, 0, [0; 200]);
    while count == 0 || Instant::now() < end {
        let request = [count as u8; 200];
        stream.get_mut().write_all(&request)?;
        stream.read_exact(&mut reply)?;
        ensure!(reply == request, "the echo differs from the request");
        count += 1;
    }
    Ok(count)
}
