//! gRPC's health service over mutual TLS, for one subject alone. Ctrl-C drains it.
//!
//! ```sh
//! cargo run -p handclasp-tonic --example tonic_health -- 127.0.0.1:8443 server.crt server.key ca.crt CN=deck
//! ```

use std::error::Error;

use handclasp::Engine;
use handclasp::config::{CertificateConfig, ClientValidation, Config, PortConfig};
use handclasp::tokio::TlsListener;
use handclasp_tonic::RequestExt;
use tokio::net::TcpListener;
use tonic::service::InterceptorLayer;
use tonic::{Request, Status};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let Ok([_, address, chain, key, client_ca, subject]) =
        <[_; 6]>::try_from(Vec::from_iter(std::env::args()))
    else {
        return Err("usage: tonic_health ADDRESS CERT_FILE KEY_FILE CLIENT_CA_FILE SUBJECT".into());
    };
    let port = PortConfig::named("grpc")
        .alpn(["h2"])
        .certificate(CertificateConfig::pair(&chain, &key))
        .client_validation(ClientValidation::require(&client_ca));
    let engine = Engine::new(Config::builder().port(port).build()?)?;
    let listener = TlsListener::new(&engine, "grpc", TcpListener::bind(address).await?)?;
    println!("listening on {}", listener.local_addr()?);

    let stopping = engine.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| stopping.shutdown()) });
    let only_for_subject = move |request: Request<()>| match request.client()?.subject() {
        other if other != subject => Err(Status::permission_denied(format!("not for {other}"))),
        _ => Ok(request),
    };
    let health = tonic_health::server::health_reporter().1;
    handclasp_tonic::serve(listener, |server| {
        server.layer(InterceptorLayer::new(only_for_subject)).add_service(health)
    })
    .await?;
    Ok(())
}
