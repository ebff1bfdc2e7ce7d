//! The limits on the work for one chain, which a stranger chooses.

use std::cell::Cell;

use super::reason::RejectionReason;
use super::refusal::Refusal;

#[derive(Default)]
pub(super) struct Budget([Cell<usize>; 3]);

#[derive(Clone, Copy)]
pub(super) enum Work {
    /// A path, whole or partial.
    Path,
    /// One that is remembered counts too, so that no verdict depends on who came before.
    Signature,
    /// Of a name with a constraint, or of two policies.
    Comparison,
}

impl Budget {
    pub(super) fn spend(&self, work: Work, amount: usize) -> Result<(), Refusal> {
        let (spent, (limit, unit)) = (&self.0[work as usize], LIMITS[work as usize]);
        spent.set(spent.get().saturating_add(amount));
        if spent.get() <= limit {
            return Ok(());
        }
        let detail = Some(format!("it takes more than {limit} {unit}"));
        Err(Refusal { detail, ..RejectionReason::ChainTooLarge.into() })
    }

    pub(super) fn is_spent(&self) -> bool {
        self.0.iter().zip(LIMITS).any(|(spent, (limit, _))| spent.get() > limit)
    }
}

/// The last two are webpki's.
const LIMITS: [(usize, &str); 3] =
    [(1000, "paths"), (100, "signature checks"), (250_000, "comparisons of names and policies")];
