//! Which TLSRoute gets a name that several claim.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::listener::Listener;
use super::manifests::Object;
use crate::Diagnostic;

/// What came of each route's claims on each listener, by the listener's place in the list.
#[derive(Default)]
pub(super) struct Outcomes(HashMap<(*const Object, usize), Outcome>);

#[derive(Default)]
struct Outcome {
    has_won: bool,
    losses: Vec<Diagnostic>,
    /// The narrower listeners on which the route's claim to one of these names is settled.
    elsewhere: BTreeSet<usize>,
}

impl Outcomes {
    /// Leaves each listener the first claim to each name, unless a narrower listener has that name: only the chosen
    /// listener's routes count.
    pub(super) fn settle(listeners: &mut [Listener<'_>]) -> Self {
        let (mut this, mut kept) = (Self::default(), Vec::new());
        for (at, listener) in listeners.iter().enumerate().filter(|(_, each)| !each.claims.is_empty()) {
            let is_narrower = |(_, other): &(usize, &Listener<'_>)| {
                other.is_opened()
                    && other.port == listener.port
                    && other.hostname != listener.hostname
                    && listener.covers(other.hostname.as_ref())
            };
            let narrower = if listener.is_broad() {
                Vec::from_iter(listeners.iter().enumerate().filter(is_narrower))
            } else {
                Vec::new()
            };
            let (mut winners, mut wins) = (BTreeMap::<_, &Object>::new(), Vec::new());
            for claim in &listener.claims {
                let (name, outcome) = (claim.hostname.as_ref(), this.0.entry((claim.route, at)).or_default());
                let why = match (narrower.iter().find(|(_, other)| other.covers(name)), winners.get(&name)) {
                    (Some((place, other)), _) if other.claims.iter().any(|own| own.route.is(claim.route)) => {
                        outcome.elsewhere.insert(*place);
                        None
                    }
                    (Some((_, other)), _) => Some(format!("it belongs to {}", other.as_seen_by(listener))),
                    (None, Some(first)) if first.is(claim.route) => None,
                    // One tenant is not told of another.
                    (None, Some(first)) if first.namespace != claim.route.namespace => {
                        Some("an older route has it".into())
                    }
                    (None, Some(first)) => Some(format!("{first} claimed it first")),
                    (None, None) => {
                        winners.insert(name, claim.route);
                        outcome.has_won = true;
                        wins.push(true);
                        continue;
                    }
                };
                wins.push(false);
                let name = name.map_or("any name".into(), ToString::to_string);
                outcome.losses.extend(why.map(|why| {
                    let message = format!("{} gets no connections for {name}: {why}", claim.route);
                    Diagnostic::warning("route_without_effect", message, "remove the name from the route")
                }));
            }
            kept.push((at, wins));
        }
        for (at, wins) in kept {
            let mut wins = wins.into_iter();
            listeners[at].claims.retain(|_| wins.next() == Some(true));
        }
        this
    }

    /// Whether `route` has any name on the listeners at those `places`, and why it lacks the others.
    pub(super) fn of(&self, route: &Object, places: &[usize]) -> (bool, Vec<Diagnostic>) {
        let on = |at: &usize| self.0.get(&(route as *const _, *at));
        let mut every = BTreeSet::from_iter(places);
        every.extend(places.iter().filter_map(on).flat_map(|each| &each.elsewhere));
        let all = || every.iter().copied().filter_map(on);
        (all().any(|each| each.has_won), all().flat_map(|each| each.losses.clone()).collect())
    }
}
