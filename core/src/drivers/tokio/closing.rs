//! The end of an open connection: its last bytes, and the wait for its client's close.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite};

use super::bell::Side;
use super::bridge::Bridge;
use super::lease::Open;
use super::service::runtime_now;
use super::timer::Timer;
use super::transport::Transport;
use crate::admission::{Activity, Cutoff, Linger};
use crate::drivers::transport::{Outbox, wind_down};
use crate::handshake::{Arrival, Session};

pub(super) async fn close<T: AsyncRead + AsyncWrite + Unpin>(
    mut transport: Transport<T>,
    mut outbox: Outbox,
    mut lease: Open,
    arrival: &Arrival,
    session: Option<&Session>,
    linger: Linger,
) -> io::Result<()> {
    let (mut since, mut timer, mut finished) = (runtime_now(), Timer::default(), false);
    lease.activity().into_iter().for_each(Activity::count_bytes);
    let result = poll_fn(|cx| {
        lease.check(arrival, session)?;
        let unsent = outbox.unsent();
        let mut bridge = Bridge::new(&mut transport, cx.waker());
        bridge.finishing = true;
        let now = wind_down(&mut outbox, &mut bridge, |bridge| bridge.finish(&mut finished))?;
        if outbox.unsent() < unsent {
            since = runtime_now();
            lease.note_activity();
        }
        if linger.is_over(now.all_sent, now.client_closed)
            || now.all_sent && lease.makes_way(Instant::now(), cx.waker())
        {
            return Poll::Ready(Ok(()));
        }
        if !now.all_sent {
            since = transport.progress().map_or(since, |last| last.max(since));
        }
        let deadline = linger.deadline(since, now.all_sent, &arrival.port().admission().limits());
        // A peer that keeps sending uses up the task's turn, and the timer is then never ready.
        if runtime_now() >= deadline || timer.poll(deadline, cx.waker()).is_ready() {
            return Poll::Ready(Err(lease.cut_off(Cutoff::Idle)));
        }
        now.more_input.then(|| cx.waker().wake_by_ref());
        lease.wait(arrival, session, (Side::Reader, !now.all_sent), cx.waker(), || transport.progress())?;
        Poll::Pending
    })
    .await;
    if lease.is_cut_short() {
        transport.reset_on_close();
    } else if finished {
        return Ok(());
    }
    result
}
