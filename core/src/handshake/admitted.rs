//! A session while its connection is open, on any transport.

use std::sync::atomic::Ordering::Relaxed;

use super::Session;
use crate::base::stripe::Stripe;

/// A session that counts among its port's open connections.
#[derive(Debug)]
pub(crate) struct Admitted {
    pub(crate) session: Session,
    stripe: Stripe,
}

impl Admitted {
    pub(super) fn new(session: Session) -> Self {
        let stripe = Stripe::own();
        session.port().count(stripe, |counters| _ = counters.open.fetch_add(1, Relaxed));
        Self { session, stripe }
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.session.port().count(self.stripe, |counters| _ = counters.open.fetch_sub(1, Relaxed));
    }
}
