use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::base::sync::Mutex;

/// The tasks that have a connection by now, behind the one waker that caps, timers, reloads and shutdowns hold for it.
#[derive(Debug, Default)]
pub(super) struct Wakers(Mutex<[Option<Waker>; 2]>);

/// The halves of a split stream may wait in two tasks.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Reader,
    Writer,
}

impl Wakers {
    /// Call before looking at what might wake it, so that no change can fall between the two.
    pub(super) fn register(&self, side: Side, task: &Waker) {
        let mut tasks = self.0.lock();
        let slot = &mut tasks[side as usize];
        let replaced =
            slot.as_ref().is_none_or(|known| !known.will_wake(task)).then(|| slot.replace(task.clone()));
        drop((tasks, replaced));
    }

    pub(super) fn wake_other(&self, side: Side) {
        let other = self.0.lock()[1 - side as usize].take();
        other.into_iter().for_each(Waker::wake);
    }

    pub(super) fn take(&self) -> impl Iterator<Item = Waker> {
        std::mem::take(&mut *self.0.lock()).into_iter().flatten()
    }
}

impl Wake for Wakers {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.take().for_each(Waker::wake);
    }
}
