//! The one thread that holds the cluster's state. It takes in what the tasks report, and reloads the engine.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant, SystemTime};

use handclasp::config::ConfigBuilder;
use handclasp::gateway::{Options, Translation};
use handclasp::{Diagnostic, Diagnostics};

use crate::api::UNREACHABLE;
use crate::kinds::{KINDS, Key, Role, Scope};
use crate::message::{Link, Message, Object, Task};
use crate::referenced::Referenced;
use crate::settings::{Health, Settings, Update};
use crate::statuses::Statuses;
use crate::store::Store;

pub(crate) struct Reconciler {
    settings: Settings,
    health: Health,
    link: Link,
    store: Store,
    referenced: Referenced,
    statuses: Statuses,
    /// The scopes that have been listed, each with the version that is watched, if the cluster has it.
    listed: BTreeMap<Scope, Option<&'static str>>,
    scopes: usize,
    /// What is wrong with the file of defaults, whose last good version stays.
    defaults_faults: Diagnostics,
    faults: BTreeMap<Task, Diagnostic>,
    /// The faults and notes that the engine's diagnostics have.
    reported: Vec<Diagnostic>,
    phase: Phase,
}

enum Phase {
    /// The engine and the wanted statuses stem from the objects as they are.
    Applied {
        /// Without its statuses.
        translation: Box<Translation>,
        /// Whether it has certificates that the engine lacks. That changes no status, and needs no translation.
        has_renewals: bool,
    },
    /// The objects as they are make no valid configuration, and the engine has the last one.
    Rejected,
    /// They are applied, but some port could not be bound. It may have been by then.
    Unbound(Instant),
    /// Objects have changed, the first at that time.
    Changed(Instant),
    /// The same, and the translation waits for Secrets or ConfigMaps that it now refers to.
    Fetching(Instant),
}

impl Phase {
    fn has_changes(&self) -> bool {
        matches!(self, Self::Changed(_) | Self::Fetching(_))
    }
}

impl Reconciler {
    pub(crate) fn new(settings: Settings, health: Health, link: Link, scopes: usize) -> Self {
        let (store, statuses, listed, defaults_faults, faults, reported) = Default::default();
        let (referenced, phase) = (Referenced::new(link.clone()), Phase::Changed(Instant::now()));
        Self {
            settings,
            health,
            link,
            store,
            referenced,
            statuses,
            listed,
            scopes,
            defaults_faults,
            faults,
            reported,
            phase,
        }
    }

    pub(crate) fn run(mut self, inbox: &Receiver<Message>) {
        loop {
            let first = match self.phase {
                Phase::Unbound(at) => inbox.recv_timeout(at.saturating_duration_since(Instant::now())).ok(),
                Phase::Fetching(since) if self.health.has_applied() => {
                    inbox.recv_timeout(FETCH_WAIT.saturating_sub(since.elapsed())).ok()
                }
                Phase::Applied { ref translation, .. } if let Some(until) = translation.until => {
                    // The clock may jump.
                    inbox
                        .recv_timeout(
                            until.duration_since(SystemTime::now()).unwrap_or_default().min(BIND_AGAIN),
                        )
                        .ok()
                }
                _ => inbox.recv().ok(),
            };
            let started = Instant::now();
            for message in first.into_iter().chain(inbox.try_iter()) {
                match message {
                    Message::Stop => return,
                    message => self.take(message),
                }
                // A flood of changes must not keep the first of them from taking effect.
                if started.elapsed() > BATCH {
                    break;
                }
            }
            self.reconcile();
        }
    }

    fn take(&mut self, message: Message) {
        let has_changed = match message {
            Message::Defaults(Ok(defaults)) => {
                // The cluster's objects are never held up, so the engine's own guard does not see this change.
                if let Err(faults) = defaults.check_defaults_against(&self.settings.defaults) {
                    return self.note(Message::Defaults(Err(faults)));
                }
                (self.settings.defaults, self.defaults_faults) = (*defaults, Diagnostics::default());
                true
            }
            Message::Listed(scope, version, objects) => self.replace(&scope, version, objects),
            Message::Changed(object) => self.put(object),
            Message::Deleted(key) => self.remove(&key),
            Message::Fetched(key, revision, _) if !self.referenced.accept(&key, &revision) => false,
            Message::Fetched(key, _, Some(manifest)) => {
                self.store.put(&key, &manifest, None) && !self.renew(&key)
            }
            Message::Fetched(key, _, None) => self.store.remove(&key),
            other => return self.note(other),
        };
        if has_changed {
            self.changed();
        }
    }

