//! The unfinished handshakes that run as tasks, in the order in which the caps shed them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use slab::Slab;

use crate::admission::gate::{Gate, Permit};
use crate::base::sync::Mutex;
use crate::config::Limits;
use crate::handshake::FailureKind;

/// One for an engine, so that a flood on one port costs its own stalled clients and not another port's new ones.
#[derive(Debug, Default)]
pub(crate) struct Stalls(Mutex<Line>);

#[derive(Debug, Default)]
struct Line {
    entries: Slab<Entry>,
    /// Those not yet shed, longest stalled first.
    order: BTreeSet<(Instant, usize)>,
}

#[derive(Debug)]
struct Entry {
    /// Kept here so that shedding lowers the counts at once, and not only when the task next runs.
    permit: Result<Permit, FailureKind>,
    since: Instant,
    waker: Option<Waker>,
}

impl Stalls {
    /// Counts a new connection, from `client` if that is known yet, and sheds what is then over a cap.
    pub(crate) fn enter(
        self: &Arc<Self>,
        gate: &Arc<Gate>,
        limits: &Arc<Limits>,
        client: Option<IpAddr>,
    ) -> Result<Place, FailureKind> {
        let mut permit = gate.enter();
        if client.is_some_and(|client| !permit.claim_source(client, limits)) {
            return Err(FailureKind::TooManyFromSource);
        }
        let mut line = self.0.lock();
        let since = Instant::now();
        let key = line.entries.insert(Entry { permit: Ok(permit), since, waker: None });
        line.order.insert((since, key));
        drop(line);
        let place = Place { stalls: self.clone(), gate: gate.clone(), limits: limits.clone(), key };
        place.shed_excess()?;
        Ok(place)
    }

    /// Sheds the handshake that has stalled longest, if that is at least `age`, and says whether it did.
    pub(crate) fn shed_older(&self, age: Duration, kind: FailureKind) -> bool {
        let mut line = self.0.lock();
        let shed = line.order.first().is_some_and(|(since, _)| since.elapsed() >= age);
        let waker = shed.then(|| line.shed_stalest(kind)).flatten();
        drop(line);
        waker.into_iter().for_each(Waker::wake);
        shed
    }
}

impl Line {
    /// Gives its waker, to be woken once the lock is released.
    fn shed_stalest(&mut self, kind: FailureKind) -> Option<Waker> {
        let entry = &mut self.entries[self.order.pop_first()?.1];
        entry.permit = Err(kind);
        entry.waker.take()
    }
}

/// One handshake's place in the line. Once it has been shed, its methods fail with the reason.
#[derive(Debug)]
pub(crate) struct Place {
    stalls: Arc<Stalls>,
    gate: Arc<Gate>,
    limits: Arc<Limits>,
    key: usize,
}

impl Place {
    pub(crate) fn check(&self) -> Result<(), FailureKind> {
        self.stalls.0.lock().entries[self.key].permit.as_ref().map(drop).map_err(|kind| *kind)
    }

    /// Moves it to the back, for a new stage. Bytes that merely trickle in do not count.
    pub(crate) fn progress(&self) -> Result<(), FailureKind> {
        let line = &mut *self.stalls.0.lock();
        let entry = &mut line.entries[self.key];
        entry.permit.as_ref().map_err(|kind| *kind)?;
        line.order.remove(&(std::mem::replace(&mut entry.since, Instant::now()), self.key));
        line.order.insert((entry.since, self.key));
        Ok(())
    }

    /// Records that it waits, holding `bytes`. `waker` is woken if it is shed.
    pub(crate) fn stall(&self, bytes: usize, waker: &Waker) -> Result<(), FailureKind> {
        let mut line = self.stalls.0.lock();
        let entry = &mut line.entries[self.key];
        entry.permit.as_mut().map_err(|kind| *kind)?.hold(bytes);
        entry.waker.get_or_insert_with(|| waker.clone()).clone_from(waker);
        drop(line);
        self.shed_excess()
    }

    pub(crate) fn claim_source(&self, client: IpAddr) -> Result<(), FailureKind> {
        let mut line = self.stalls.0.lock();
        let permit = line.entries[self.key].permit.as_mut().map_err(|kind| *kind)?;
        permit.claim_source(client, &self.limits).then_some(()).ok_or(FailureKind::TooManyFromSource)
    }

    /// Leaves the line for good. One that finished just as it was shed is counted afresh.
    pub(crate) fn establish(self) -> Permit {
        let mut line = self.stalls.0.lock();
        let entry = &mut line.entries[self.key];
        let (permit, since) = (std::mem::replace(&mut entry.permit, Err(FailureKind::Internal)), entry.since);
        line.order.remove(&(since, self.key));
        drop(line);
        let mut permit = permit.unwrap_or_else(|_| self.gate.enter());
        permit.establish();
        permit
    }

    fn shed_excess(&self) -> Result<(), FailureKind> {
        loop {
            let mut line = self.stalls.0.lock();
            line.entries[self.key].permit.as_ref().map_err(|kind| *kind)?;
            let Some(kind) = self.gate.excess(&self.limits) else { return Ok(()) };
            // The line is not empty, since we are in it.
            let waker = line.shed_stalest(kind);
            drop(line);
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut line = self.stalls.0.lock();
        let entry = line.entries.remove(self.key);
        line.order.remove(&(entry.since, self.key));
        drop(line);
    }
}
