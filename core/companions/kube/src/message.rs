//! What the tasks that talk to the API server tell the reconciler.

use std::sync::{Arc, mpsc};

use handclasp::config::ConfigBuilder;
use handclasp::{Diagnostic, Diagnostics};
use kube::Client;
use kube::api::ObjectMeta;
use serde_json::{Map, Value, json};
use tokio::runtime::Handle;

use crate::kinds::{Key, Kind, Role, Scope};

pub(crate) enum Message {
    /// Every object of a scope, in that version of it. Without a version, the cluster has no such kind.
    Listed(Scope, Option<&'static str>, Vec<Object>),
    Changed(Object),
    Deleted(Key),
    /// The content of a Secret or ConfigMap, asked for at that revision. None if it is gone or forbidden.
    Fetched(Key, Revision, Option<String>),
    /// The end of a write of a status. Unless it failed, with the versions that need no other.
    Written(Key, Option<Vec<String>>),
    /// What is wrong with a task now, if anything.
    Fault(Task, Option<Diagnostic>),
    /// The status of this object may be written again.
    Rested(Key),
    Defaults(Result<Box<ConfigBuilder>, Diagnostics>),
    Leading(bool),
    Stop,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    Watch(Scope),
    /// Reading which release the CRDs are of.
    Version,
    Lease,
    Fetch(Key),
    Write(Key),
}

/// A task's ways to the API server and to the reconciler.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) client: Client,
    pub(crate) runtime: Handle,
    pub(crate) controller: Arc<str>,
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
    /// For a kind whose status we write.
    pub(crate) status: Option<Observed>,
    /// The Service that it is, or that it lists endpoints of.
    pub(crate) service: Option<String>,
}

/// The parts of an object that we write, as they are now.
pub(crate) struct Observed {
    /// In JSON.
    pub(crate) status: String,
    pub(crate) generation: Option<i64>,
    pub(crate) finalizers: Vec<String>,
    pub(crate) is_deleted: bool,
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
        controller: &str,
    ) -> Self {
        let ObjectMeta {
            name,
            namespace,
            uid,
            resource_version,
            creation_timestamp,
            generation,
            labels,
            annotations,
            finalizers,
            deletion_timestamp,
            ..
        } = metadata;
        let key = Key { kind, namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() };
        let service = match kind.name {
            "Service" => Some(key.name.clone()),
            _ => labels.as_ref().and_then(|labels| labels.get("kubernetes.io/service-name").cloned()),
        };
        let status = matches!(kind.role, Role::Owned | Role::Shared(_))
            .then(|| body.remove("status").unwrap_or_default());
        // They take up the room that a policy's status has for Gateways.
        let ancestors = status.iter().filter_map(|status| status["ancestors"].as_array()).flatten();
        let others =
            Vec::from_iter(ancestors.filter(|each| each["controllerName"] != controller).map(|_| json!({})));
        body.extend((!others.is_empty()).then(|| ("status".into(), json!({"ancestors": others}))));
        let (finalizers, is_deleted) = (finalizers.unwrap_or_default(), deletion_timestamp.is_some());
        let status =
            status.map(|status| Observed { status: status.to_string(), generation, finalizers, is_deleted });
        let metadata = json!({
            "name": key.name, "namespace": key.namespace, "labels": labels,
            "creationTimestamp": creation_timestamp, "generation": generation,
            "annotations": annotations.filter(|_| kind.role == Role::Definition),
        });
        body.insert("apiVersion".into(), kind.resource(version).api_version.into());
        body.insert("kind".into(), kind.name.into());
        body.insert("metadata".into(), metadata);
        let revision =
            Revision { uid: uid.unwrap_or_default(), version: resource_version.unwrap_or_default() };
        Self { key, revision, manifest: Value::Object(body).to_string(), status, service }
    }
}
