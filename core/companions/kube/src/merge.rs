//! Our part of a status, put into what an object has now.

use serde_json::{Map, Value};

use crate::kinds::Role;

pub(crate) struct Merge<'a> {
    pub(crate) controller: &'a str,
    /// In RFC 3339, for the conditions that change.
    pub(crate) now: &'a str,
}

impl Merge<'_> {
    /// The top-level fields of the status that have to change. Without `wanted`, the object is not ours, or no longer.
    pub(crate) fn changes(&self, role: Role, current: &Value, wanted: Option<Value>) -> Map<String, Value> {
        let mut fields = if let Some(Value::Object(fields)) = wanted { fields } else { Map::new() };
        if let Role::Shared(list) = role {
            let entries = self.entries(items(&current[list]), fields.remove(list).unwrap_or_default());
            fields.extend((entries != items(&current[list])).then(|| (list.into(), entries.into())));
            return fields;
        }
        if let Some(conditions) = fields.get_mut("conditions") {
            self.conditions(conditions, &current["conditions"]);
        }
        for listener in fields.get_mut("listeners").and_then(Value::as_array_mut).into_iter().flatten() {
            // Those of v1alpha1 have no names.
            let is_same =
                |old: &&Value| ["name", "port", "hostname"].iter().all(|key| old[key] == listener[key]);
            let old = items(&current["listeners"]).iter().find(is_same).unwrap_or(&Value::Null);
            self.conditions(&mut listener["conditions"], &old["conditions"]);
            listener
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        }
        fields.retain(|key, value| *value != current[key]);
        fields
    }

    /// Every entry that stays keeps its place, so that two controllers never reorder each other's.
    fn entries(&self, current: &[Value], wanted: Value) -> Vec<Value> {
        let mut wanted = if let Value::Array(wanted) = wanted { wanted } else { Vec::new() };
        let mut entries = Vec::new();
        for old in current {
            if old["controllerName"] != self.controller && old["gatewayRef"]["controller"] != self.controller
            {
                entries.push(old.clone());
            } else if let Some(at) =
                wanted.iter().position(|new| SUBJECTS.iter().all(|key| new[key] == old[key]))
            {
                let mut new = wanted.remove(at);
                self.conditions(&mut new["conditions"], &old["conditions"]);
                entries.push(new);
            }
        }
        wanted.iter_mut().for_each(|new| self.conditions(&mut new["conditions"], &Value::Null));
        entries.append(&mut wanted);
        entries
    }

    /// A condition keeps its time for as long as it keeps its status. Those of other types than ours stay as they are.
    fn conditions(&self, conditions: &mut Value, current: &Value) {
        let (Value::Array(conditions), current) = (conditions, items(current)) else { return };
        for new in conditions.iter_mut() {
            let old = current.iter().find(|old| old["type"] == new["type"] && old["status"] == new["status"]);
            new["lastTransitionTime"] = old.map_or(self.now.into(), |old| old["lastTransitionTime"].clone());
        }
        let is_ours = |old: &Value| {
            old["type"]
                .as_str()
                .is_some_and(|name| OPTIONAL.contains(&name) || name.starts_with("handclasp.rs/"))
                || conditions.iter().any(|new| new["type"] == old["type"])
        };
        conditions.extend(Vec::from_iter(current.iter().filter(|old| !is_ours(old)).cloned()));
        conditions.sort_by_key(|new| {
            current.iter().position(|old| old["type"] == new["type"]).unwrap_or(usize::MAX)
        });
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Where an entry says which parent it is about.
const SUBJECTS: [&str; 3] = ["parentRef", "ancestorRef", "gatewayRef"];
/// The conditions that the translation sets only at times.
const OPTIONAL: [&str; 4] =
    ["Conflicted", "InsecureFrontendValidationMode", "OverlappingTLSConfig", "ResolvedRefs"];
