//! References between objects, and the grants that let them cross a namespace.

use std::fmt;

use super::manifests::{Kind, Object};
use super::status::Fault;
use crate::config::Source;
use crate::sources::tree::Field;
use crate::{Diagnostic, Origin};

/// One object's pointer to another.
#[derive(Clone)]
pub(super) struct Reference<'a> {
    group: &'a str,
    pub(super) kind_name: &'a str,
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
    origin: Origin,
}

impl<'a> Reference<'a> {
    pub(super) const KEYS: &'static [&'static str] = &["group", "kind", "name", "namespace"];

    /// What it leaves out is the `default` kind, in the namespace of the object that it is `from`.
    pub(super) fn read(field: Field<'a>, default: Kind, from: &'a Object) -> Self {
        Self {
            group: field.expect_map().text_at("group").unwrap_or(default.group()),
            kind_name: field.text_at("kind").unwrap_or(default.name()),
            namespace: field.text_at("namespace").filter(|name| !name.is_empty()).unwrap_or(&from.namespace),
            name: field.require("name").and_then(Field::text).unwrap_or_default(),
            origin: field.origin(),
        }
    }

    pub(super) fn to(object: &'a Object) -> Self {
        let Object { kind, namespace, name, origin, .. } = object;
        Self { group: kind.group(), kind_name: kind.name(), namespace, name, origin: origin.clone() }
    }

    pub(super) fn service(from: &'a Object, name: &'a str, origin: Origin) -> Self {
        Self {
            group: Kind::Service.group(),
            kind_name: Kind::Service.name(),
            namespace: &from.namespace,
            name,
            origin,
        }
    }

    /// Like `read`, for a type of reference that cannot leave its namespace.
    pub(super) fn local(field: Field<'a>, default: Kind, from: &'a Object) -> Self {
        let reference = Self::read(field, default, from);
        if reference.namespace != from.namespace {
            field.invalid(
                format!("{reference} is in another namespace"),
                "copy it here, and remove `namespace`",
            );
        }
        reference
    }

    pub(super) fn kind(&self) -> Option<Kind> {
        Kind::of(self.group, self.kind_name)
    }

    /// Whether it names a Service, or would but for a slip. The group of any other API has a dot, and is none that we read.
    pub(super) fn may_mean_a_service(&self) -> bool {
        !self.group.contains('.')
            || self.kind().is_some()
            || self.kind_name.eq_ignore_ascii_case(Kind::Service.name())
    }

    pub(super) fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub(super) fn is(&self, object: &Object) -> bool {
        (self.kind(), self.namespace, self.name) == (Some(object.kind), &object.namespace, &object.name)
    }

    pub(super) fn to_json(&self) -> serde_json::Value {
        serde_json::json!({"group": self.group, "kind": self.kind_name, "namespace": self.namespace, "name": self.name})
    }

    pub(super) fn fault(&self, reason: &'static str, fault: &str, remedy: impl Into<String>) -> Fault {
        let cause = Diagnostic::error(UNRESOLVED, format!("{self} {fault}"), remedy);
        Fault { reason, cause: cause.at(&self.origin) }
    }

    pub(super) fn missing(&self, reason: &'static str) -> Fault {
        self.fault(reason, "does not exist", "add it, or correct the name or namespace")
    }

    pub(super) fn unusable(&self, reason: &'static str, code: &'static str, cause: &Diagnostic) -> Fault {
        let message = format!("{self} cannot be used: {}", cause.message());
        Fault { reason, cause: Diagnostic::error(code, message, cause.remedy()).at(&self.origin) }
    }

    pub(super) fn source(&self, key: &str, bytes: &[u8]) -> Source {
        Source::bytes(format!("{self} {key}"), bytes)
    }
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = if self.kind().is_some() || self.group.is_empty() { "" } else { self.group };
        let dot = if group.is_empty() { "" } else { "." };
        format!("{}{dot}{group} {}", self.kind_name, self.id()).escape_debug().fmt(f)
    }
}

/// A ReferenceGrant.
pub(super) struct Grant<'a> {
    /// Kinds and their namespaces.
    from: Vec<(Option<Kind>, &'a str)>,
    /// Groups, kinds and, unless all are meant, names.
    to: Vec<(&'a str, &'a str, Option<&'a str>)>,
}

impl<'a> Grant<'a> {
    pub(super) fn read(object: Field<'a>) -> Self {
        let group = |entry: Field<'a>| entry.text_at("group").unwrap_or_default();
        let text = |entry: Field<'a>, key| entry.require(key).and_then(Field::text).unwrap_or_default();
        let from = |entry| (Kind::of(group(entry), text(entry, "kind")), text(entry, "namespace"));
        let to = |entry: Field<'a>| {
            // Without `name` it grants every object of the kind, so no slip may pass for leaving it out.
            let name = entry.only(&["group", "kind", "name"]).get("name").and_then(Field::text);
            (group(entry), text(entry, "kind"), name)
        };
        if let Some(spec) = object.at("spec") {
            spec.only(&["from", "to"]);
        }
        Self {
            from: object.each("spec.from").map(Field::expect_map).map(from).collect(),
            to: object.each("spec.to").map(to).collect(),
        }
    }

    pub(super) fn covers(&self, from: &Object, to: &Reference<'_>) -> bool {
        self.from.contains(&(Some(from.kind), &from.namespace))
            && [None, Some(to.name)].into_iter().any(|name| self.to.contains(&(to.group, to.kind_name, name)))
    }
}

pub(super) const UNRESOLVED: &str = "unresolved_reference";
