//! Terminates PostgreSQL's TLS, which begins in the clear, and passes verified clients on to a server.
//!
//! ```sh
//! cargo run -p handclasp --features tokio --example starttls -- \
//!     127.0.0.1:5433 server.crt server.key ca.crt 127.0.0.1:5432
//! openssl s_client -starttls postgres -connect 127.0.0.1:5433 -cert client.crt -key client.key
//! ```
//!
//! Behind a balancer that sends a PROXY header, add its network, such as `10.0.0.0/8`, as a last argument.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use handclasp::Engine;
use handclasp::config::{
    BackendAddress, BackendConfig, CertificateConfig, ClientValidation, Config, ListenerConfig, PortConfig,
    ProxyProtocol,
};
use handclasp::tokio::{Accepted, TlsAcceptor};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, address, chain, key, client_ca, backend, balancers @ ..] = &Vec::from_iter(std::env::args())[..]
    else {
        return Err(
            "usage: starttls ADDRESS CERT_FILE KEY_FILE CLIENT_CA_FILE BACKEND_IP:PORT [BALANCER_NETWORK]..."
                .into(),
        );
    };
    let backend = backend.parse()?;
    // Naming the backend here leaves each connection a descriptor for it.
    let only = ListenerConfig::new().backend(BackendConfig::new(BackendAddress::Ip(backend)));
    let mut port = PortConfig::named("postgres")
        .listener(only.certificate(CertificateConfig::pair(chain, key)))
        .client_validation(ClientValidation::require(client_ca))
        .alpn(["postgresql"]);
    if !balancers.is_empty() {
        port = port.accept_proxy_protocol(ProxyProtocol::from_networks(balancers)?);
    }
    let acceptor = TlsAcceptor::new(&Engine::new(Config::builder().port(port).build()?)?, "postgres")?;
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(serve(acceptor.clone(), socket, backend))),
            // As when descriptors have run out.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn serve(acceptor: TlsAcceptor, mut socket: TcpStream, backend: SocketAddr) -> io::Result<()> {
    let peer = socket.peer_addr()?;
    let remote = acceptor.read_proxy_header(&mut socket, peer).await?;
    // The engine has no deadline between the header and the handshake.
    timeout(Duration::from_secs(5), agree_on_tls(&mut socket)).await??;
    let client = Accepted::Tls(acceptor.accept_tcp_from(socket, remote).await?);
    client.relay(TcpStream::connect(backend).await?).await;
    Ok(())
}

/// It reads not a byte beyond the request: what a buffer held could later pass for having come through TLS.
async fn agree_on_tls(socket: &mut TcpStream) -> io::Result<()> {
    let mut request = socket.read_u64().await?;
    if request == GSS_REQUEST {
        socket.write_all(b"N").await?;
        request = socket.read_u64().await?;
    }
    match request {
        SSL_REQUEST => socket.write_all(b"S").await,
        _ => Err(io::Error::other("the client did not ask for TLS")),
    }
}

/// Each is its own length, 8, and a code.
const SSL_REQUEST: u64 = 8 << 32 | 80_877_103;
const GSS_REQUEST: u64 = 8 << 32 | 80_877_104;
