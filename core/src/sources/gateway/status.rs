//! Conditions, in the API's own shape, and the diagnostics that go with them.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::Options;
use super::manifests::{Kind, Object};
use crate::{Diagnostic, Diagnostics, Severity};

/// The `status` of one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectStatus {
    kind: Kind,
    api_version: String,
    namespace: String,
    name: String,
    status: Status,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
enum Status {
    Own(OwnStatus),
    /// That of a route or a policy: one list, with an entry for each of its parents.
    Entries(BTreeMap<&'static str, Vec<Value>>),
}

/// That of a GatewayClass, a Gateway or a ListenerSet.
///
/// These are structs because, with thousands of listeners, trees of `Value` would be half of a translation's work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct OwnStatus {
    pub(super) conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) listeners: Option<Vec<ListenerStatus>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) attached_listener_sets: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) addresses: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) supported_features: Option<Value>,
    #[serde(skip)]
    pub(super) is_in_use: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(super) enum ListenerStatus {
    Named {
        name: String,
        supported_kinds: Vec<RouteKind>,
        attached_routes: usize,
        conditions: Vec<Condition>,
    },
    Alpha {
        port: Option<u16>,
        protocol: Option<&'static str>,
        hostname: Option<String>,
        conditions: Vec<Condition>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct RouteKind {
    pub(super) group: &'static str,
    pub(super) kind: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Condition {
    r#type: &'static str,
    status: &'static str,
    reason: &'static str,
    message: String,
    #[serde(rename = "observedGeneration", skip_serializing_if = "Option::is_none")]
    generation: Option<u64>,
}

impl ObjectStatus {
    /// Such as `gateway.networking.k8s.io/v1`.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// Such as `Gateway` or `TLSRoute`.
    pub fn kind(&self) -> &str {
        self.kind.name()
    }

    /// The object's namespace. A GatewayClass has an empty one.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a GatewayClass that some Gateway has, which a controller should keep from being deleted.
    pub fn is_class_in_use(&self) -> bool {
        matches!(self.status, Status::Own(OwnStatus { is_in_use: true, .. }))
    }

    /// The object as JSON, with `apiVersion`, `kind`, `metadata` and `status`.
    ///
    /// Conditions have no `lastTransitionTime`: only a controller, which holds the earlier status, knows it.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Whole<'a> {
            api_version: &'a str,
            kind: &'a str,
            metadata: Value,
            status: &'a Status,
        }
        let metadata = json!({"name": self.name, "namespace": self.namespace});
        let whole =
            Whole { api_version: &self.api_version, kind: self.kind(), metadata, status: &self.status };
        serde_json::to_string(&whole).expect("every key is text")
    }

    fn order(&self) -> (Kind, &str, &str) {
        (self.kind, &self.namespace, &self.name)
    }
}

/// What one translation has to say.
pub(super) struct Report {
    /// The name that the statuses of routes and policies give as their writer's.
    pub(super) controller: String,
    objects: Vec<ObjectStatus>,
    pub(super) diagnostics: Diagnostics,
}

impl Report {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            controller: options.controller.clone(),
            objects: Vec::new(),
            diagnostics: Diagnostics::default(),
        }
    }

    pub(super) fn status(&mut self, object: &Object, status: OwnStatus) {
        self.push(object, Status::Own(status));
    }

    pub(super) fn entries(&mut self, object: &Object, key: &'static str, entries: Vec<Value>) {
        self.push(object, Status::Entries([(key, entries)].into()));
    }

    fn push(&mut self, object: &Object, status: Status) {
        let [api_version, namespace, name] =
            [&object.api_version, &object.namespace, &object.name].map(Clone::clone);
        self.objects.push(ObjectStatus { kind: object.kind, api_version, namespace, name, status });
    }

    /// A route or a policy that several Gateways have spoken of gets one status, with the entries of them all.
    pub(super) fn finish(mut self) -> (Vec<ObjectStatus>, Diagnostics) {
        self.objects.sort_by(|a, b| a.order().cmp(&b.order()));
        self.objects.dedup_by(|later, first| {
            let is_same = later.order() == first.order();
            if is_same
                && let (Status::Entries(own), Status::Entries(more)) = (&mut first.status, &mut later.status)
            {
                more.iter_mut().for_each(|(key, entries)| own.entry(key).or_default().append(entries));
            }
            is_same
        });
        (self.objects, self.diagnostics)
    }

    /// Starts the conditions of `object`, or of its listener of that name.
    pub(super) fn conditions<'a>(
        &'a mut self,
        object: &'a Object,
        listener: Option<&'a str>,
    ) -> Conditions<'a> {
        Conditions {
            controller: &self.controller,
            diagnostics: &mut self.diagnostics,
            object,
            listener,
            list: Vec::new(),
        }
    }
}

