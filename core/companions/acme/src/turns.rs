//! How many URLs of CRLs are worked on at once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(crate) struct Turns {
    all: Semaphore,
    /// By host and port, for as long as a fetch has or awaits a turn there.
    servers: Mutex<HashMap<String, Weak<Semaphore>>>,
    disk: Semaphore,
}

impl Turns {
    /// Runs `fetch` in its turn. A server's own queue comes first, so one that stalls takes up only its share.
    pub(crate) async fn at_server<T>(&self, url: &str, fetch: impl Future<Output = T>) -> T {
        let server = self.server(url);
        let _turns = (server.acquire().await, self.all.acquire().await);
        fetch.await
    }

    /// Only a few save at once, since each holds several copies of its CRLs, and its time starts with its turn.
    pub(crate) async fn at_disk(&self) -> impl Send + use<'_> {
        self.disk.acquire().await
    }

    fn server(&self, url: &str) -> Arc<Semaphore> {
        let name = url.split(['/', '?', '#']).nth(2).unwrap_or_default().to_ascii_lowercase();
        let mut servers = self.servers.lock();
        if servers.len() == servers.capacity() {
            servers.retain(|_, server| server.strong_count() > 0);
        }
        let known = servers.entry(name).or_default();
        let server = known.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(AT_ONE_SERVER)));
        *known = Arc::downgrade(&server);
        server
    }
}

impl Default for Turns {
    fn default() -> Self {
        Self { all: Semaphore::new(IN_ALL), servers: Mutex::default(), disk: Semaphore::new(4) }
    }
}

/// Half of the descriptors that an engine keeps clear of connections.
const IN_ALL: usize = 64;
const AT_ONE_SERVER: usize = 8;

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::task::{Context, Waker};

    use super::*;

    #[test]
    fn stalled_fetches_take_eight_turns_a_server_and_sixty_four_in_all() {
        for (servers, expected) in [(1, 8), (7, 56), (20, 64)] {
            let (turns, open) = (Turns::default(), Cell::new(0));
            let urls = Vec::from_iter((0..servers * 20).map(|at| format!("http://ca{}.test/{at}", at / 20)));
            let stall = async || {
                open.set(open.get() + 1);
                std::future::pending::<()>().await;
            };
            let mut fetches = Vec::from_iter(urls.iter().map(|url| Box::pin(turns.at_server(url, stall()))));
            for fetch in &mut fetches {
                assert!(fetch.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            }
            assert_eq!(open.get(), expected);
        }
    }
}
