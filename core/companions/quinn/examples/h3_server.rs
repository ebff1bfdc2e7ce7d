//! `h3_server CONFIG.yaml` serves HTTP/3 at each port's address, and answers with the client's subject.
//!
//! It follows the configuration and its files, except that it opens no new socket. Ctrl-C lets open requests finish.

use std::error::Error;
use std::net::UdpSocket;

use handclasp::config::ConfigBuilder;
use handclasp::watch::Watcher;
use handclasp::{Engine, Event, Group, Session};
use handclasp_quinn::QuicListener;
use handclasp_quinn::http3::RequestStream;
use http::{Request, Response};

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
                    tokio::spawn(connection.serve_http3(answer));
                }
            });
        }
    }
    tokio::signal::ctrl_c().await?;
    engine.shutdown();
    engine.drained().await;
    Ok(())
}

async fn answer(request: Request<()>, mut stream: RequestStream) -> Result<()> {
    let text = format!("{}\n", request.extensions().get().map_or("", name));
    stream.send_response(Response::builder().header("content-type", "text/plain").body(())?).await?;
    stream.send_data(text.into()).await?;
    Ok(stream.finish().await?)
}

fn name(session: &Session) -> &str {
    session.client().verified().map_or("anonymous", |client| client.subject())
}
