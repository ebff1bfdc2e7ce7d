//! One thread for the whole process, which gives each engine that has asked for it a turn every second.
//!
//! It looks rather than sleeps until a date, since the wall clock may jump. It ends when no engine needs it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{process, thread};

use crate::base::sync::Mutex;

pub(super) trait Timed: Send + Sync {
    /// Says whether it wants another turn. If not, it has called [`Timer::stopped`].
    ///
    /// `is_held` is whether anything but this thread has the engine.
    fn tick(&self, is_held: bool) -> bool;
}

/// One engine's place on the thread.
pub(super) struct Timer {
    engine: Weak<dyn Timed>,
    is_set: bool,
}

impl Timer {
    pub(super) fn new(engine: Weak<dyn Timed>) -> Self {
        Self { engine, is_set: false }
    }

    pub(super) fn set(&mut self) {
        let mut table = TABLE.lock();
        if !std::mem::replace(&mut self.is_set, true) {
            table.engines.extend(self.engine.upgrade());
        }
        if table.runs_in != Some(process::id()) {
            match thread::Builder::new().name("handclasp-timer".into()).spawn(run) {
                Ok(_) => table.runs_in = Some(process::id()),
                Err(error) => tracing::error!(%error, "no thread can be started to read expiring CRLs again"),
            }
        }
    }

    pub(super) fn stopped(&mut self) {
        self.is_set = false;
    }
}

struct Table {
    /// Not weak: a program may keep a port and drop its engine.
    engines: Vec<Arc<dyn Timed>>,
    /// The process that has the thread. A forked child has none.
    runs_in: Option<u32>,
}

fn run() {
    loop {
        thread::sleep(TICK);
        let mut engines = std::mem::take(&mut TABLE.lock().engines);
        // A reload runs the embedder's callbacks, and one engine's panic must not stop the others' turns.
        engines.retain(|engine| {
            catch_unwind(AssertUnwindSafe(|| engine.tick(Arc::strong_count(engine) > 1))).unwrap_or(true)
        });
        let mut table = TABLE.lock();
        table.engines.append(&mut engines);
        if table.engines.is_empty() {
            table.runs_in = None;
            return;
        }
    }
}

static TABLE: Mutex<Table> = Mutex::new(Table { engines: Vec::new(), runs_in: None });

const TICK: Duration = Duration::from_secs(1);
