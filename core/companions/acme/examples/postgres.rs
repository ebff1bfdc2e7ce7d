//! A replica that shares its ACME account and certificates through PostgreSQL, and greets each client.
//!
//! `cargo run -p handclasp-acme --example postgres -- CONFIG.yaml "host=/run/postgresql user=handclasp"`
//!
//! The table holds private keys. This connects without TLS, so use a Unix socket, or give `connect` a TLS connector.

use std::error::Error;

use handclasp::Engine;
use handclasp::config::ConfigBuilder;
use handclasp::tokio::{Accepted, TlsListener};
use handclasp_acme::{Fetcher, Storage, StorageError, async_trait};
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, NoTls, Row};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, database] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: postgres CONFIG.yaml CONNECTION_STRING".into());
    };
    let engine = Engine::new(ConfigBuilder::from_yaml_file(path)?.build()?)?;
    let port = engine.ports().remove(0);
    let socket = tokio::net::TcpListener::bind(&port.addresses()[..]).await?;
    let address = socket.local_addr()?;
    let mut listener = TlsListener::new(&engine, port.name(), socket)?;

    let (storage, watched) = (Postgres { config: database.parse()?, idle: Mutex::default() }, engine.clone());
    let _fetcher = Fetcher::builder(&engine)
        .storage(storage)
        .on_update(move || eprint!("{}", watched.diagnostics()))
        .start()?;
    println!("listening on {address}");
    while let Some(accepted) = listener.next().await {
        let Accepted::Tls(mut stream) = accepted else { continue };
        tokio::spawn(async move { stream.write_all(b"hello\n").await.and(stream.close().await) });
    }
    Ok(())
}

struct Postgres {
    config: tokio_postgres::Config,
    /// With the task that drives it, which ends when it is dropped.
    idle: Mutex<Option<(Client, JoinSet<()>)>>,
}

#[async_trait]
impl Storage for Postgres {
    async fn get(&self, key: &str) -> Result<Option<(Vec<u8>, String)>, StorageError> {
        let rows = self.query("SELECT value, version FROM acme WHERE key = $1", &[&key]).await?;
        Ok(rows.first().map(|row| (row.get(0), row.get(1))))
    }

    async fn put(
        &self,
        key: &str,
        value: &[u8],
        expected: Option<&str>,
    ) -> Result<Option<String>, StorageError> {
        let insert = "INSERT INTO acme VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING version";
        let update =
            "UPDATE acme SET value = $2, version = DEFAULT WHERE key = $1 AND version = $3 RETURNING version";
        let rows = match expected {
            None => self.query(insert, &[&key, &value]).await?,
            Some(version) => self.query(update, &[&key, &value, &version]).await?,
        };
        Ok(rows.first().map(|row| row.get(0)))
    }

    async fn delete(&self, key: &str, expected: &str) -> Result<(), StorageError> {
        self.query("DELETE FROM acme WHERE key = $1 AND version = $2", &[&key, &expected]).await.map(drop)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>, StorageError> {
        // As a range, which the index serves. Keys are ASCII.
        let rows =
            self.query("SELECT key FROM acme WHERE key >= $1 AND key < $1 || chr(127)", &[&prefix]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }
}

impl Postgres {
    /// A connection is kept only after a query has succeeded on it, so one that fails or hangs is not used again.
    async fn query(&self, statement: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, StorageError> {
        let mut idle = self.idle.lock().await;
        let (client, task) = match idle.take().filter(|(client, _)| !client.is_closed()) {
            Some(known) => known,
            None => {
                let (client, connection) = self.config.connect(NoTls).await?;
                let task = JoinSet::from_iter([async { drop(connection.await) }]);
                client.batch_execute(SCHEMA).await?;
                (client, task)
            }
        };
        let rows = client.query(statement, values).await?;
        *idle = Some((client, task));
        Ok(rows)
    }
}

/// The lock is for replicas that start together, since two that create a table at once can clash.
const SCHEMA: &str = r#"
    SELECT pg_advisory_xact_lock(8555);
    CREATE TABLE IF NOT EXISTS acme (
        key text COLLATE "C" PRIMARY KEY,
        value bytea NOT NULL,
        version text NOT NULL DEFAULT gen_random_uuid()
    )"#;
