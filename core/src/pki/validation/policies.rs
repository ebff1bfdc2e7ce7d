//! Certificate policies (RFC 5280 sections 6.1.3 to 6.1.5), for a relying party that accepts any policy.
//!
//! Such a party asks only whether the policy tree is empty, and its last level tells. The whole tree could grow
//! exponentially (RFC 9618).

use std::collections::BTreeSet;

use super::budget::{Budget, Work};
use super::reason::RejectionReason::ConstraintViolated;
use super::refusal::Refusal;
use crate::pki::x509::{Certificate, oid};

pub(super) struct Policies<'a> {
    /// The last level's policies; once they are mapped, those that it expects of the next.
    level: BTreeSet<&'a [u8]>,
    explicit_policy: u32,
    policy_mapping: u32,
    inhibit_any_policy: u32,
}

impl<'a> Policies<'a> {
    pub(super) fn new() -> Self {
        let never = u32::MAX;
        Self { level: [ANY].into(), explicit_policy: never, policy_mapping: never, inhibit_any_policy: never }
    }

    /// 6.1.3 (d) to (f).
    pub(super) fn narrow(
        &mut self,
        certificate: &'a Certificate,
        self_issued_ca: bool,
        budget: &Budget,
    ) -> Result<(), Refusal> {
        let asserted = certificate.extensions.policies.iter().map(|policy| &**policy);
        budget.spend(Work::Comparison, asserted.len() + self.level.len())?;
        let expected = |policy: &&[u8]| self.level.contains(policy) || self.level.contains(ANY);
        let mut next = BTreeSet::from_iter(asserted.clone().filter(|policy| *policy != ANY).filter(expected));
        if (self.inhibit_any_policy > 0 || self_issued_ca) && asserted.clone().any(|policy| policy == ANY) {
            next.extend(&self.level);
        }
        self.level = next;
        self.check(certificate)
    }

    /// 6.1.4 (a), (b) and (h) to (j).
    pub(super) fn prepare_for_next(&mut self, ca: &'a Certificate, budget: &Budget) -> Result<(), Refusal> {
        let extensions = &ca.extensions;
        let mappings = extensions.policy_mappings.iter().map(|(from, to)| (&**from, &**to));
        budget.spend(Work::Comparison, mappings.len())?;
        if mappings.clone().any(|(from, to)| from == ANY || to == ANY) {
            return Err(Refusal::new(ConstraintViolated, ca, "maps to or from anyPolicy"));
        }
        let applies =
            |from| self.policy_mapping > 0 && (self.level.contains(from) || self.level.contains(ANY));
        let mapped = Vec::from_iter(mappings.clone().filter(|(from, _)| applies(*from)).map(|(_, to)| to));
        for (from, _) in mappings {
            self.level.remove(from);
        }
        self.level.extend(mapped);

        for (counter, limit) in [
            (&mut self.explicit_policy, extensions.require_explicit_policy),
            (&mut self.policy_mapping, extensions.inhibit_policy_mapping),
            (&mut self.inhibit_any_policy, extensions.inhibit_any_policy),
        ] {
            *counter = counter.saturating_sub((!ca.is_self_issued()).into()).min(limit.unwrap_or(u32::MAX));
        }
        Ok(())
    }

    /// 6.1.5 (a), (b) and (g).
    pub(super) fn finish(mut self, target: &Certificate) -> Result<(), Refusal> {
        self.explicit_policy = match target.extensions.require_explicit_policy {
            Some(0) => 0,
            _ => self.explicit_policy.saturating_sub(1),
        };
        self.check(target)
    }

    fn check(&self, certificate: &Certificate) -> Result<(), Refusal> {
        if self.explicit_policy == 0 && self.level.is_empty() {
            let fault = "has no policy that the CAs above it allow, and its path requires one";
            return Err(Refusal::new(ConstraintViolated, certificate, fault));
        }
        Ok(())
    }
}

const ANY: &[u8] = oid!("2.5.29.32.0");
