//! The backend of the rows that relay. It echoes, after an HTTP upgrade that lets an HTTP proxy relay too.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use anyhow::Result;
use handclasp_bench::peer::COPY_BUFFER;
use handclasp_cli::pki::Identity;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{Ticketer, cipher_suite, default_provider, kx_group};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Starts it on the caller's core, for as long as this process lasts. With an `identity` it speaks TLS.
pub(crate) fn start(identity: Option<&Identity>) -> Result<SocketAddr> {
    let (listener, tls) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, identity.map(config).transpose()?);
    let address = listener.local_addr()?;
    let serve = move |stream: TcpStream| -> Result<()> {
        stream.set_nodelay(true)?;
        let Some(tls) = &tls else { return Ok(echo(stream)?) };
        Ok(echo(StreamOwned::new(ServerConnection::new(tls.clone())?, stream))?)
    };
    thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let serve = serve.clone();
            // A relay may end with a reset. The client sees any failure that matters.
            thread::spawn(move || serve(stream).is_ok());
        }
    });
    Ok(address)
}

/// One group and one suite, so that every proxy does the same work.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    let (kx_groups, cipher_suites) = (vec![kx_group::X25519], vec![cipher_suite::TLS13_AES_128_GCM_SHA256]);
    Arc::new(CryptoProvider { kx_groups, cipher_suites, ..default_provider() })
}

fn config(identity: &Identity) -> Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.clone()], identity.key())?;
    config.ticketer = Ticketer::new()?;
    Ok(Arc::new(config))
}

fn echo(stream: impl Read + Write) -> io::Result<()> {
    let (mut reader, mut chunk) = (BufReader::new(stream), vec![0; COPY_BUFFER]);
    skip_head(&mut reader)?;
    reader.get_mut().write_all(UPGRADED)?;
    while let length @ 1.. = reader.read(&mut chunk)? {
        reader.get_mut().write_all(&chunk[..length])?;
    }
    Ok(())
}

pub(crate) fn skip_head(reader: &mut impl BufRead) -> io::Result<()> {
    while reader.skip_until(b'\n')? > "\r\n".len() {}
    Ok(())
}

/// What a client sends ahead of its data.
pub(crate) const UPGRADE: &[u8] =
    b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n";
pub(crate) const UPGRADED: &[u8] =
    b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n";