    fn note(&mut self, message: Message) {
        match message {
            Message::Written(key, done_at) => self.statuses.finished(key, done_at),
            Message::Rested(key) => self.statuses.rested(key),
            Message::Defaults(Err(faults)) => self.defaults_faults = faults,
            Message::Fault(task, Some(finding)) => drop(self.faults.insert(task, finding)),
            Message::Fault(task, None) => drop(self.faults.remove(&task)),
            Message::Leading(is_leader) if self.health.0.leader.swap(is_leader, Relaxed) != is_leader => {
                tracing::info!(leader = is_leader, "the replica that writes status has changed");
            }
            _ => {}
        }
    }

    fn replace(&mut self, scope: &Scope, version: Option<&'static str>, objects: Vec<Object>) -> bool {
        let mut has_changed = self.listed.insert(scope.clone(), version) != Some(version);
        let present = HashSet::<&Key>::from_iter(objects.iter().map(|object| &object.key));
        let known = self.store.keys().chain(self.referenced.keys());
        for key in Vec::from_iter(known.filter(|key| scope.has(key) && !present.contains(key)).cloned()) {
            has_changed |= self.remove(&key);
        }
        objects.into_iter().fold(has_changed, |has_changed, object| self.put(object) | has_changed)
    }

    fn put(&mut self, Object { key, revision, manifest, status, service }: Object) -> bool {
        if key.kind.role == Role::Referenced {
            self.referenced.observe(key, revision);
            return false;
        }
        if let Some((status, api_version)) = status
            .zip(self.listed.iter().find(|(scope, _)| scope.has(&key)).and_then(|(_, version)| *version))
        {
            self.statuses.observe(key.clone(), api_version, revision.version, status);
        }
        self.store.put(&key, &manifest, service)
    }

    fn remove(&mut self, key: &Key) -> bool {
        self.referenced.forget(key);
        self.statuses.forget(key);
        self.store.remove(key)
    }

    fn renew(&mut self, key: &Key) -> bool {
        let Phase::Applied { translation, has_renewals } = &mut self.phase else { return false };
        let is_renewed = self.store.renew(translation, key);
        *has_renewals |= is_renewed;
        is_renewed
    }

    fn changed(&mut self) {
        if !self.phase.has_changes() {
            self.phase = Phase::Changed(Instant::now());
        }
    }

    fn reconcile(&mut self) {
        let (findings, started) = (self.findings(), Instant::now());
        let has_news = findings != self.reported;
        if has_news {
            self.reported = findings;
            self.changed();
        }
        if matches!(&self.phase, Phase::Applied { translation, .. } if translation.until.is_some_and(|until| until <= SystemTime::now()))
        {
            self.changed();
        }
        let is_ready = self.health.has_applied();
        let is_listed = self.listed.len() == self.scopes;
        let waits = |this: &Self, since: Instant| {
            this.referenced.is_incomplete() && (!is_ready || since.elapsed() < FETCH_WAIT)
        };
        match self.phase {
            _ if !is_ready && (!is_listed || self.store.lacks_profile()) => {}
            Phase::Fetching(since) if waits(self, since) => {}
            Phase::Changed(since) | Phase::Fetching(since) => {
                let translation = self.translate();
                match waits(self, since) {
                    // Or a listener that moves to another Secret would be closed in between.
                    true => self.phase = Phase::Fetching(since),
                    false => self.apply(translation, started),
                }
            }
            Phase::Unbound(at) if at <= started => {
                let translation = self.translate();
                self.apply(translation, started);
            }
            Phase::Applied { ref translation, ref mut has_renewals } if *has_renewals => {
                *has_renewals = false;
                let config = translation.config.clone();
                let outcome = self.reload(config, started);
                self.announce(outcome, started);
            }
            Phase::Applied { .. } | Phase::Rejected | Phase::Unbound(_) => {}
        }
        if has_news && !self.health.has_applied() {
            let outcome = self.reload(self.settings.defaults.clone(), started);
            self.announce(outcome, started);
        }
        let is_cut_off = |(task, fault): (&Task, &Diagnostic)| {
            matches!(task, Task::Watch(_)) || fault.code() == UNREACHABLE
        };
        self.health.0.connected.store(is_listed && !self.faults.iter().any(is_cut_off), Relaxed);
        let is_settled = !self.phase.has_changes() && !self.referenced.is_incomplete();
        // No status may claim what is not served.
        if is_settled && self.health.is_leader() && !matches!(self.phase, Phase::Rejected) {
            self.statuses.write(&self.link);
        }
        if is_settled {
            // Not for a port that the leader lacks too, or one tenant's listener could take every replica out of service.
            let is_behind = matches!(self.phase, Phase::Unbound(_))
                && !self.health.is_leader()
                && self.statuses.promises_more();
            self.health.0.lacks_a_port.store(is_behind, Relaxed);
        }
    }

