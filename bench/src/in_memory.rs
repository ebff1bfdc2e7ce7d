//! Handshakes with no socket, of which only the server's side is timed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use handclasp::{Connection, Moment, Port, Step};
use rustls::client::WantsClientCert;
use rustls::crypto::aws_lc_rs;
use rustls::{ClientConfig, ClientConnection, ConfigBuilder, RootCertStore};

use crate::usage::cpu_of_thread;

/// One that offers only X25519MLKEM768.
pub fn client(roots: RootCertStore) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let mut provider = aws_lc_rs::default_provider();
    provider.kx_groups = vec![aws_lc_rs::kx_group::X25519MLKEM768];
    let builder =
        ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots))
}

/// The connection, and the CPU that the server used for it.
pub fn handshake(port: &Port, client: &Arc<ClientConfig>, name: &str) -> Result<(Connection, Duration)> {
    let mut client = ClientConnection::new(client.clone(), name.to_owned().try_into()?)?;
    let (mut step, mut used) = (Step::Pending(port.handshake(None, Moment::now())), Duration::ZERO);
    while let Step::Pending(handshake) = step {
        let (mut up, mut down) = (Vec::new(), Vec::new());
        while client.wants_write() {
            client.write_tls(&mut up)?;
        }
        if up.is_empty() {
            bail!("the handshake stalled");
        }
        let started = cpu_of_thread();
        step = match handshake.receive(&mut up, Moment::now(), &mut down)? {
            Step::Hello(hello) => Step::Pending(hello.accept(Moment::now(), &mut down)?),
            step => step,
        };
        used += cpu_of_thread() - started;
        let mut down = &down[..];
        while !down.is_empty() {
            client.read_tls(&mut down)?;
            client.process_new_packets()?;
        }
    }
    let Step::Done(connection) = step else { bail!("the handshake paused twice") };
    Ok((connection, used))
}
