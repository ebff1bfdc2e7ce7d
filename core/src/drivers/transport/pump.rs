//! The two exchanges that are no byte stream: the handshake, and the wait for a client's close.

use std::io::{self, Read, Write};
use std::task::Waker;
use std::time::Instant;

use super::scratch::with_scratch;
use super::{Outbox, uninterrupted, unless_blocked};
use crate::admission::Permit;
use crate::base::time::Moment;
use crate::handshake::{Failure, Handshake, Step};

/// Moves bytes between a handshake and its transport until that would block or the handshake moves on.
/// What a final step has to send is left in `outbox`. `hung_up` says whether the peer is known to have closed.
/// If the handshake waits for a signer or a hook, nothing is read, and `waker` is woken when that may be over.
/// An answer from a batch is only sent: what the peer has sent since is key work, and needs a turn of its own.
pub(crate) fn pump(
    mut handshake: Handshake,
    permit: &mut Permit,
    transport: &mut (impl Read + Write),
    outbox: &mut Outbox,
    hung_up: bool,
    waker: &dyn Fn() -> Waker,
) -> Result<Step, Failure> {
    if hung_up && (handshake.awaits_second_hello() || handshake.is_signing()) {
        return Err(handshake.peer_closed());
    }
    let reads = !handshake.is_batched();
    with_scratch(|scratch| {
        loop {
            if handshake.is_waiting() {
                let now = Moment::now();
                match permit.advance(handshake, now, |each| each.resume(&waker(), now, &mut outbox.bytes))? {
                    Step::Pending(next) if !next.is_waiting() => handshake = next,
                    step => return Ok(step),
                }
            }
            let exchange = unless_blocked(outbox.flush(transport)).and_then(|_| {
                if reads { unless_blocked(uninterrupted(|| transport.read(scratch))) } else { Ok(None) }
            });
            let count = match exchange {
                Ok(None) => return wait(handshake, permit, outbox),
                Ok(Some(0)) => return Err(handshake.peer_closed()),
                Ok(Some(count)) => count,
                Err(error) => return Err(handshake.transport_failed(&error)),
            };
            let (now, bytes) = (Moment::now(), &mut scratch[..count]);
            match permit.advance(handshake, now, |each| each.receive(bytes, now, &mut outbox.bytes))? {
                Step::Pending(next) => handshake = next,
                step => return Ok(step),
            }
        }
    })
}

fn wait(handshake: Handshake, permit: &mut Permit, outbox: &Outbox) -> Result<Step, Failure> {
    let now = Instant::now();
    match permit.wait(handshake.buffered() + outbox.bytes.capacity(), now) {
        Err(kind) => Err(handshake.shed(kind)),
        Ok(()) if now >= handshake.deadline() => Err(handshake.time_out()),
        Ok(()) => Ok(Step::Pending(handshake)),
    }
}

/// Where a [`wind_down`] stands.
pub(crate) struct WindingDown {
    pub(crate) all_sent: bool,
    pub(crate) client_closed: bool,
    /// It stopped only to let others run, so no event will come.
    pub(crate) more_input: bool,
}

/// Sends what is left, calls `finish` to end our direction once that is out, and discards input.
pub(crate) fn wind_down<T: Read + Write>(
    outbox: &mut Outbox,
    transport: &mut T,
    finish: impl FnOnce(&mut T) -> io::Result<()>,
) -> io::Result<WindingDown> {
    let all_sent = unless_blocked(outbox.flush(transport).and_then(|()| finish(transport)))?.is_some();
    let (mut client_closed, mut discarded) = (false, 0);
    with_scratch(|scratch| {
        while !client_closed && discarded < DISCARD_AT_ONCE {
            let Some(count) = unless_blocked(uninterrupted(|| transport.read(scratch)))? else { break };
            (client_closed, discarded) = (count == 0, discarded + count);
        }
        Ok(WindingDown { all_sent, client_closed, more_input: discarded >= DISCARD_AT_ONCE })
    })
}

/// So that a peer that never stops sending cannot keep the thread.
const DISCARD_AT_ONCE: usize = 256 << 10;
