//! A mutual-TLS reverse proxy for HTTP/1.1 and HTTP/2. Its backends can trust `Client-Cert`. Ctrl-C drains it.
//!
//! ```sh
//! cargo run -p handclasp-axum --example axum_proxy -- \
//!     127.0.0.1:8443 server.crt server.key ca.crt localhost=127.0.0.1:8080
//! ```

use std::net::SocketAddr;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{CONNECTION, COOKIE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use axum::response::Response;
use axum::{BoxError, Router};
use handclasp::Engine;
use handclasp::config::{CertificateConfig, ClientValidation, Config, ListenerConfig, PortConfig};
use handclasp::tokio::TlsListener;
use handclasp_axum::Tls;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;

type Backends = Client<HttpConnector, Body>;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, address, chain, key, client_ca, routes @ ..] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: axum_proxy ADDRESS CERT_FILE KEY_FILE CLIENT_CA_FILE HOST=IP:PORT...".into());
    };
    let clients = ClientValidation::require(client_ca).close_lapsed(true);
    let mut port = PortConfig::named("https").alpn(["h2", "http/1.1"]).client_validation(clients);
    for route in routes {
        let (host, backend) = route.split_once('=').ok_or("a route is HOST=IP:PORT")?;
        let listener = ListenerConfig::new().hostname(host.parse()?).tag(backend.parse::<SocketAddr>()?);
        port = port.listener(listener.certificate(CertificateConfig::pair(chain, key)));
    }
    let engine = Engine::new(Config::builder().port(port).build()?)?;
    let listener = TlsListener::new(&engine, "https", TcpListener::bind(address).await?)?;
    println!("listening on {}", listener.local_addr()?);

    let stopping = engine.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| stopping.shutdown()) });
    let backends = Client::builder(TokioExecutor::new()).build_http();
    let app = Router::new().fallback(answer).with_state(backends);
    handclasp_axum::serve(listener, app).await;
    Ok(())
}

async fn answer(
    State(backends): State<Backends>,
    tls: Tls,
    request: Request,
) -> Result<Response, StatusCode> {
    forward(&backends, &tls, request).await.map_err(|error| {
        eprintln!("backend of {}: {error}", tls.listener().name());
        StatusCode::BAD_GATEWAY
    })
}

async fn forward(backends: &Backends, tls: &Tls, mut request: Request) -> Result<Response, BoxError> {
    let backend = tls.listener().tag::<SocketAddr>().ok_or("the listener has no backend")?;
    let path = request.uri().path_and_query().filter(|path| path.as_str().starts_with('/'));
    *request.uri_mut() = format!("http://{backend}{}", path.map_or("/", |path| path.as_str())).parse()?;
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    remove_hop_by_hop(headers);
    // HTTP/2 may split cookies, and HTTP/1.1 may not (RFC 9113 section 8.2.3).
    let cookies = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes)).join(&b"; "[..]);
    if !cookies.is_empty() {
        headers.insert(COOKIE, cookies.try_into()?);
    }
    let mut response = backends.request(request).await?;
    remove_hop_by_hop(response.headers_mut());
    Ok(response.map(Body::new))
}

/// RFC 9110 section 7.6.1. `serve` has refused any request whose `Connection` names a header that it sets.
fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let fixed = "connection,keep-alive,proxy-authenticate,proxy-authorization,proxy-connection,te,\
                 transfer-encoding,upgrade";
    let lists = headers.get_all(CONNECTION).iter().map(HeaderValue::as_bytes).chain([fixed.as_bytes()]);
    let names = lists.flat_map(|list| list.split(|byte| *byte == b','));
    let names = names.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok());
    Vec::from_iter(names).into_iter().for_each(|name| drop(headers.remove(name)));
}
