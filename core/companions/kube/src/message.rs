//! What the tasks that talk to the API server tell the reconciler.

use std::sync::mpsc;

use handclasp::Diagnostic;
use kube::Client;
use kube::api::ObjectMeta;
use serde_json::{Map, Value, json};
use tokio::runtime::Handle;

use crate::kinds::{Key, Kind, Role};

pub(crate) enum Message {
    /// Every object of a kind, in that version of it. Without a version, the cluster has no such kind.
    Listed(&'static Kind, Option<&'static str>, Vec<Object>),
    Changed(Object),
    Deleted(Key),
    /// The content of a Secret or ConfigMap, asked for at that revision. None if it is gone or forbidden.
    Fetched(Key, Revision, Option<String>),
    /// The end of a write of a status. Unless it failed, with the versions that need no other.
    Written(Key, Option<Vec<String>>),
    /// What is wrong with a task now, if anything.
    Fault(Task, Option<Diagnostic>),
    Leading(bool),
    Stop,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    Watch(&'static Kind),
    Lease,
    Fetch(Key),
    Write(Key),
}

/// A task's ways to the API server and to the reconciler.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) client: Client,
    pub(crate) runtime: Handle,
    pub(crate) reconciler: mpsc::Sender<Message>,
}

impl Link {
    /// It goes nowhere once the reconciler has stopped, and the tasks are then about to be dropped.
    pub(crate) fn send(&self, message: Message) {
        let _ = self.reconciler.send(message);
    }

    pub(crate) fn fault(&self, task: Task, finding: &Diagnostic) {
        self.send(Message::Fault(task, Some(finding.clone())));
    }

    pub(crate) fn mended(&self, task: Task) {
        self.send(Message::Fault(task, None));
    }
}

/// One version of an object, cut down to what is used.
pub(crate) struct Object {
    pub(crate) key: Key,
    pub(crate) revision: Revision,
    /// What the translation reads, in JSON. A write of its status, by us or anyone, leaves this the same.
    pub(crate) manifest: String,
    /// In JSON, for a kind whose status we write.
    pub(crate) status: Option<String>,
    /// The Service that it is, or that it lists endpoints of.
    pub(crate) service: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Revision {
    pub(crate) uid: String,
    /// Opaque: it can only be equal to another, or not.
    pub(crate) version: String,
}

impl Object {
    pub(crate) fn new(
        kind: &'static Kind,
        metadata: ObjectMeta,
        mut body: Map<String, Value>,
        version: &str,
    ) -> Self {
        let ObjectMeta {
            name, namespace, uid, resource_version, creation_timestamp, generation, labels, ..
        } = metadata;
        let key = Key { kind, namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() };
        let service = match kind.name {
            "Service" => Some(key.name.clone()),
            _ => labels.as_ref().and_then(|labels| labels.get("kubernetes.io/service-name").cloned()),
        };
        let status = matches!(kind.role, Role::Owned | Role::Shared(_))
            .then(|| body.remove("status").unwrap_or_default().to_string());
        let metadata = json!({
            "name": key.name, "namespace": key.namespace, "labels": labels,
            "creationTimestamp": creation_timestamp, "generation": generation,
        });
        body.insert("apiVersion".into(), kind.resource(version).api_version.into());
        body.insert("kind".into(), kind.name.into());
        body.insert("metadata".into(), metadata);
        let revision =
            Revision { uid: uid.unwrap_or_default(), version: resource_version.unwrap_or_default() };
        Self { key, revision, manifest: Value::Object(body).to_string(), status, service }
    }
}
