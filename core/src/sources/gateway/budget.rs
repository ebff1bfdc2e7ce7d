//! How much the objects of one namespace, and of all, may add to the configuration.
//!
//! Hostnames, listeners and endpoints multiply. A configuration past the engine's limits would be refused whole, and
//! then no tenant's revocation would take effect.

use std::collections::HashMap;

use super::status::{Fault, UNSUPPORTED};
use crate::Diagnostic;

#[derive(Default)]
pub(super) struct Budget<'a> {
    by_namespace: HashMap<&'a str, Cost>,
    total: Cost,
}

#[derive(Clone, Copy, Default)]
struct Cost {
    names: usize,
    backends: usize,
}

impl<'a> Budget<'a> {
    /// Takes room for so many `names`, each with so many `endpoints`, or else takes none.
    pub(super) fn spend(&mut self, namespace: &'a str, names: usize, endpoints: usize) -> Result<(), Fault> {
        let own = self.by_namespace.entry(namespace).or_default();
        let add = |spent: Cost, limit: Cost, whose: &str| {
            let sum = Cost {
                names: spent.names.saturating_add(names),
                backends: spent.backends.saturating_add(names.saturating_mul(endpoints)),
            };
            if sum.names <= limit.names && sum.backends <= limit.backends {
                return Ok(sum);
            }
            let message = format!(
                "{whose} would have more than {} hostnames or {} backends, counting each listener's apart",
                limit.names, limit.backends
            );
            let cause = Diagnostic::error("too_many", message, "use fewer hostnames, listeners or endpoints");
            Err(Fault { reason: UNSUPPORTED, cause })
        };
        (*own, self.total) =
            (add(*own, PER_NAMESPACE, "its namespace")?, add(self.total, TOTAL, "the server")?);
        Ok(())
    }
}

const PER_NAMESPACE: Cost = Cost { names: 200_000, backends: 1_000_000 };
/// Under the limits in `config/counts.rs`, with room for the Gateways' own listeners.
const TOTAL: Cost = Cost { names: 800_000, backends: 2_500_000 };

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_has_its_own_room_within_the_total_and_a_refusal_takes_none() {
        let mut budget = Budget::default();
        let asked = [
            ("a", 1000, 1000, true),
            ("a", 1, 1, false),
            ("b", 200_001, 1, false),
            ("b", usize::MAX, usize::MAX, false),
            ("b", 200_000, 5, true),
            ("c", 1000, 501, false),
            ("c", 1000, 500, true),
        ];
        for (namespace, names, endpoints, fits) in asked {
            assert_eq!(
                budget.spend(namespace, names, endpoints).is_ok(),
                fits,
                "{namespace} {names} {endpoints}"
            );
        }
    }
}
