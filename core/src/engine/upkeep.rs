//! What an engine does by itself as time passes, so that a program with no watcher locks no one out: it warns of
//! expiring CRLs and reads their files again, and ends the grace of CAs that have gone.

use std::time::{Duration, SystemTime};

use super::reload::{Published, Reloader};
use crate::loading::files::Scope;

/// Says whether there will be more to do.
pub(super) fn tick(reloader: &mut Reloader, engine: &Published, is_held: bool) -> bool {
    let (schedule, before) = (reloader.loader.trust.schedule, engine.live.load_full());
    if !(is_held || before.has_ports_in_use()) || !schedule.is_needed() {
        reloader.timer.stopped();
        return false;
    }
    let files = &mut reloader.loader.files;
    // A watcher does all this and more, and tells the program of it.
    let is_watched = files.polled.is_some_and(|last| last.elapsed() < WATCHER_SILENCE);
    let is_due = schedule.due.has_passed(SystemTime::now());
    if !is_watched && (is_due || schedule.rereads_crls && files.poll_crls()) {
        let known = engine.diagnostics();
        reloader.run(engine, None, Scope::Crls).log_new(&known);
    }
    true
}

/// A watcher polls every two seconds.
const WATCHER_SILENCE: Duration = Duration::from_secs(5);
