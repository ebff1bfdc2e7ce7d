//! An item of a route's `spec.parentRefs`.

use serde_json::Value;

use super::listener::Listener;
use super::manifests::{Kind, Object};
use super::reference::Reference;
use super::status::Fault;
use crate::Diagnostic;
use crate::sources::tree::Field;

pub(super) struct ParentRef<'a> {
    pub(super) object: Reference<'a>,
    section: Option<&'a str>,
    port: Option<u16>,
}

impl<'a> ParentRef<'a> {
    pub(super) fn read(field: Field<'a>, route: &'a Object) -> Self {
        Self {
            object: Reference::read(field, Kind::Gateway, route),
            section: field.text_at("sectionName"),
            port: field.at("port").and_then(Field::port),
        }
    }

    pub(super) fn key(&self) -> (Option<Kind>, String) {
        (self.object.kind(), self.object.id())
    }

    pub(super) fn names(&self, listener: &Listener<'_>) -> bool {
        self.section.is_none_or(|name| name == listener.name)
            && self.port.is_none_or(|port| Some(port) == listener.port)
    }

    /// Narrows `places` to the `wanted` listeners. If none is left, `fault` says what none of them does.
    pub(super) fn keep(
        &self,
        places: &mut Vec<usize>,
        wanted: impl Fn(usize) -> bool,
        reason: &'static str,
        fault: &str,
        remedy: &str,
    ) -> Result<(), Fault> {
        places.retain(|at| wanted(*at));
        if !places.is_empty() {
            return Ok(());
        }
        let message = format!("no listener of {} {fault}", self.object);
        Err(Fault { reason, cause: Diagnostic::error("route_not_accepted", message, remedy) })
    }

    pub(super) fn to_json(&self) -> Value {
        let mut value = self.object.to_json();
        self.section.inspect(|name| value["sectionName"] = (*name).into());
        self.port.inspect(|port| value["port"] = (*port).into());
        value
    }
}