pub(super) struct Conditions<'a> {
    controller: &'a str,
    diagnostics: &'a mut Diagnostics,
    object: &'a Object,
    listener: Option<&'a str>,
    list: Vec<Condition>,
}

impl Conditions<'_> {
    /// A condition that is True, with its own name as the reason, unless there are `faults`.
    pub(super) fn unless(&mut self, kind: &'static str, faults: &[Fault]) {
        match faults {
            [] => self.set(kind, true, kind, ""),
            _ => self.raise(kind, false, faults),
        }
    }

    /// Says that it is served. The message ends in the controller's name, so that it can later tell what to take back.
    pub(super) fn served(&mut self, kind: &'static str) {
        self.set(kind, true, kind, &format!("served by {}", self.controller));
    }

    /// A condition that `faults` cause, if there are any. Each is also a diagnostic.
    pub(super) fn raise(&mut self, kind: &'static str, status: bool, faults: &[Fault]) {
        self.repeat(kind, status, faults);
        for Fault { reason, cause } in faults {
            let part =
                self.listener.map(|name| format!(", listener {}", name.escape_debug())).unwrap_or_default();
            let message =
                format!("{}{part}: {kind}={}/{reason}: {}", self.object, word(status), cause.message());
            let diagnostic = match cause.severity() {
                Severity::Error => Diagnostic::error(cause.code(), message, cause.remedy()),
                _ => Diagnostic::warning(cause.code(), message, cause.remedy()),
            };
            let origin = cause.origin().file().map_or(&self.object.origin, |_| cause.origin());
            self.diagnostics.push(diagnostic.at(origin));
        }
    }

    /// The same, for faults that another condition has already reported.
    pub(super) fn repeat(&mut self, kind: &'static str, status: bool, faults: &[Fault]) {
        // A missing grant goes first, so that a reason never tells whether the target exists.
        let leading = faults.iter().find(|fault| fault.reason == NOT_PERMITTED).or(faults.first());
        if let Some(Fault { reason, .. }) = leading {
            let messages =
                Vec::from_iter(faults.iter().take(MAX_MESSAGES).map(|fault| fault.cause.message()));
            self.set(kind, status, reason, &messages.join("; "));
        }
    }

    pub(super) fn set(&mut self, kind: &'static str, status: bool, reason: &'static str, message: &str) {
        let (message, generation) = (message.into(), self.object.generation);
        self.list.push(Condition { r#type: kind, status: word(status), reason, message, generation });
    }

    pub(super) fn finish(self) -> Vec<Condition> {
        self.list
    }
}

/// Something wrong, under the reason that the API has for it.
#[derive(Clone)]
pub(super) struct Fault {
    pub(super) reason: &'static str,
    pub(super) cause: Diagnostic,
}

impl Fault {
    pub(super) fn all(reason: &'static str, causes: Vec<Diagnostic>) -> Vec<Self> {
        causes.into_iter().map(|cause| Self { reason, cause }).collect()
    }
}

fn word(status: bool) -> &'static str {
    if status { "True" } else { "False" }
}

pub(super) const NOT_PERMITTED: &str = "RefNotPermitted";
pub(super) const UNSUPPORTED: &str = "UnsupportedValue";
/// The API caps a message at 32 KiB.
const MAX_MESSAGES: usize = 8;
