//! An HTTP/1.1 and HTTP/2 reverse proxy on hyper, with the Host check and the client's identity in `Client-Cert`.
//!
//! ```sh
//! cargo run -p handclasp --features tokio --example hyper_proxy -- \
//!     127.0.0.1:8443 server.crt server.key ca.crt localhost=127.0.0.1:8080
//! ```

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;

use handclasp::config::{
    CertificateConfig, ClientMode, ClientValidation, Config, ListenerConfig, PortConfig,
};
use handclasp::tokio::{Accepted, OpenRequest, TlsListener, TlsStream, lapsed};
use handclasp::{Engine, HeaderEdits, Session};
use http_body_util::{Either, Empty};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{CONNECTION, COOKIE, HeaderMap, HeaderName, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

type Fault = Box<dyn Error + Send + Sync>;
type Answer = Response<Either<Incoming, Empty<Bytes>>>;

#[tokio::main]
async fn main() -> Result<(), Fault> {
    let [_, address, chain, key, client_ca, routes @ ..] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: hyper_proxy ADDRESS CERT_FILE KEY_FILE CLIENT_CA_FILE HOST=IP:PORT...".into());
    };
    let clients = ClientValidation::new(ClientMode::Optional).ca(client_ca);
    let mut port = PortConfig::named("https").alpn(["h2", "http/1.1"]).client_validation(clients);
    for route in routes {
        let (host, backend) = route.split_once('=').ok_or("a route is HOST=IP:PORT")?;
        let listener = ListenerConfig::new().hostname(host.parse()?).tag(backend.parse::<SocketAddr>()?);
        port = port.listener(listener.certificate(CertificateConfig::pair(chain, key)));
    }
    let engine = Engine::new(Config::builder().port(port).build()?)?;
    let mut listener =
        TlsListener::new(&engine, engine.ports()[0].name(), TcpListener::bind(address).await?)?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        if let Accepted::Tls(stream) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    }
}

async fn serve(stream: TlsStream<TcpStream>) -> Result<(), Fault> {
    // The session stays ours after hyper has taken the stream.
    let (session, io) = (stream.session().clone(), TokioIo::new(stream));
    let (is_h2, lapse) = (session.alpn() == Some(b"h2"), lapsed(&session));
    let service = service_fn(move |request| answer(session.clone(), request));
    let http = async {
        match is_h2 {
            true => http2::Builder::new(TokioExecutor::new()).serve_connection(io, service).await,
            false => http1::Builder::new().timer(TokioTimer::new()).serve_connection(io, service).await,
        }
    };
    tokio::select! {
        result = http => Ok(result?),
        rejection = lapse => Err(rejection.into()),
    }
}

async fn answer(session: Session, mut request: Request<Incoming>) -> Result<Answer, Infallible> {
    // However long the backend takes to answer, the connection is not idle.
    let open = OpenRequest::new(&session);
    open.wait_for_client(!request.body().is_end_stream());
    // First, or `Connection: client-cert` would remove the header that we set.
    remove_hop_by_hop(request.headers_mut());
    let headers = request.headers().iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let status = match session.vouch(request.uri().authority().map(|each| each.as_str()), headers) {
        Err(status) => StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST),
        Ok(edits) => match forward(&session, &edits, request).await {
            Ok(response) => return Ok(response.map(Either::Left)),
            Err(error) => {
                eprintln!("backend of {}: {error}", session.listener().name());
                StatusCode::BAD_GATEWAY
            }
        },
    };
    let mut response = Response::new(Either::Right(Empty::new()));
    *response.status_mut() = status;
    Ok(response)
}

async fn forward(
    session: &Session,
    edits: &HeaderEdits,
    mut request: Request<Incoming>,
) -> Result<Response<Incoming>, Fault> {
    *request.uri_mut() = request.uri().path_and_query().map_or("/", |path| path.as_str()).parse()?;
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    edits.remove().for_each(|name| drop(headers.remove(name)));
    for (name, value) in edits.set() {
        headers.insert(name, value.parse()?);
    }
    // HTTP/2 may split cookies, and HTTP/1.1 may not (RFC 9113 section 8.2.3).
    let cookies = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes)).join(&b"; "[..]);
    if !cookies.is_empty() {
        headers.insert(COOKIE, cookies.try_into()?);
    }

    let backend = session.listener().tag::<SocketAddr>().ok_or("the listener has no backend")?;
    let socket = TcpStream::connect(backend).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let mut response = sender.send_request(request).await?;
    remove_hop_by_hop(response.headers_mut());
    Ok(response)
}

/// RFC 9110 section 7.6.1. Without `Trailer`, hyper also forwards no trailers, where an identity could hide.
fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let fixed = "connection,keep-alive,proxy-authenticate,proxy-authorization,proxy-connection,te,trailer,\
                 transfer-encoding,upgrade";
    let lists = headers.get_all(CONNECTION).iter().map(HeaderValue::as_bytes).chain([fixed.as_bytes()]);
    let names = lists.flat_map(|list| list.split(|byte| *byte == b','));
    let names = names.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok());
    Vec::from_iter(names).into_iter().for_each(|name| drop(headers.remove(name)));
}
