//! Handclasp's tokio adapter in the place of tokio-rustls, on the system allocator like the stock peer.

use clap::Parser;
use handclasp::Engine;
use handclasp::config::{CertificateConfig, ClientValidation, Config, PortConfig};
use handclasp_bench::peer::{Args, serve};

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let mut port =
        PortConfig::new(args.listen).certificate(CertificateConfig::pair(&args.cert_file, &args.key_file));
    if let Some(ca) = &args.client_ca_file {
        port = port.client_validation(ClientValidation::require(ca));
    }
    let port = Engine::new(Config::builder().port(port).build()?)?.ports().remove(0);
    serve(&args, |socket| handclasp::tokio::accept(&port, socket, None))
}
