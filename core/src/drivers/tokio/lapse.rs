use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::Notify;
use tokio::time::timeout;

use crate::handshake::{Reload, Session};
use crate::pki::validation::Rejection;

/// Resolves when the client has [lapsed](Session::lapsed), by a reload or by its certificate's expiry.
///
/// It is for work that waits on something other than the stream, such as a request that a backend is still answering.
pub fn lapsed(session: &Session) -> impl Future<Output = Rejection> + Send + use<> {
    let session = session.clone();
    async move {
        let reloaded = Arc::new(Notify::new());
        let (notify, watched) = (reloaded.clone(), session.clone());
        // Subscribed first, so that no reload can fall between looking and waiting.
        let _subscription = session.port().hooks().on_reload(move |reload, _| {
            let is_anothers = matches!(reload, Reload::Tenant(port) if !port.is(watched.port()));
            if !is_anothers && watched.lapsed(SystemTime::now()).is_some() {
                notify.notify_one();
            }
        });
        loop {
            let now = SystemTime::now();
            match (session.lapsed(now), session.until_expiry_check(now)) {
                (Some(rejection), _) => return rejection,
                (None, Some(wait)) => drop(timeout(wait, reloaded.notified()).await),
                (None, None) => reloaded.notified().await,
            }
        }
    }
}
