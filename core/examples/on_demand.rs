//! Certificates fetched when a client asks for them: `NAME.pem` in a folder here, a database or a CA in earnest.
//!
//! `cargo run -p handclasp --features tokio --example on_demand -- 127.0.0.1:8443 folder/`

use std::collections::HashMap;
use std::error::Error;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use handclasp::Decision;
use handclasp::config::{Config, ListenerConfig, PortConfig};
use handclasp::tokio::{Accepted, TlsListener};
use handclasp::{Engine, Hostname, KeyPair};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

struct Store {
    folder: PathBuf,
    /// Only what was found is kept, so made-up names cannot fill it.
    found: Mutex<HashMap<Hostname, KeyPair>>,
}

impl Store {
    async fn find(self: Arc<Self>, name: Option<Hostname>) -> Option<KeyPair> {
        let name = name?;
        let known = self.found.lock().unwrap().get(&name).cloned();
        if let Some(known) = known.filter(|known| known.not_after() > SystemTime::now()) {
            return Some(known);
        }
        // A `Hostname` has no slash and no empty label, so it cannot leave the folder.
        let path = self.folder.join(format!("{name}.pem"));
        let pem = tokio::task::spawn_blocking(|| std::fs::read(path)).await.ok()?.ok()?;
        let pair = KeyPair::from_bytes(&pem, &pem).inspect_err(|why| eprintln!("{name}.pem: {why}")).ok()?;
        self.found.lock().unwrap().insert(name, pair.clone());
        Some(pair)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, address, folder] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: on_demand ADDRESS FOLDER".into());
    };
    let store = Arc::new(Store { folder: folder.into(), found: Mutex::default() });
    let port = PortConfig::named("tenants").listener(ListenerConfig::new().on_demand(true));
    let engine = Engine::new(Config::builder().port(port).build()?)?;

    let socket = TcpListener::bind(address).await?;
    let mut listener = TlsListener::new(&engine, engine.ports()[0].name(), socket)?.on_hello(move |hello| {
        let search = store.clone().find(hello.sni().cloned());
        async { search.await.map_or(Decision::Refuse, Decision::AcceptWith) }
    });
    println!("listening on {}", listener.local_addr()?);
    while let Some(accepted) = listener.next().await {
        let Accepted::Tls(mut stream) = accepted else { continue };
        tokio::spawn(async move {
            stream.write_all(b"hello\n").await?;
            stream.close().await
        });
    }
    engine.drained().await;
    Ok(())
}
