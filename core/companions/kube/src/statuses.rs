//! Bringing the status of each object in line with the last translation.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use handclasp::gateway::ObjectStatus;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::api::{self, CONFLICT, NOT_FOUND};
use crate::kinds::{Key, Kind};
use crate::merge::Merge;
use crate::message::{Link, Message, Observed, Task};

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
    observed: Observed,
    rewrites: Rewrites,
    /// The versions before and after our write of what is wanted. A CRD that drops a field must not get it for ever.
    done_at: Vec<String>,
}

/// How often what is wanted has been written. Another writer that keeps undoing it gets ever rarer answers.
#[derive(Default)]
struct Rewrites {
    count: u32,
    last: Option<Instant>,
    has_timer: bool,
}

impl Rewrites {
    /// How long until it may be written. If that is now, the write is counted.
    fn wait(&mut self) -> Duration {
        let since = self.last.map_or(Duration::MAX, |last| last.elapsed());
        if since > 2 * LONGEST_REST {
            self.count = 0;
        }
        let rest =
            self.count.checked_sub(2).map_or(Duration::ZERO, |more| Duration::from_secs(1 << more.min(8)));
        let left = rest.min(LONGEST_REST).saturating_sub(since);
        if left.is_zero() {
            (self.count, self.last) = (self.count + 1, Some(Instant::now()));
        }
        left
    }
}

enum Change {
    Status(Value),
    Finalizers(Value),
}

struct Write {
    is_retry: bool,
    /// Something else is wanted by now.
    is_outdated: bool,
}

impl Statuses {
    /// `api_version` is without the group.
    pub(crate) fn observe(
        &mut self,
        key: Key,
        api_version: &'static str,
        version: String,
        observed: Observed,
    ) {
        let (done_at, rewrites) =
            self.current.remove(&key).map(|old| (old.done_at, old.rewrites)).unwrap_or_default();
        self.current.insert(key.clone(), Current { api_version, version, observed, rewrites, done_at });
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
                current.rewrites.count = 0;
                self.due.insert(key.clone());
                self.writing.entry(key.clone()).and_modify(|write| write.is_outdated = true);
            }
        }
    }

    pub(crate) fn rested(&mut self, key: Key) {
        self.current.get_mut(&key).into_iter().for_each(|current| current.rewrites.has_timer = false);
        self.due.insert(key);
    }

    /// Whether a status that another replica wrote has a listener served, where ours would not.
    pub(crate) fn promises_more(&self) -> bool {
        let served = |status: &Value, generation: Option<i64>| {
            let listeners = status["listeners"].as_array().into_iter().flatten();
            let conditions = listeners.filter_map(|each| each["conditions"].as_array()).flatten();
            conditions
                .filter(|each| {
                    each["type"] == "Programmed"
                        && each["status"] == "True"
                        && each["observedGeneration"] == json!(generation)
                })
                .count()
        };
        self.wanted
            .iter()
            .filter_map(|(key, ours)| Some((&self.current.get(key)?.observed, ours.to_json())))
            .any(|(theirs, ours)| {
                let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
                ours.contains("PortUnavailable")
                    && served(&parse(&theirs.status), theirs.generation)
                        > served(&parse(&ours)["status"], theirs.generation)
            })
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
    pub(crate) fn write(&mut self, link: &Link) {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        while self.writing.len() < AT_ONCE {
            let due = self.due.extract_if(.., |key| !self.writing.contains_key(key)).next();
            let is_retry = due.is_none();
            let Some(key) = due.or_else(|| self.failed.pop_front_if(|_| self.writing.is_empty())) else {
                return;
            };
            let Some(change) = self.change(&key, &link.controller, &now) else {
                link.mended(Task::Write(key));
                continue;
            };
            let current = self.current.get_mut(&key).expect("a change is to what is there");
            let wait = if is_retry { Duration::ZERO } else { current.rewrites.wait() };
            if wait.is_zero() {
                self.writing.insert(key.clone(), Write { is_retry, is_outdated: false });
                link.runtime.spawn(write(
                    link.clone(),
                    key,
                    (current.api_version, current.version.clone()),
                    change,
                    is_retry,
                ));
            } else if !std::mem::replace(&mut current.rewrites.has_timer, true) {
                let link = link.clone();
                link.runtime.clone().spawn(async move {
                    tokio::time::sleep(wait).await;
                    link.send(Message::Rested(key));
                });
            }
        }
    }

    fn change(&self, key: &Key, controller: &str, now: &str) -> Option<Change> {
        let (Current { version, observed, done_at, .. }, wanted) =
            (self.current.get(key)?, self.wanted.get(key));
        if !done_at.contains(version) {
            let parse = |text: &str| serde_json::from_str::<Value>(text).ok();
            let wanted = wanted.and_then(|status| Some(parse(&status.to_json())?["status"].take()));
            let merge = Merge { controller, now, generation: observed.generation };
            let changes = merge.changes(key.kind.role, &parse(&observed.status)?, wanted);
            if !changes.is_empty() {
                return Some(Change::Status(changes.into()));
            }
        }
        let is_in_use = wanted.filter(|status| status.kind() == "GatewayClass")?.is_class_in_use();
        let others = observed.finalizers.iter().map(String::as_str).filter(|name| *name != IN_USE);
        // The server takes no new one on what is being deleted.
        let is_due = is_in_use != observed.finalizers.iter().any(|name| name == IN_USE)
            && !(is_in_use && observed.is_deleted);
        is_due.then(|| Change::Finalizers(others.chain(is_in_use.then_some(IN_USE)).collect()))
    }
}

async fn write(link: Link, key: Key, (api_version, version): (&str, String), change: Change, is_retry: bool) {
    let (api, params) = (
        api::of(&link.client, &key, api_version),
        PatchParams { field_manager: Some("handclasp".into()), ..PatchParams::default() },
    );
    // With the version, the server refuses it if anyone has changed the object since.
    let outcome = match &change {
        Change::Status(status) => {
            let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "status": status}));
            api::call("patch", format!("{}/status", key.kind), api.patch_status(&key.name, &params, &patch))
                .await
        }
        Change::Finalizers(all) => {
            let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version, "finalizers": all}}));
            api::call("patch", format!("{} {}", key.kind, key.name), api.patch(&key.name, &params, &patch))
                .await
        }
    };
    let mut done_at = vec![version];
    match outcome {
        Ok(object) => done_at.extend(object.metadata.resource_version),
        // The watch is about to bring the news.
        Err(failure) if matches!(failure.code, Some(CONFLICT | NOT_FOUND)) => {}
        Err(failure) => {
            let finding =
                if let Change::Status(_) = change { failure.finding.clone() } else { failure.as_warning() };
            link.fault(Task::Write(key.clone()), &finding);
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
const LONGEST_REST: Duration = Duration::from_secs(60);
/// It keeps a class from being deleted while a Gateway has it.
const IN_USE: &str = "gateway-exists-finalizer.gateway.networking.k8s.io";
