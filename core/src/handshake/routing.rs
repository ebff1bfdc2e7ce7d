//! The listener that a handshake gets, before the pause and after it.

use super::fault::Fault;
use super::{Arrival, FailureKind};
use crate::base::name::Hostname;
use crate::config::ListenerMode;
use crate::policy::{PortState, Route};
use crate::tls::Alert;

/// The listener that serves `sni`.
pub(super) fn route<'a>(state: &'a PortState, sni: Option<&Hostname>) -> Result<&'a Route, Fault> {
    match state.routes.find(sni) {
        _ if !state.open => Err(FailureKind::PortRemoved.into()),
        None => Err(Fault::with_alert(FailureKind::UnknownName, Alert::UnrecognisedName)),
        Some(route) if route.listener.mode() == ListenerMode::Close => {
            Err(FailureKind::ListenerClosed.into())
        }
        Some(route) => Ok(route),
    }
}

/// The same after the pause. What was decided there holds only for the listener that was shown.
pub(super) fn route_again<'a>(state: &'a PortState, arrival: &Arrival) -> Result<&'a Route, Fault> {
    let (route, shown) = (route(state, arrival.sni())?, arrival.listener());
    match route.listener.hostname() == shown.hostname() && route.listener.mode() == shown.mode() {
        true => Ok(route),
        false => Err(Fault::with_alert(FailureKind::PolicyChanged, Alert::InternalError)),
    }
}
