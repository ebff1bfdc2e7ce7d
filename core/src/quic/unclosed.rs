//! The connections that have lost their place under the caps, and that their transport still holds.

use std::net::IpAddr;

use crate::admission::Sources;
use crate::base::sync::Mutex;

/// How many there are, and whose.
#[derive(Debug, Default)]
pub(super) struct Unclosed(Mutex<(usize, Sources)>);

impl Unclosed {
    /// Once there are so many as `most`, only their own sources wait, so that a few addresses cannot keep out all others.
    /// At twice that, everyone does.
    pub(super) fn lets_in(&self, client: IpAddr, most: usize) -> bool {
        let (count, sources) = &*self.0.lock();
        *count < most || *count / 2 < most && !sources.has(client.into())
    }

    /// Only an address that was proved is held against its owner.
    pub(super) fn add(&self, proven: Option<IpAddr>) {
        let (count, sources) = &mut *self.0.lock();
        *count += 1;
        proven.into_iter().for_each(|client| _ = sources.claim(client.into(), usize::MAX));
    }

    pub(super) fn remove(&self, proven: Option<IpAddr>) {
        let (count, sources) = &mut *self.0.lock();
        *count -= 1;
        proven.into_iter().for_each(|client| sources.release(client.into()));
    }
}
