//! The watcher's thread: when to look, how widely, and what to do with a change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::events::Events;
use super::inbox::{Inbox, Mail};
use super::inputs::Inputs;
use super::{Detection, Reload, WatcherBuilder};
use crate::base::diagnostic::Diagnostics;
use crate::engine::Offer;
use crate::loading::files::{FileCache, Hints};

pub(super) struct Worker {
    setup: WatcherBuilder,
    inbox: Arc<Inbox>,
    events: Option<Events>,
    sweep_at: Instant,
    last_sweep: Duration,
    review_at: Instant,
    /// The engine's count of changes when its files were last listed.
    followed: Option<u64>,
}

impl Worker {
    pub(super) fn new(setup: WatcherBuilder, inbox: Arc<Inbox>) -> Self {
        let events = (setup.detection == Detection::Events).then(|| Events::start(inbox.clone()));
        let warn =
            |error: &notify::Error| tracing::warn!(%error, "file events are not available; polling instead");
        let events = events.and_then(|events| events.inspect_err(warn).ok());
        Self {
            setup,
            inbox,
            events,
            sweep_at: Instant::now(),
            last_sweep: Duration::ZERO,
            review_at: Instant::now() + REVIEW,
            followed: None,
        }
    }

    pub(super) fn run(mut self) {
        let automatic = self.setup.detection != Detection::Manual;
        let (mut poll_at, mut first) = (Instant::now(), true);
        self.setup.inputs.iter_mut().filter(|_| !automatic).for_each(Inputs::assume_loaded);
        loop {
            let mail = self.inbox.collect(poll_at);
            poll_at = Instant::now() + POLL;
            if mail.stopped {
                return;
            }
            // A request stands until the files have come to rest.
            if automatic || mail.requested || !first && self.setup.inputs.iter().any(Inputs::is_changing) {
                self.look(mail, std::mem::take(&mut first));
            }
            self.setup.engine.free_retired();
        }
    }

    fn look(&mut self, Mail { requested, mut hints, .. }: Mail, first: bool) {
        hints.sweep |= requested || self.sweep_at <= Instant::now();
        // Watches go on before the reading, so that no change falls between the two.
        let woke = Instant::now();
        self.follow(&mut hints);
        let following = woke.elapsed();
        let reported = self.own_diagnostics();
        let config_changed = self.setup.inputs.as_mut().is_some_and(Inputs::changed);
        let inputs =
            self.setup.inputs.as_mut().filter(|inputs| requested || config_changed || inputs.retries);
        let config = inputs.and_then(Inputs::load);

        let started = Instant::now();
        let files_changed = self.setup.engine.poll_files(&hints);
        if hints.sweep {
            self.plan_sweep(following + started.elapsed(), files_changed || first);
        }
        let review = self.review_at <= started;
        // The first look only makes sure that nothing changed since the engine was made.
        let changed = config_changed && !first && (config.is_some() || self.rejected().is_some());
        let news = requested || files_changed || changed;
        let is_due = requested || files_changed || review || config.is_some();
        if !is_due && !news && self.own_diagnostics() == reported {
            return;
        }
        let known = self.setup.engine.diagnostics();
        if is_due {
            self.setup.engine.reload_polled(config);
            self.review_at = started + REVIEW;
        }
        let (own, duration) = (self.own_diagnostics(), started.elapsed());
        let diagnostics = Diagnostics::from_iter(own.iter().cloned().chain(self.setup.engine.diagnostics()));

        let mut unwatched = Hints::default();
        self.follow(&mut unwatched);
        if unwatched.sweep {
            self.inbox.stir(|hints| hints.sweep = true);
        }
        if news || !diagnostics.iter().eq(reported.iter().chain(&known)) {
            let config_rejected = self.rejected().is_some();
            let mut waiting = self.setup.engine.faulty_trust_files();
            waiting.extend(self.setup.inputs.iter().flat_map(Inputs::waiting));
            let offer = Offer { is_rejected: config_rejected, findings: own.clone() };
            self.setup.engine.count_reload(self.setup.inputs.is_some().then_some(offer), started);
            self.setup.engine.set_waiting(!waiting.is_empty());
            let waiting = waiting.into_iter().collect();
            (self.setup.on_reload)(&Reload {
                requested,
                config_rejected,
                diagnostics,
                own,
                duration,
                waiting,
            });
        }
    }

    fn own_diagnostics(&self) -> Diagnostics {
        self.setup.inputs.iter().flat_map(Inputs::diagnostics).collect()
    }

    fn rejected(&self) -> Option<&Diagnostics> {
        self.setup.inputs.as_ref()?.rejected.as_ref()
    }

    /// Brings the watches up to date, and asks for a sweep if a folder may have changed without one.
    fn follow(&mut self, hints: &mut Hints) {
        let Some(events) = &mut self.events else { return };
        let engine = &self.setup.engine;
        let changes = Some(engine.changes());
        if std::mem::replace(&mut self.followed, changes) != changes || events.folder_replaced() {
            let (files, folders) = engine.with_file_cache(|cache| (cache.files(), cache.folders()));
            let inputs = self.setup.inputs.iter().flat_map(Inputs::paths);
            hints.sweep |= events.follow(files.iter().chain(inputs), &folders);
        }
        for (folder, names) in &hints.names {
            events.follow_subfolders(names.iter().map(|name| folder.join(name)));
        }
        if hints.sweep {
            events.follow_subfolders(engine.with_file_cache(FileCache::subfolders));
        }
    }

    fn plan_sweep(&mut self, took: Duration, unusual: bool) {
        // A sweep that had watches to set or pairs to load says little of what the next will cost.
        let longest = if unusual { Duration::from_secs(100) } else { Duration::MAX };
        // Nor does one in which the process was stalled, so the quicker of two counts.
        let cost = std::mem::replace(&mut self.last_sweep, took).min(took);
        self.sweep_at = Instant::now() + longest.min(cost * SWEEP_SHARE);
    }
}

const POLL: Duration = Duration::from_secs(2);

/// How often the warnings about the dates of CAs and CRLs are brought up to date when nothing changes.
const REVIEW: Duration = Duration::from_secs(600);

/// Sweeps get one part in this many of a core: 1%, less a margin for the spread in what they take.
const SWEEP_SHARE: u32 = 125;
