//! A multi-tenant reverse proxy on hyper. Each tenant has its own client CA, and the upstream, reached by mutual TLS,
//! can trust `Host` and `Client-Cert`. Ctrl-C drains it. `docs/how-to/tenants.md` shows how to run it.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{env, fs, io, thread};

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, CONTENT_TYPE, COOKIE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use axum::{BoxError, Router, response::Response, routing::get};
use handclasp::config::{BackendConfig, BackendTlsConfig, CertificateConfig, ClientValidation, Config};
use handclasp::config::{ListenerConfig, ListenerMode, PortConfig, Source};
use handclasp::{Diagnostic, Engine, tokio::TlsListener, watch::Watcher};
use handclasp_axum::Tls;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

/// By each tenant's name: its chain and key, and its clients' CA and CRL.
type Rows = BTreeMap<String, [Vec<u8>; 4]>;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, address, metrics_address, upstream] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: tenant_proxy ADDRESS METRICS_ADDRESS UPSTREAM_HOST:PORT".into());
    };
    let tls = BackendTlsConfig::new()
        .ca("upstream/ca.crt")
        .certificate("upstream/client.crt", "upstream/client.key");
    let upstream = BackendConfig::new(upstream.parse()?).tls(tls);
    let customers = ListenerConfig::new().hostname("*.saas.test".parse()?).mode(ListenerMode::Delegate);
    let edge = PortConfig::named("edge").alpn(["h2", "http/1.1"]).listener(customers);
    let engine = Engine::new(Config::builder().proxy_checks_hosts().port(edge).build()?)?;
    let _watcher = Watcher::builder(&engine).start()?;
    let (following, stopping) = (engine.clone(), engine.clone());
    thread::spawn(move || follow_database(&following, &upstream));
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| stopping.shutdown()) });

    let listener = TlsListener::new(&engine, "edge", TcpListener::bind(address).await?)?;
    let (admin, metrics) =
        (TcpListener::bind(metrics_address).await?, handclasp_prometheus::Metrics::new(&engine));
    println!("listening on {}\nmetrics on {}", listener.local_addr()?, admin.local_addr()?);
    let page = async move || ([(CONTENT_TYPE, handclasp_prometheus::CONTENT_TYPE)], metrics.text());
    tokio::spawn(axum::serve(admin, Router::new().route("/metrics", get(page))).into_future());
    let answer = async |tls, request| forward(tls, request).await.inspect_err(|error| eprintln!("{error:?}"));
    let answer = async move |tls, request| answer(tls, request).await.or(Err(StatusCode::BAD_GATEWAY));
    handclasp_axum::serve(listener, Router::new().fallback(answer)).await;
    Ok(())
}

fn follow_database(engine: &Engine, upstream: &BackendConfig) {
    let mut known = Rows::new();
    loop {
        // A database that does not answer has removed no one.
        let rows =
            select_all().inspect_err(|error| eprintln!("cannot read db: {error}")).unwrap_or(known.clone());
        known.keys().filter(|name| !rows.contains_key(*name)).for_each(|name| _ = engine.remove_port(name));
        for (name, row) in rows.iter().filter(|(name, row)| known.get(*name) != Some(row)) {
            let found =
                tenant(name, row.clone(), upstream).map_or_else(Into::into, |port| engine.put_port(port));
            found.iter().for_each(|finding| eprintln!("{finding}"));
        }
        known = rows;
        thread::sleep(Duration::from_millis(200));
    }
}

/// The pretend database is the folder `db`, with a folder for each row.
fn select_all() -> io::Result<Rows> {
    let row = |row: fs::DirEntry| {
        let column = |name| fs::read(row.path().join(name)).unwrap_or_default();
        (
            row.file_name().to_string_lossy().into(),
            ["server.crt", "server.key", "ca.crt", "ca.crl"].map(column),
        )
    };
    let entries = fs::read_dir("db")?.collect::<io::Result<Vec<_>>>()?;
    Ok(entries.into_iter().filter(|entry| entry.path().is_dir()).map(row).collect())
}

fn tenant(name: &str, row: [Vec<u8>; 4], upstream: &BackendConfig) -> Result<PortConfig, Diagnostic> {
    let [chain, key, ca, crl] = row;
    let certificate = CertificateConfig::pair(Source::bytes("chain", chain), Source::bytes("key", key));
    let site = ListenerConfig::new().hostname(format!("{name}.saas.test").parse()?).certificate(certificate);
    let clients = ClientValidation::require(Source::bytes("CA", ca)).crl(Source::bytes("CRL", crl));
    Ok(PortConfig::named(name)
        .via("edge")
        .client_validation(clients)
        .listener(site.backend(upstream.clone())))
}

/// `serve` has checked the host and set the client's identity by now.
async fn forward(tls: Tls, mut request: Request) -> Result<Response, BoxError> {
    *request.uri_mut() = request.uri().path_and_query().map_or("/", |path| path.as_str()).parse()?;
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    remove_hop_by_hop(headers);
    // HTTP/2 may split cookies, and HTTP/1.1 may not (RFC 9113 section 8.2.3).
    let cookies = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes)).join(&b"; "[..]);
    if !cookies.is_empty() {
        headers.insert(COOKIE, cookies.try_into()?);
    }
    let upstream = handclasp_upstream::connect(tls.arrival(), &["http/1.1"]).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(upstream)).await?;
    tokio::spawn(connection);
    let mut response = sender.send_request(request).await?;
    remove_hop_by_hop(response.headers_mut());
    Ok(response.map(Body::new))
}

/// RFC 9110 section 7.6.1.
fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let fixed = b"connection,keep-alive,proxy-authorization,proxy-connection,te,transfer-encoding,upgrade";
    let lists = headers.get_all(CONNECTION).iter().map(HeaderValue::as_bytes).chain([&fixed[..]]);
    let names = lists.flat_map(|list| list.split(|byte| *byte == b','));
    let names = names.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok());
    Vec::from_iter(names).into_iter().for_each(|name| drop(headers.remove(name)));
}
