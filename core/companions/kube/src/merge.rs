//! Our part of a status, put into what an object has now.

use serde_json::{Map, Value, json};

use crate::kinds::Role;

pub(crate) struct Merge<'a> {
    pub(crate) controller: &'a str,
    /// In RFC 3339, for the conditions that change.
    pub(crate) now: &'a str,
    pub(crate) generation: Option<i64>,
}

impl Merge<'_> {
    /// The top-level fields of the status that have to change. Without `wanted`, the object is not ours, or no longer.
    pub(crate) fn changes(&self, role: Role, current: &Value, wanted: Option<Value>) -> Map<String, Value> {
        let wanted = wanted.or_else(|| self.retraction(current));
        let mut fields = if let Some(Value::Object(fields)) = wanted { fields } else { Map::new() };
        if let Role::Shared(list) = role {
            // The API's caps. Ours that are new come last, and a longer list would be refused whole.
            let mut entries = self.entries(items(&current[list]), fields.remove(list).unwrap_or_default());
            entries.truncate(items(&current[list]).len().max(if list == "ancestors" { 16 } else { 32 }));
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
        fields.retain(|key, value| {
            *value != current[key] && (!current[key].is_null() || key != "addresses" || *value != json!([]))
        });
        fields
    }

    /// The status for a Gateway or a set that still says that we serve it, as after its class or its parent has gone.
    fn retraction(&self, current: &Value) -> Option<Value> {
        let all = [current]
            .into_iter()
            .chain(items(&current["listeners"]))
            .flat_map(|each| items(&each["conditions"]));
        let names_us = |each: &&Value| {
            each["message"].as_str().and_then(|text| text.strip_prefix("served by ")) == Some(self.controller)
        };
        let served = all.filter(names_us).find_map(|each| each["type"].as_str())?;
        let condition = |kind: &str, status| {
            let message = format!("{} no longer serves it; check its class or its parent", self.controller);
            json!({"type": kind, "status": status, "reason": "Pending", "message": message, "observedGeneration": self.generation})
        };
        let accepted = if served == "Ready" { "Scheduled" } else { "Accepted" };
        let mut status = json!({"conditions": [condition(accepted, "Unknown"), condition(served, "False")], "listeners": []});
        if !current["addresses"].is_null() {
            status["addresses"] = json!([]);
        }
        Some(status)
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
const OPTIONAL: [&str; 5] = [
    "Conflicted",
    "SupportedVersion",
    "InsecureFrontendValidationMode",
    "OverlappingTLSConfig",
    "ResolvedRefs",
];
