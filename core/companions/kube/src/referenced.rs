//! Secrets and ConfigMaps: the names of all, and the content of those that the translation asks for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kube::api::GetParams;
use kube::core::Request;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;

use crate::api::{self, FORBIDDEN, NOT_FOUND};
use crate::kinds::Key;
use crate::lenient::Lenient;
use crate::message::{Link, Message, Revision, Task};

pub(crate) struct Referenced {
    known: HashMap<Key, Revision>,
    wanted: HashSet<Key>,
    /// For each that is both known and wanted, the task that fetches it, and the way to tell that of a new revision.
    fetches: HashMap<Key, (AbortHandle, watch::Sender<Revision>)>,
    /// Those whose first fetch has not ended.
    awaited: HashSet<Key>,
    turns: Arc<Semaphore>,
    link: Link,
}

impl Referenced {
    pub(crate) fn new(link: Link) -> Self {
        let (known, wanted, fetches, awaited) = Default::default();
        Self { known, wanted, fetches, awaited, turns: Semaphore::new(AT_ONCE).into(), link }
    }

    pub(crate) fn observe(&mut self, key: Key, revision: Revision) {
        if self.known.insert(key.clone(), revision.clone()).as_ref() != Some(&revision)
            && self.wanted.contains(&key)
        {
            self.fetch(key, revision);
        }
    }

    pub(crate) fn forget(&mut self, key: &Key) {
        self.known.remove(key);
        self.cancel(key);
    }

    /// Gives those that are no longer wanted.
    pub(crate) fn want(&mut self, wanted: HashSet<Key>) -> Vec<Key> {
        let earlier = std::mem::take(&mut self.wanted);
        for key in wanted.difference(&earlier) {
            if let Some(revision) = self.known.get(key) {
                self.fetch(key.clone(), revision.clone());
            }
        }
        let dropped = Vec::from_iter(earlier.into_iter().filter(|key| !wanted.contains(key)));
        dropped.iter().for_each(|key| self.cancel(key));
        self.wanted = wanted;
        dropped
    }

    /// Whether the answer to a fetch is still of use. One may arrive after the deletion that followed it.
    pub(crate) fn accept(&mut self, key: &Key, revision: &Revision) -> bool {
        let is_current =
            self.fetches.contains_key(key) && self.known.get(key).is_some_and(|now| now.uid == revision.uid);
        if is_current {
            self.awaited.remove(key);
        }
        is_current
    }

    /// Whether a translation would call something missing that exists.
    pub(crate) fn is_incomplete(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub(crate) fn is_fetching(&self, key: &Key) -> bool {
        self.fetches.contains_key(key)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.known.keys()
    }

    fn fetch(&mut self, key: Key, revision: Revision) {
        if let Some((_, news)) = self.fetches.get(&key) {
            news.send_replace(revision);
            return;
        }
        let (news, revisions) = watch::channel(revision);
        let task =
            self.link.runtime.spawn(follow(self.link.clone(), self.turns.clone(), key.clone(), revisions));
        self.fetches.insert(key.clone(), (task.abort_handle(), news));
        self.awaited.insert(key);
    }

    fn cancel(&mut self, key: &Key) {
        self.awaited.remove(key);
        self.fetches.remove(key).inspect(|(task, _)| task.abort());
    }
}

/// A fetch under way is finished first, or an object that keeps changing would never be read.
async fn follow(link: Link, turns: Arc<Semaphore>, key: Key, mut revisions: watch::Receiver<Revision>) {
    loop {
        let revision = revisions.borrow_and_update().clone();
        fetch(&link, &turns, &key, revision).await;
        if revisions.changed().await.is_err() {
            return;
        }
    }
}

/// A plain `get` is a consistent read, so it gives `revision` or a later one.
async fn fetch(link: &Link, turns: &Semaphore, key: &Key, revision: Revision) {
    let collection = Request::new(format!("/api/v1/namespaces/{}/{}", key.namespace, key.kind.plural));
    let content = loop {
        let turn = turns.acquire().await;
        // As text, since kube logs an answer that it cannot parse.
        let get = async {
            let request =
                collection.get(&key.name, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
            let text = link.client.request_text(request).await?;
            serde_json::from_str::<Lenient<false>>(&text).map_err(kube::Error::SerdeError)
        };
        let failure =
            match api::call("get", format!("{} in namespace {}", key.kind, key.namespace), get).await {
                Ok(object) => break Some(manifest(key, &Value::Object(object.body))),
                Err(failure) if failure.code == Some(NOT_FOUND) => break None,
                Err(failure) => failure,
            };
        drop(turn);
        link.fault(Task::Fetch(key.clone()), &failure.finding);
        // Its earlier content may hold a CA that has since been taken out.
        if failure.code == Some(FORBIDDEN) {
            link.send(Message::Fetched(key.clone(), revision.clone(), None));
        }
        failure.back_off().await;
    };
    link.mended(Task::Fetch(key.clone()));
    link.send(Message::Fetched(key.clone(), revision, content));
}

fn manifest(key: &Key, object: &Value) -> String {
    let metadata = json!({"namespace": key.namespace, "name": key.name});
    let (data, binary) = (&object["data"], &object["binaryData"]);
    json!({"apiVersion": "v1", "kind": key.kind.name, "metadata": metadata, "data": data, "binaryData": binary})
        .to_string()
}

const AT_ONCE: usize = 16;
