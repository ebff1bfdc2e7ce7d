//! s2n-tls on tokio, with what its guide advises for speed: buffered reads and long records.

use std::fs;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::anyhow;
use clap::Parser;
use handclasp_bench::peer::{Args, serve};
use s2n_tls::callbacks::VerifyHostNameCallback;
use s2n_tls::connection::{Connection, ModifiedBuilder};
use s2n_tls::enums::ClientAuthType;
use s2n_tls::security::DEFAULT_PQ;
use s2n_tls_tokio::TlsAcceptor;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    let (args, mut ticket_key) = (Args::parse(), [0; 32]);
    let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    random.fill(&mut ticket_key).map_err(|_| anyhow!("there are no random bytes"))?;

    let mut config = s2n_tls::config::Config::builder();
    config.set_security_policy(&DEFAULT_PQ)?.with_system_certs(false)?;
    config.load_pem(&fs::read(&args.cert_file)?, &fs::read(&args.key_file)?)?;
    config.add_session_ticket_key(b"compare", &ticket_key, SystemTime::now())?;
    if let Some(ca) = &args.client_ca_file {
        config.trust_pem(&fs::read(ca)?)?.set_client_auth_type(ClientAuthType::Required)?;
        config.set_verify_host_callback(AnyName)?;
    }
    let acceptor = Arc::new(TlsAcceptor::new(ModifiedBuilder::new(config.build()?, tune)));
    serve(&args, |socket| {
        let acceptor = acceptor.clone();
        async move { acceptor.accept(socket).await }
    })
}

fn tune(connection: &mut Connection) -> Result<&mut Connection, s2n_tls::error::Error> {
    connection.set_receive_buffering(true)?.prefer_throughput()
}

/// As with the other servers, whatever the CA has signed gets in.
struct AnyName;

impl VerifyHostNameCallback for AnyName {
    fn verify_host_name(&self, _: &str) -> bool {
        true
    }
}
