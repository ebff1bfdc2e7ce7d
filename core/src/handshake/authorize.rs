//! The embedder's last word on a client that its port has admitted.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use arc_swap::ArcSwapOption;
use rpds::HashTrieMapSync;

use super::Session;
use crate::base::sync::Mutex;

/// By port name and not in the port, so that one which a reload removes and a later one brings back has them still.
#[derive(Default)]
pub(crate) struct Authorizers(ArcSwapOption<HashTrieMapSync<String, Vec<Authorizer>>>);

pub(super) type Authorizer = Arc<dyn Fn(Session) -> Answer + Send + Sync>;
type Answer = Pin<Box<dyn Future<Output = bool> + Send>>;

/// Whether all of a port's hooks agree. The lock is never contended: it only keeps a handshake `Sync`.
pub(super) struct Authorization(Mutex<Answer>);

impl Authorizers {
    pub(super) fn add(&self, port: &str, hook: Authorizer) {
        self.0.rcu(|all| {
            let all = all.as_deref().cloned().unwrap_or_default();
            let own = all.get(port).into_iter().flatten().chain([&hook]).cloned().collect();
            Some(Arc::new(all.insert(port.to_owned(), own)))
        });
    }

    /// Gives the port `to` those hooks of `from` that it lacks.
    pub(crate) fn share(&self, from: &str, to: &str) {
        let own = self.of([to]);
        for hook in self.of([from]).into_iter().filter(|hook| !own.iter().any(|each| Arc::ptr_eq(each, hook)))
        {
            self.add(to, hook);
        }
    }

    pub(crate) fn has(&self, port: &str) -> bool {
        self.0.load().as_ref().is_some_and(|all| all.contains_key(port))
    }

    /// `None` if neither its port nor that one's front has a hook.
    pub(super) fn ask(&self, session: &Session) -> Option<Authorization> {
        let hooks = self.of(session.port().via().into_iter().chain([session.port().name()]));
        let session = (!hooks.is_empty()).then(|| session.clone())?;
        Some(Authorization(Mutex::new(Box::pin(async move {
            for hook in hooks {
                if !hook(session.clone()).await {
                    return false;
                }
            }
            true
        }))))
    }

    fn of<'a>(&self, ports: impl IntoIterator<Item = &'a str>) -> Vec<Authorizer> {
        let Some(all) = &*self.0.load() else { return Vec::new() };
        ports.into_iter().filter_map(|port| all.get(port)).flatten().cloned().collect()
    }
}

impl Authorization {
    pub(super) fn poll(&self, waker: &Waker) -> Poll<bool> {
        self.0.lock().as_mut().poll(&mut Context::from_waker(waker))
    }
}
