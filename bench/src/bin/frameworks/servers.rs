//! The same echo in each framework, on Handclasp as its companion's README has it, and on the framework's usual TLS.

use std::convert::Infallible;
use std::fs;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::task::{Context, Poll};

use anyhow::Result;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use handclasp::Engine;
use handclasp::config::{CertificateConfig, Config, PortConfig};
use handclasp::tokio::TlsListener;
use handclasp_bench::peer::listen;
use handclasp_pingora::TlsService;
use hyper::body::Bytes;
use hyper::{Request, Response};
use pingora_core::upstreams::peer::HttpPeer;
use pingora_http::ResponseHeader;
use pingora_proxy::{ProxyHttp, Session, http_proxy, http_proxy_service};
use tokio::runtime::Runtime;
use tonic::transport::{Identity, Server, ServerTlsConfig};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Framework {
    Axum,
    Tonic,
    Pingora,
}

impl Framework {
    /// Serves for ever.
    pub(crate) fn serve(self, address: SocketAddr, on_handclasp: bool) -> Result<()> {
        let port = PortConfig::named(PORT)
            .alpn(["h2", "http/1.1"])
            .certificate(CertificateConfig::pair(CERT_FILE, KEY_FILE));
        let engine =
            on_handclasp.then_some(Config::builder().port(port).build()?).map(Engine::new).transpose()?;
        match self {
            Self::Axum => Runtime::new()?.block_on(axum(address, engine.as_ref())),
            Self::Tonic => Runtime::new()?.block_on(tonic(address, engine.as_ref())),
            Self::Pingora => pingora(address, engine.as_ref()),
        }
    }
}

async fn axum(address: SocketAddr, engine: Option<&Engine>) -> Result<()> {
    let app = axum::Router::new().route(PATH, axum::routing::post(|body: Bytes| ready(body)));
    if let Some(engine) = engine {
        handclasp_axum::serve(TlsListener::new(engine, PORT, listen(address)?)?, app).await;
        return Ok(());
    }
    let tls = RustlsAcceptor::new(RustlsConfig::from_pem_file(CERT_FILE, KEY_FILE).await?);
    // Without it, replies wait for the client's delayed acknowledgements.
    Ok(axum_server::bind(address)
        .acceptor(tls.acceptor(NoDelayAcceptor))
        .serve(app.into_make_service())
        .await?)
}

async fn tonic(address: SocketAddr, engine: Option<&Engine>) -> Result<()> {
    if let Some(engine) = engine {
        let listener = TlsListener::new(engine, PORT, listen(address)?)?;
        return Ok(handclasp_tonic::serve(listener, |mut server| server.add_service(Echo)).await?);
    }
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(fs::read(CERT_FILE)?, fs::read(KEY_FILE)?));
    Ok(Server::builder().tls_config(tls)?.add_service(Echo).serve(address).await?)
}

fn pingora(address: SocketAddr, engine: Option<&Engine>) -> Result<()> {
    let mut server = pingora_core::server::Server::new(None)?;
    server.bootstrap();
    if let Some(engine) = engine {
        let (socket, proxy) =
            (std::net::TcpListener::bind(address)?, http_proxy(&server.configuration, Echo));
        server.add_service(TlsService::new(engine, PORT, socket, proxy)?);
    } else {
        let mut service = http_proxy_service(&server.configuration, Echo);
        service.add_tls(&address.to_string(), CERT_FILE, KEY_FILE)?;
        server.add_service(service);
    }
    server.run_forever()
}

#[derive(Clone)]
struct Echo;

impl tonic::server::NamedService for Echo {
    const NAME: &str = "bench.Echo";
}

/// It decodes no message, which would cost both servers the same.
impl tonic::codegen::Service<Request<tonic::body::Body>> for Echo {
    type Response = Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<tonic::body::Body>) -> Self::Future {
        ready(Ok(Response::new(request.into_body())))
    }
}

/// It asks no upstream, for the same reason.
#[async_trait::async_trait]
impl ProxyHttp for Echo {
    type CTX = ();

    fn new_ctx(&self) {}

    async fn request_filter(&self, session: &mut Session, _: &mut ()) -> pingora_core::Result<bool> {
        let mut body = Vec::new();
        while let Some(chunk) = session.read_request_body().await? {
            body.extend_from_slice(&chunk);
        }
        let mut head = ResponseHeader::build(200, None)?;
        head.insert_header("content-length", body.len())?;
        session.write_response_header(Box::new(head), false).await?;
        session.write_response_body(Some(body.into()), true).await?;
        Ok(true)
    }

    async fn upstream_peer(&self, _: &mut Session, _: &mut ()) -> pingora_core::Result<Box<HttpPeer>> {
        unreachable!("the filter answers every request")
    }
}

pub(crate) const PATH: &str = "/bench.Echo/Echo";
pub(crate) const CERT_FILE: &str = "server.crt";
pub(crate) const KEY_FILE: &str = "server.key";
const PORT: &str = "https";
