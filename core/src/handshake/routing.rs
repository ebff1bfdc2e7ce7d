//! The listener that a handshake gets, before the pause and after it.

use super::fault::Fault;
use super::{Arrival, FailureKind};
use crate::base::name::Hostname;
use crate::config::ListenerMode;
use crate::policy::{PortState, Route};
use crate::tls::Alert;

/// The listener that serves `sni`. The client of a tenant has been handed to it by now.
pub(super) fn route<'a>(state: &'a PortState, sni: Option<&Hostname>) -> Result<&'a Route, Fault> {
    let unknown = || Fault::with_alert(FailureKind::UnknownName, Alert::UnrecognisedName);
    match state.routes.find(sni).map(|route| (route, route.listener.mode())) {
        _ if !state.open => Err(FailureKind::PortRemoved.into()),
        None => Err(unknown()),
        Some((_, ListenerMode::Delegate)) => Err(unknown().because("no tenant has it")),
        Some((_, ListenerMode::Close)) => Err(FailureKind::ListenerClosed.into()),
        Some((route, _)) => Ok(route),
    }
}

/// The same after the pause. What was decided there holds only for the port and the listener that were shown.
pub(super) fn route_again<'a>(state: &'a PortState, arrival: &Arrival) -> Result<&'a Route, Fault> {
    let (port, sni, shown) = (arrival.port(), arrival.sni(), arrival.listener());
    let changed = || Fault::with_alert(FailureKind::PolicyChanged, Alert::InternalError);
    let is_delegated = || {
        state.routes.delegates
            && state.routes.find(sni).is_some_and(|route| route.listener.mode() == ListenerMode::Delegate)
    };
    if is_delegated() || port.via().is_some() && !(state.open && port.is_tenant_for(sni)) {
        return Err(changed());
    }
    let route = route(state, sni)?;
    match route.listener.hostname() == shown.hostname() && route.listener.mode() == shown.mode() {
        true => Ok(route),
        false => Err(changed()),
    }
}
