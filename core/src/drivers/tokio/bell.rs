use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::base::sync::Mutex;

/// The one waker that caps, timers, reloads and shutdowns hold for a connection, whichever tasks have it by now.
#[derive(Debug, Default)]
pub(super) struct Bell(Mutex<Listeners>);

#[derive(Debug, Default)]
struct Listeners {
    /// By [`Side`].
    tasks: [Option<Waker>; 2],
    rung: bool,
}

/// The halves of a split stream may wait in two tasks.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Reader,
    Writer,
}

impl Bell {
    /// Has the next ring wake `task`, and says whether there was one since the last call.
    pub(super) fn listen(&self, side: Side, task: &Waker) -> bool {
        let mut listeners = self.0.lock();
        let slot = &mut listeners.tasks[side as usize];
        let replaced = if slot.as_ref().is_some_and(|known| known.will_wake(task)) {
            None
        } else {
            slot.replace(task.clone())
        };
        let rung = std::mem::take(&mut listeners.rung);
        drop((listeners, replaced));
        rung
    }

    /// Lets go of the handshake's task, whose memory a waker would keep for as long as the connection lasts.
    pub(super) fn forget(&self) {
        let _tasks = std::mem::take(&mut self.0.lock().tasks);
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let waiting = std::mem::replace(&mut *self.0.lock(), Listeners { tasks: [None, None], rung: true });
        waiting.tasks.into_iter().flatten().for_each(Waker::wake);
    }
}
