//! `h3_server CONFIG.yaml` serves HTTP/3 at each port's address, and answers with the client's subject.
//!
//! It follows the configuration and its files, except that it opens no new socket. Ctrl-C lets open requests finish.

use std::error::Error;
use std::net::UdpSocket;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use h3::server::RequestResolver;
use handclasp::config::ConfigBuilder;
use handclasp::tokio::{OpenRequest, TlsAcceptor};
use handclasp::watch::Watcher;
use handclasp::{Engine, Event, Group, Session};
use handclasp_quinn::{Connection, QuicListener};
use http::Response;
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let Err(error) = run().await else { return 0.into() };
    eprintln!("{error}");
    1.into()
}

async fn run() -> Result<()> {
    let path = std::env::args().nth(1).ok_or("usage: h3_server CONFIG.yaml")?;
    let engine = Engine::new(ConfigBuilder::from_yaml_file(&path)?.build()?)?;
    engine.set_observer(|event| match event {
        Event::Established(session) => {
            eprintln!("admitted: {} by {}", name(session), session.group().map_or("", Group::name))
        }
        Event::Failed(failure) => eprintln!("refused: {failure}"),
        _ => {}
    });
    let _watcher = Watcher::builder(&engine)
        .config([path.clone()], move || ConfigBuilder::from_yaml_file(&path)?.build())
        .on_reload(|reload| reload.diagnostics().iter().for_each(|finding| eprintln!("{finding}")))
        .start()?;
    for port in engine.ports() {
        for address in port.addresses() {
            let socket =
                UdpSocket::bind(address).map_err(|error| format!("cannot bind {address}: {error}"))?;
            let mut listener = QuicListener::new(&engine, port.name(), socket)?;
            println!("listening on {}", listener.local_addr());
            tokio::spawn(async move {
                while let Some(connection) = listener.next().await {
                    tokio::spawn(serve(connection, listener.acceptor().clone()));
                }
            });
        }
    }
    tokio::signal::ctrl_c().await?;
    engine.shutdown();
    engine.drained().await;
    Ok(())
}

async fn serve(connection: Connection, acceptor: TlsAcceptor) -> Result<()> {
    let mut http = h3::server::Connection::new(h3_quinn::Connection::new(connection.clone())).await?;
    let (mut draining, mut requests) = (pin!(acceptor.draining()), JoinSet::new());
    loop {
        tokio::select! {
            request = http.accept() => match request? {
                Some(request) => drop(requests.spawn(answer(request, connection.session().clone()))),
                None => break,
            },
            Some(_) = requests.join_next() => {}
            () = &mut draining => break http.shutdown(1).await?,
        }
    }
    requests.join_all().await;
    // A close discards what has yet to arrive, so the client gets a few round trips to read its answers.
    let _ = tokio::time::timeout(3 * connection.rtt() + Duration::from_secs(1), connection.closed()).await;
    Ok(())
}

async fn answer(request: RequestResolver<h3_quinn::Connection, Bytes>, session: Session) -> Result<()> {
    let (request, mut stream) = request.resolve_request().await?;
    let _open = OpenRequest::new(&session);
    // A client may ask for any host on a connection that it has. A proxy would also apply the edits.
    let headers = request.headers().iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let (status, text) = match session.vouch(request.uri().authority().map(|each| each.as_str()), headers) {
        Ok(_edits) => (200, format!("{}\n", name(&session))),
        Err(status) => (status, String::new()),
    };
    stream
        .send_response(Response::builder().status(status).header("content-type", "text/plain").body(())?)
        .await?;
    stream.send_data(text.into()).await?;
    Ok(stream.finish().await?)
}

fn name(session: &Session) -> &str {
    session.client().verified().map_or("anonymous", |client| client.subject())
}
