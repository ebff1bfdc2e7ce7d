//! Where replicas keep what they share for ACME.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handclasp::{Diagnostic, Origin};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fault::{Fault, UNUSABLE};

/// Keys and values that all replicas share, in the place of the state folder. `examples/postgres.rs` has one.
///
/// A value has a version, which may be any text that changes when the value does, such as a counter or an ETag. Each change is
/// conditional on it, and must be atomic. That is all the locking that is needed. Values hold private keys.
///
/// Calls run on the fetcher's own tokio runtime, and one that takes ten seconds is dropped. An error that is a [`Diagnostic`]
/// is reported as it is.
#[async_trait]
pub trait Storage: Send + Sync + 'static {
    /// The value at `key` and its version, if there is one.
    async fn get(&self, key: &str) -> Result<Option<(Vec<u8>, String)>, StorageError>;

    /// Stores `value` if `key` has the version `expected`, or with `None` if it has no value. It gives the new version, or
    /// nothing if that condition did not hold.
    async fn put(
        &self,
        key: &str,
        value: &[u8],
        expected: Option<&str>,
    ) -> Result<Option<String>, StorageError>;

    /// Removes the value at `key` if it has the version `expected`.
    async fn delete(&self, key: &str, expected: &str) -> Result<(), StorageError>;

    /// The keys that start with `prefix`, which ends in `/`. Each replica calls it once a second, and mostly finds none.
    async fn list(&self, prefix: &str) -> Result<Vec<String>, StorageError>;
}

/// Why a [`Storage`] could not answer.
pub type StorageError = Box<dyn Error + Send + Sync>;

/// The part of a storage that is one CA's.
#[derive(Clone)]
pub(crate) struct Store {
    storage: Arc<dyn Storage>,
    prefix: Arc<str>,
    /// What its keys are shown below.
    root: Arc<Path>,
}

impl Store {
    pub(crate) fn new(storage: Arc<dyn Storage>, root: PathBuf, prefix: String) -> Self {
        Self { storage, prefix: prefix.into(), root: root.into() }
    }

    pub(crate) fn slot(&self, name: &str) -> Slot {
        Slot { store: self.clone(), key: format!("{}/{name}", self.prefix), version: None }
    }

    /// The names in `folder`, with that before them.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<String>, Diagnostic> {
        let place = self.slot(&format!("{folder}/"));
        let keys = place.call(self.storage.list(&place.key)).await?;
        Ok(keys
            .iter()
            .filter_map(|key| Some(format!("{folder}/{}", key.strip_prefix(&place.key)?)))
            .collect())
    }
}

/// One key. It is changed only if it is still as it was last read or written here.
#[derive(Clone)]
pub(crate) struct Slot {
    store: Store,
    key: String,
    pub(crate) version: Option<String>,
}

impl Slot {
    pub(crate) fn origin(&self) -> Origin {
        Origin::new(self.store.root.join(&self.key))
    }

    pub(crate) async fn read(&mut self) -> Result<Option<Vec<u8>>, Diagnostic> {
        let value;
        (value, self.version) = self.call(self.store.storage.get(&self.key)).await?.unzip();
        Ok(value)
    }

    pub(crate) async fn read_json<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Diagnostic> {
        let value = self.read().await?;
        // serde's own message may quote a key.
        let damaged = |_| {
            Diagnostic::error(UNUSABLE, "it is damaged", "restore it, or move it away").at(&self.origin())
        };
        value.map(|bytes| serde_json::from_slice(&bytes).map_err(damaged)).transpose()
    }

    /// For what can be done without: if it is damaged, it counts as empty.
    pub(crate) async fn read_or_default<T: DeserializeOwned + Default>(&mut self) -> Result<T, Diagnostic> {
        Ok(self.read().await?.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
    }

    pub(crate) async fn write(&mut self, value: &[u8]) -> Result<(), Fault> {
        let written = self.call(self.store.storage.put(&self.key, value, self.version.as_deref())).await?;
        self.version = Some(written.ok_or(Fault::Overtaken)?);
        Ok(())
    }

    pub(crate) async fn write_json(&mut self, value: &impl Serialize) -> Result<(), Fault> {
        self.write(&serde_json::to_vec_pretty(value).expect("it holds only text and numbers")).await
    }

    pub(crate) async fn remove(&mut self) -> Result<(), Diagnostic> {
        let Some(version) = self.version.take() else { return Ok(()) };
        self.call(self.store.storage.delete(&self.key, &version)).await
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, StorageError>>) -> Result<T, Diagnostic> {
        let late = |_| Err(format!("it gave no answer in {} seconds", PATIENCE.as_secs()).into());
        tokio::time::timeout(PATIENCE, call).await.unwrap_or_else(late).map_err(|error| {
            match error.downcast() {
                Ok(diagnostic) => *diagnostic,
                Err(error) => {
                    let remedy = "check the storage that the replicas share, and the way to it";
                    Diagnostic::error(UNUSABLE, format!("cannot use the storage: {error}"), remedy)
                        .at(&self.origin())
                }
            }
        })
    }
}

const PATIENCE: Duration = Duration::from_secs(10);
