//! The caps over all shards at once, and the choice of who goes when one is passed.

use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use super::shard::{Shard, State, Usage};
use crate::base::failure_kind::FailureKind;
use crate::base::stripe::STRIPES;
use crate::config::Limits;

/// Every connection of one engine, whichever driver has it, with all the shards locked.
pub(super) struct Caps<'a> {
    most: Usage,
    pub(super) shards: [MutexGuard<'a, Shard>; STRIPES],
}

impl<'a> Caps<'a> {
    pub(super) fn new(limits: &Limits, shards: [MutexGuard<'a, Shard>; STRIPES]) -> Self {
        let connections = limits.max_connections.unwrap_or(usize::MAX);
        Self { most: [connections, limits.max_pending_handshakes, limits.max_pending_bytes], shards }
    }

    pub(super) fn usage(&self) -> Usage {
        std::array::from_fn(|kind| self.shards.iter().map(|shard| shard.usage()[kind]).sum())
    }

    /// Sheds what is over the caps, and shares out what is left below them.
    pub(super) fn settle(&mut self, now: Instant) {
        while let Some((victim, kind)) = self.excess().and_then(|kind| Some((self.victim(kind, now)?, kind)))
        {
            self.shards[victim.shard].shed(victim.key, kind);
        }
        // Those that cannot be shed may still pass a cap. Then no shard has an allowance, so each step is judged as it ends.
        let (is_within, usage) = (self.excess().is_none(), self.usage());
        let is_in_use = |shard: &Shard| shard.places.capacity() > 0;
        let sharers = self.shards.iter().filter(|shard| is_in_use(shard)).count();
        for shard in &mut self.shards {
            let allowance = |kind: usize| shard.usage()[kind] + (self.most[kind] - usage[kind]) / sharers;
            shard.allowance = (is_within && is_in_use(shard)).then(|| std::array::from_fn(allowance));
        }
    }

    /// The client that needs the descriptor can wait in the kernel, so only a peer that has really stalled goes.
    pub(super) fn free_descriptor(&mut self, now: Instant) -> Room {
        if self.shards.iter().filter_map(|shard| shard.freeing).any(|(_, since)| now < since + TIME_TO_CLOSE)
        {
            return Room::Coming;
        }
        let victim = self.victim(FailureKind::TooManyConnections, now);
        let Some(Victim { shard, key, .. }) = victim.filter(|victim| now >= victim.since + STALLED) else {
            return Room::None;
        };
        self.shards[shard].shed(key, FailureKind::TooManyConnections);
        self.shards[shard].freeing = Some((key, now));
        Room::Made
    }

    /// Whether a newcomer would shed one more, while many that were shed are still open.
    pub(super) fn is_behind(&self) -> bool {
        let ([connections, handshakes, _], [most_connections, most_handshakes, _]) =
            (self.usage(), self.most);
        self.unclosed() >= MOST_UNCLOSED && (connections >= most_connections || handshakes >= most_handshakes)
    }

    #[cfg(feature = "quic")]
    pub(super) fn is_crowded(&self) -> bool {
        self.usage().into_iter().zip(self.most).any(|(used, most)| used >= most - most / 4)
    }

    pub(super) fn unclosed(&self) -> usize {
        self.shards.iter().map(|shard| shard.unclosed).sum()
    }

    fn excess(&self) -> Option<FailureKind> {
        let kinds =
            [FailureKind::TooManyConnections, FailureKind::TooManyHandshakes, FailureKind::TooManyBytes];
        Some(kinds[self.usage().into_iter().zip(self.most).position(|(used, most)| used > most)?])
    }

    /// Who has stalled longest, of those whose going would help.
    fn victim(&self, kind: FailureKind, now: Instant) -> Option<Victim> {
        let helps =
            |(since, _): &&(Instant, _)| kind == FailureKind::TooManyConnections && now >= *since + STALLED;
        let candidates = self.shards.iter().enumerate().flat_map(|(index, shard)| {
            let stalest = shard.stalled.iter().find(|(_, key)| shard.places[*key].state != State::Working);
            let both = stalest.into_iter().chain(shard.lingering.first().filter(helps));
            both.map(move |&(since, key)| Victim { since, shard: index, key })
        });
        candidates.min()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Victim {
    since: Instant,
    shard: usize,
    key: usize,
}

/// What came of looking for a descriptor to free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Room {
    Made,
    /// The one that was last shed for this has yet to close.
    Coming,
    None,
}

/// Longer than a real client takes for a round trip.
pub(super) const STALLED: Duration = Duration::from_millis(500);

/// Many turns of any worker that is not stuck.
pub(super) const TIME_TO_CLOSE: Duration = Duration::from_millis(50);
/// Well within the descriptors that are kept in reserve.
pub(super) const MOST_UNCLOSED: usize = 32;
