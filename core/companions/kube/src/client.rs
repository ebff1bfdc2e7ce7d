//! The client of an API server, whose own certificate may stand where its CA belongs.

use std::error::Error;
use std::sync::Arc;

use handclasp::files::TrustedServer;
use handclasp_upstream::Verifier;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::{Client, Config};
use rustls::pki_types::ServerName;
use tower::{BoxError, ServiceBuilder};

pub(crate) fn new(config: Config) -> Result<Client, Box<dyn Error>> {
    // kube takes no verifier. Its own client follows proxies and a changing file of CAs, so it serves wherever it can.
    let Some(name) = trusted_by_itself(&config) else { return Ok(Client::try_from(config)?) };
    // kube's configuration asks for the process's provider, and its own client would have set one.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut tls = config.rustls_client_config()?;
    let trusted = config.root_cert.iter().flatten().map(|der| der.clone().into());
    tls.dangerous().set_certificate_verifier(Arc::new(Verifier::new(trusted)));
    let mut tcp = hyper_util::client::legacy::connect::HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .with_server_name_resolver(FixedServerNameResolver::new(name))
        .enable_http1()
        .wrap_connector(tcp);
    let mut http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http.pool_timer(TokioTimer::new()).build(connector));
    Ok(Client::new(service, config.default_namespace))
}

/// The server's name, if one of the trusted certificates is for it.
fn trusted_by_itself(config: &Config) -> Option<ServerName<'static>> {
    let host = config.tls_server_name.as_deref().or(config.cluster_url.host())?;
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).ok()?;
    let mut trusted = config.root_cert.iter().flatten().filter_map(|der| TrustedServer::parse(der));
    let is_direct = config.proxy_url.is_none() && !config.accept_invalid_certs;
    (is_direct && trusted.any(|server| server.has_name(&name))).then_some(name)
}
