//! Bringing the status of each object in line with the last translation.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::SystemTime;

use handclasp::gateway::ObjectStatus;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::api::{self, CONFLICT, NOT_FOUND};
use crate::kinds::{Key, Kind};
use crate::merge::Merge;
use crate::message::{Link, Message, Task};

#[derive(Default)]
pub(crate) struct Statuses {
    current: HashMap<Key, Current>,
    wanted: HashMap<Key, ObjectStatus>,
    /// Those that may differ.
    due: BTreeSet<Key>,
    writing: HashMap<Key, Write>,
    /// They are tried one at a time and when nothing else is due, until one succeeds.
    failed: VecDeque<Key>,
}

struct Current {
    api_version: &'static str,
    version: String,
    status: String,
    /// The versions before and after our write of what is wanted. A CRD that drops a field must not get it for ever.
    done_at: Vec<String>,
}

struct Write {
    is_retry: bool,
    /// Something else is wanted by now.
    is_outdated: bool,
}

impl Statuses {
    /// `api_version` is without the group.
    pub(crate) fn observe(&mut self, key: Key, api_version: &'static str, version: String, status: String) {
        let done_at = self.current.remove(&key).map(|current| current.done_at).unwrap_or_default();
        self.current.insert(key.clone(), Current { api_version, version, status, done_at });
        self.due.insert(key);
    }

    pub(crate) fn forget(&mut self, key: &Key) {
        self.current.remove(key);
        self.due.remove(key);
    }

    pub(crate) fn want(&mut self, statuses: Vec<ObjectStatus>) {
        let key = |status: &ObjectStatus| {
            Some(Key::new(
                Kind::find(status.api_version(), status.kind())?,
                status.namespace(),
                status.name(),
            ))
        };
        let wanted =
            HashMap::from_iter(statuses.into_iter().filter_map(|status| Some((key(&status)?, status))));
        let earlier = std::mem::replace(&mut self.wanted, wanted);
        let changed =
            self.wanted.iter().filter(|(key, status)| earlier.get(*key) != Some(status)).map(|(key, _)| key);
        for key in changed.chain(earlier.keys().filter(|key| !self.wanted.contains_key(key))) {
            if let Some(current) = self.current.get_mut(key) {
                current.done_at.clear();
                self.due.insert(key.clone());
                self.writing.entry(key.clone()).and_modify(|write| write.is_outdated = true);
            }
        }
    }

    pub(crate) fn finished(&mut self, key: Key, done_at: Option<Vec<String>>) {
        let Some(write) = self.writing.remove(&key) else { return };
        let Some(done_at) = done_at else {
            return self.failed.extend((!self.failed.contains(&key)).then_some(key));
        };
        if write.is_retry {
            self.due.extend(self.failed.drain(..));
        }
        if let Some(current) = self.current.get_mut(&key).filter(|_| !write.is_outdated) {
            current.done_at = done_at;
        }
    }

    /// Starts some of the writes that are due. What is wanted must stem from the objects as they were last observed.
    pub(crate) fn write(&mut self, controller: &str, link: &Link) {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        while self.writing.len() < AT_ONCE {
            let due = self.due.extract_if(.., |key| !self.writing.contains_key(key)).next();
            let is_retry = due.is_none();
            let Some(key) = due.or_else(|| self.failed.pop_front_if(|_| self.writing.is_empty())) else {
                return;
            };
            match self.patch(&key, &Merge { controller, now: &now }) {
                Some((api_version, patch)) => {
                    self.writing.insert(key.clone(), Write { is_retry, is_outdated: false });
                    link.runtime.spawn(write(link.clone(), key, api_version, patch, is_retry));
                }
                None => link.mended(Task::Write(key)),
            }
        }
    }

    fn patch(&self, key: &Key, merge: &Merge<'_>) -> Option<(&'static str, Value)> {
        let current = self.current.get(key).filter(|current| !current.done_at.contains(&current.version))?;
        let parse = |text: &str| serde_json::from_str::<Value>(text).ok();
        let wanted = self.wanted.get(key).and_then(|status| Some(parse(&status.to_json())?["status"].take()));
        let changes = merge.changes(key.kind.role, &parse(&current.status)?, wanted);
        // With the version, the server refuses it if anyone has changed the object since.
        let patch = || json!({"metadata": {"resourceVersion": current.version}, "status": changes});
        (!changes.is_empty()).then(|| (current.api_version, patch()))
    }
}

async fn write(link: Link, key: Key, api_version: &str, patch: Value, is_retry: bool) {
    let mut done_at = Vec::from_iter(patch["metadata"]["resourceVersion"].as_str().map(String::from));
    let (api, patch) = (api::of(&link.client, &key, api_version), Patch::Merge(patch));
    let params = PatchParams { field_manager: Some("handclasp".into()), ..PatchParams::default() };
    match api::call("patch", format!("{}/status", key.kind), api.patch_status(&key.name, &params, &patch))
        .await
    {
        Ok(object) => done_at.extend(object.metadata.resource_version),
        // The watch is about to bring the news.
        Err(failure) if matches!(failure.code, Some(CONFLICT | NOT_FOUND)) => {}
        Err(failure) => {
            link.fault(Task::Write(key.clone()), &failure.finding);
            if is_retry {
                failure.back_off().await;
            }
            return link.send(Message::Written(key, None));
        }
    }
    link.mended(Task::Write(key.clone()));
    link.send(Message::Written(key, Some(done_at)));
}

const AT_ONCE: usize = 4;