    /// What is wrong besides what the translation finds, each said once.
    fn findings(&mut self) -> Vec<Diagnostic> {
        self.faults.retain(|task, _| match task {
            Task::Fetch(key) => self.referenced.is_fetching(key),
            Task::Write(_) => self.health.is_leader(),
            Task::Watch(_) | Task::Version | Task::Lease => true,
        });
        let mut seen = HashSet::new();
        let all = self.faults.values().chain(self.store.findings()).chain(&self.defaults_faults);
        let mut findings = Vec::from_iter(all.filter(|finding| seen.insert(*finding)).cloned());
        let absent = self.listed.iter().filter(|(_, version)| version.is_none()).map(|(scope, _)| scope.kind);
        let absent = Vec::from_iter(BTreeSet::from_iter(absent).iter().map(ToString::to_string)).join(", ");
        if self.listed.len() == self.scopes && !absent.is_empty() {
            let message =
                format!("the cluster has no CRD for these, so they are skipped until it does: {absent}");
            findings.push(Diagnostic::note("kinds_not_served", message));
        }
        findings
    }

    fn options(&self) -> Options {
        self.settings.options.clone().defaults(self.settings.defaults.clone())
    }

    fn translate(&mut self) -> Translation {
        let translation = self.store.translate(&self.options());
        let wanted = KINDS.iter().filter(|kind| kind.role == Role::Referenced).flat_map(|kind| {
            translation.references(kind.name).map(|(namespace, name)| Key::new(kind, namespace, name))
        });
        for key in self.referenced.want(wanted.collect()) {
            self.store.remove(&key);
        }
        translation
    }

    fn apply(&mut self, mut translation: Translation, started: Instant) {
        let mut statuses = std::mem::take(&mut translation.statuses);
        let before = matches!(self.phase, Phase::Unbound(_)).then(|| self.settings.engine.diagnostics());
        let outcome = self.reload(translation.config.clone(), started);
        let Ok(found) = &outcome else {
            self.phase = Phase::Rejected;
            return self.announce(outcome, started);
        };
        self.health.0.ready.store(true, Relaxed);
        let on_ports = |code| {
            let all = found.iter().filter(|finding| finding.code() == code);
            Vec::from_iter(all.filter_map(|finding| Some((finding.port()?.parse().ok()?, finding.clone()))))
        };
        let (unbound, refused) = (on_ports("cannot_bind"), on_ports("crl_rolled_back"));
        if before.as_ref() != Some(found) {
            self.announce(outcome, started);
        }
        self.phase = match unbound.is_empty() {
            true => Phase::Applied { translation: translation.into(), has_renewals: false },
            false => Phase::Unbound(Instant::now() + BIND_AGAIN),
        };
        if !unbound.is_empty() || !refused.is_empty() {
            // For the statuses only. The engine keeps those ports, so that they are tried again.
            let options =
                unbound.into_iter().fold(self.options(), |all, (port, _)| all.unavailable_port(port));
            let options =
                refused.into_iter().fold(options, |all, (port, cause)| all.refused_crl(port, cause));
            statuses = self.store.translate(&options).statuses;
        }
        self.statuses.want(statuses);
    }

    fn reload(&self, config: ConfigBuilder, started: Instant) -> Result<Diagnostics, Diagnostics> {
        let config = self.store.profile.iter().cloned().fold(config, ConfigBuilder::cluster_profile);
        self.settings
            .engine
            .reload_from(self.reported.iter().cloned().fold(config, ConfigBuilder::report).build(), started)
    }

    fn announce(&mut self, outcome: Result<Diagnostics, Diagnostics>, started: Instant) {
        let (is_ready, config_rejected) = (self.health.has_applied(), outcome.is_err());
        let diagnostics = outcome.unwrap_or_else(|faults| faults);
        (self.settings.on_update)(&Update {
            is_ready,
            config_rejected,
            diagnostics,
            duration: started.elapsed(),
        });
    }
}

/// A deletion that comes with a new reference waits this long at most, and must take effect within two seconds.
const FETCH_WAIT: Duration = Duration::from_secs(1);
const BATCH: Duration = Duration::from_millis(200);
const BIND_AGAIN: Duration = Duration::from_secs(3);
