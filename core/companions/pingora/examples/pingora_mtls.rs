//! A mutual-TLS reverse proxy on Pingora. Its backends can trust `Client-Cert`.
//!
//! ```sh
//! cargo run -p handclasp-pingora --example pingora_mtls -- \
//!     127.0.0.1:8443 server.crt server.key ca.crt localhost=127.0.0.1:8080
//! ```

use std::error::Error;
use std::net::SocketAddr;

use handclasp::Engine;
use handclasp::config::{CertificateConfig, ClientValidation, Config, ListenerConfig, PortConfig};
use handclasp_pingora::{SessionExt, TlsService};
use pingora_core::server::Server;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_proxy::{ProxyHttp, Session, http_proxy};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, address, chain, key, client_ca, routes @ ..] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: pingora_mtls ADDRESS CERT_FILE KEY_FILE CLIENT_CA_FILE HOST=IP:PORT...".into());
    };
    let clients = ClientValidation::require(client_ca).close_lapsed(true);
    let mut port = PortConfig::named("https").alpn(["h2", "http/1.1"]).client_validation(clients);
    for route in routes {
        let (host, backend) = route.split_once('=').ok_or("a route is HOST=IP:PORT")?;
        let listener = ListenerConfig::new().hostname(host.parse()?).tag(backend.parse::<SocketAddr>()?);
        port = port.listener(listener.certificate(CertificateConfig::pair(chain, key)));
    }
    let engine = Engine::new(Config::builder().port(port).build()?)?;

    let mut server = Server::new(None)?;
    server.bootstrap();
    let service =
        TlsService::new(&engine, "https", address.as_str(), http_proxy(&server.configuration, Proxy))?;
    println!("listening on {}", service.local_addr());
    server.add_service(service);
    server.run_forever()
}

struct Proxy;

#[async_trait::async_trait]
impl ProxyHttp for Proxy {
    type CTX = ();

    fn new_ctx(&self) {}

    async fn upstream_peer(&self, session: &mut Session, _: &mut ()) -> pingora_core::Result<Box<HttpPeer>> {
        let backend = session.tls()?.listener().tag::<SocketAddr>().expect("every listener is tagged");
        Ok(Box::new(HttpPeer::new(backend, false, String::new())))
    }
}
