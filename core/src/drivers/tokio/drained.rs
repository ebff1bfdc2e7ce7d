//! Waiting for a whole engine's shutdown.

use std::future::poll_fn;
use std::task::Poll;

use super::timer::{Timer, now};
use crate::admission::Shutdown;
use crate::engine::Engine;

impl Engine {
    /// Resolves once [`Engine::shutdown`] has been called, and every server, listener and acceptor has finished with its
    /// connections or run out of time to drain.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let engine = handclasp_tests::engine();
    /// let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// let mut listener = handclasp::tokio::TlsListener::new(&engine, "https", socket)?;
    /// tokio::spawn(async move { while listener.next().await.is_some() {} });
    ///
    /// engine.shutdown();
    /// engine.drained().await;
    /// # Ok(()) }
    /// ```
    pub async fn drained(&self) {
        let (roster, mut timer, mut watch) = (&self.admission().roster, Timer::default(), None);
        poll_fn(|cx| {
            watch.replace(roster.watch(cx.waker().clone()));
            let Shutdown::Unfinished(time) = roster.progress(now()) else { return Poll::Ready(()) };
            time.into_iter().for_each(|time| timer.wake_at(time, cx.waker()));
            Poll::Pending
        })
        .await;
    }
}
