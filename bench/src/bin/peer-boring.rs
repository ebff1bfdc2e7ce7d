//! BoringSSL on tokio, with tickets and no session cache.

use boring::ssl::{SslAcceptor, SslFiletype, SslMethod, SslSessionCacheMode, SslVerifyMode};
use clap::Parser;
use handclasp_bench::peer::{Args, serve};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    let (args, mut config) = (Args::parse(), SslAcceptor::mozilla_intermediate_v5(SslMethod::tls())?);
    config.set_curves_list("X25519MLKEM768:X25519:P-256:P-384")?;
    config.set_certificate_chain_file(&args.cert_file)?;
    config.set_private_key_file(&args.key_file, SslFiletype::PEM)?;
    config.set_session_cache_mode(SslSessionCacheMode::OFF);
    if let Some(ca) = &args.client_ca_file {
        config.set_ca_file(ca)?;
        config.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        config.set_session_id_context(b"compare")?;
    }
    let acceptor = config.build();
    serve(&args, |socket| {
        let acceptor = acceptor.clone();
        async move { tokio_boring::accept(&acceptor, socket).await }
    })
}
