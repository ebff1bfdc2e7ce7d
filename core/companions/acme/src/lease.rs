//! Which replica orders for a name. Its lease also tells the others which challenges to answer.
//!
//! A holder rewrites its lease every few seconds, and whoever sees one stand still for long removes it, so no two clocks are
//! compared. A holder that was only stalled can do no harm, since each of its writes is conditional.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use handclasp::Diagnostic;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::answers::{Answer, Answers, Proof};
use crate::fault::{Fault, bear};
use crate::schedule::SECOND;
use crate::storage::{Slot, Store};

pub(crate) struct Leases {
    store: Store,
    /// The holders that are this replica's.
    own: watch::Sender<HashSet<u64>>,
    /// By their leases, those who want to know when another replica's has ended.
    waiting: Mutex<HashMap<String, watch::Sender<()>>>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Claim {
    holder: u64,
    beat: u64,
    names: Vec<String>,
    challenges: Vec<Proof>,
}

/// It is given back when it is dropped.
pub(crate) struct Lease {
    slot: Slot,
    holder: u64,
    taken: Instant,
    claim: tokio::sync::Mutex<Claim>,
    own: watch::Sender<HashSet<u64>>,
}

/// What has been seen of other replicas' leases.
#[derive(Default)]
pub(crate) struct Watch(HashMap<String, Seen>);

struct Seen {
    version: Option<String>,
    since: Instant,
    answers: Vec<Answer>,
}

impl Leases {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, own: watch::Sender::default(), waiting: Mutex::default() }
    }

    /// Takes the lease called `title`, unless that or one of `names` is another's. A name has one challenge at a time.
    pub(crate) async fn take(&self, title: &str, names: Vec<String>) -> Result<Lease, Fault> {
        let key = key(title);
        let is_free = async |except: &str| {
            for other in self.store.list(FOLDER).await?.iter().filter(|other| *other != except) {
                let claim = self.store.slot(other).read_or_default::<Claim>().await?;
                if *other == key || claim.names.iter().any(|name| names.contains(name)) {
                    return Err(Fault::Overtaken);
                }
            }
            Ok(())
        };
        is_free("").await?;
        let (mut slot, holder) = (self.store.slot(&key), fastrand::u64(1..));
        let claim = Claim { holder, names: names.clone(), ..Claim::default() };
        self.own.send_modify(|own| _ = own.insert(holder));
        // First, so that it is given back even if this is cancelled.
        let lease = Lease {
            slot: slot.clone(),
            holder,
            taken: Instant::now(),
            claim: claim.clone().into(),
            own: self.own.clone(),
        };
        slot.write_json(&claim).await?;
        // Of two that came at once, at least one sees the other now.
        is_free(&key).await.map(|()| lease)
    }

    /// It changes whenever another replica's lease called `title` has ended.
    pub(crate) fn endings(&self, title: &str) -> watch::Receiver<()> {
        let mut waiting = self.waiting.lock();
        if waiting.len() == waiting.capacity() {
            waiting.retain(|_, each| !each.is_closed());
        }
        waiting.entry(key(title)).or_default().subscribe()
    }

    pub(crate) async fn all_given_back(&self) {
        let _ = self.own.subscribe().wait_for(HashSet::is_empty).await;
    }

    /// Answers the others' challenges, and removes the leases of the dead. Call it once each [`POLL`].
    pub(crate) async fn look(&self, watch: &mut Watch, answers: &Answers) -> Result<(), Diagnostic> {
        // While the storage fails, holders cannot show that they are alive.
        self.review(watch, answers)
            .await
            .inspect_err(|_| watch.0.values_mut().for_each(|seen| seen.version = None))
    }

    async fn review(&self, Watch(known): &mut Watch, answers: &Answers) -> Result<(), Diagnostic> {
        let keys = self.store.list(FOLDER).await?;
        for (key, _) in known.extract_if(|key, _| !keys.contains(key)) {
            self.waiting.lock().get(&key).into_iter().for_each(|waiting| waiting.send_replace(()));
        }
        for key in keys {
            let mut slot = self.store.slot(&key);
            let claim = slot.read_or_default::<Claim>().await?;
            if self.own.borrow().contains(&claim.holder) {
                known.remove(&key);
                continue;
            }
            let new = || Seen { version: None, since: Instant::now(), answers: Vec::new() };
            let seen = known.entry(key).or_insert_with(new);
            if !seen.answers.iter().map(|answer| &*answer.proof).eq(&claim.challenges) {
                seen.answers = claim.challenges.into_iter().map(|proof| answers.give(proof)).collect();
            }
            if seen.version != slot.version {
                (seen.version, seen.since) = (slot.version, Instant::now());
            } else if seen.since.elapsed() >= DEAD {
                slot.remove().await?;
            }
        }
        Ok(())
    }
}

impl Lease {
    /// Does `work`, unless the lease is lost first.
    pub(crate) async fn hold<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let beating = async {
            loop {
                sleep(BEAT).await;
                bear(self.renew().await)?;
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            lost = beating => return lost,
        };
        // After a stall, the CA refuses the steps that another replica has made since. That is no failure.
        if outcome.is_err() && matches!(self.renew().await, Err(Fault::Overtaken)) {
            return Err(Fault::Overtaken);
        }
        outcome
    }

    /// Has every replica answer `challenges`, and waits until they will have seen them.
    pub(crate) async fn announce(&self, challenges: Vec<Proof>) -> Result<(), Fault> {
        self.claim.lock().await.challenges = challenges;
        bear(self.renew().await)?;
        sleep(3 * POLL).await;
        Ok(())
    }

    /// Waits until the others will have seen it, since its end is what tells them to look for a new certificate.
    pub(crate) async fn be_seen(&self) {
        tokio::time::sleep_until(self.taken + 2 * POLL).await;
    }

    pub(crate) async fn renew(&self) -> Result<(), Fault> {
        let (mut claim, mut slot) = (self.claim.lock().await, self.slot.clone());
        // Read again, since a write that gave no answer may have been made.
        if slot.read_or_default::<Claim>().await?.holder != self.holder {
            return Err(Fault::Overtaken);
        }
        claim.beat += 1;
        slot.write_json(&*claim).await
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (mut slot, holder, own) = (self.slot.clone(), self.holder, self.own.clone());
        let give_back = async move {
            // One that stays is removed as dead. The second try is for a renewal that was under way.
            for _ in 0..2 {
                if slot.read_or_default::<Claim>().await.is_ok_and(|claim| claim.holder == holder) {
                    let _ = slot.remove().await;
                }
            }
            own.send_modify(|own| _ = own.remove(&holder));
        };
        let _ = tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(give_back));
    }
}

fn key(title: &str) -> String {
    format!("{FOLDER}/{title}.json")
}

pub(crate) const POLL: Duration = SECOND;
const BEAT: Duration = Duration::from_secs(3);
const DEAD: Duration = Duration::from_secs(15);
const FOLDER: &str = "leases";
