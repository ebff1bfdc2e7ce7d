//! Greets each client, with a key that never leaves its token.
//!
//! ```sh
//! cargo run -p handclasp-pkcs11 --example hsm_greeter -- 127.0.0.1:8443 server.crt \
//!     'pkcs11:token=edge;object=site?module-path=/usr/lib/softhsm/libsofthsm2.so&pin-source=file:pin'
//! ```

use std::error::Error;

use handclasp::config::{CertificateConfig, Config, PortConfig};
use handclasp::tokio::{Accepted, TlsListener};
use handclasp::{Engine, KeyPair, SignerPool};
use handclasp_pkcs11::Key;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, address, chain, uri] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: hsm_greeter ADDRESS CERT_FILE KEY_URI".into());
    };
    let pair = KeyPair::from_signer(&std::fs::read(chain)?, Key::open(uri, ".")?, &SignerPool::new(8)?)?;
    let port = PortConfig::named("hsm").certificate(CertificateConfig::key_pair(pair));
    let engine = Engine::new(Config::builder().port(port).build()?)?;
    let mut listener = TlsListener::new(&engine, "hsm", TcpListener::bind(address).await?)?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        if let Accepted::Tls(mut stream) = listener.accept().await {
            tokio::spawn(async move {
                stream.write_all(b"hello\n").await?;
                stream.close().await
            });
        }
    }
}
