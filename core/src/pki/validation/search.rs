//! Finding the paths from a certificate to an anchor on which names chain and signatures hold (RFC 4158).

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::Arc;
use std::time::SystemTime;

use super::authority::{Authorities, Role};
use super::budget::{Budget, Work};
use super::reason::RejectionReason as Reason;
use super::refusal::{Refusal, quoted};
use crate::pki::x509::{BadSignature, Certificate};

/// The searches for one chain: for its own path, and for those of the signers of CRLs.
pub(super) struct Search<'a> {
    pub(super) authorities: &'a Authorities,
    presented: &'a [Arc<Certificate>],
    pub(super) now: SystemTime,
    pub(super) budget: Budget,
    checked: RefCell<Vec<Checked>>,
    next_start: Cell<Option<SystemTime>>,
}

/// A certificate and its supposed issuer, by address, and whether the signature held.
type Checked = ([*const Certificate; 2], Result<(), BadSignature>);

/// Judges a path that runs from the target to an anchor.
type Accept<'a, T> = &'a dyn Fn(&[Arc<Certificate>]) -> Result<T, Refusal>;

impl<'a> Search<'a> {
    pub(super) fn new(
        authorities: &'a Authorities,
        presented: &'a [Arc<Certificate>],
        now: SystemTime,
    ) -> Self {
        let (budget, checked, next_start) = Default::default();
        Self { authorities, presented, now, budget, checked, next_start }
    }

    /// What `accept` makes of the first path that it takes, or the refusal that says the most.
    pub(super) fn find<T>(&self, target: &Arc<Certificate>, accept: Accept<'_, T>) -> Result<T, Refusal> {
        let mut path = Vec::with_capacity(4);
        path.push(target.clone());
        self.extend(&mut path, accept).map_err(|(progress, refusal)| match refusal.path.last() {
            // Worded only now, since there may be hundreds and the peer chooses the names.
            Some(top) if progress == Progress::DeadEnd => {
                let fault =
                    format!("has the issuer {}, which is no CA of the port", quoted(&top.issuer_text()));
                Refusal::new(refusal.reason, top, fault).on(&refusal.path)
            }
            _ => refusal,
        })
    }

    /// When the first of the CAs that were tried too early becomes valid, and may make a better path.
    pub(super) fn next_start(&self) -> Option<SystemTime> {
        self.next_start.get()
    }

    /// Follows issuer names upwards, so that the size of the trust bundle costs nothing.
    fn extend<T>(
        &self,
        path: &mut Vec<Arc<Certificate>>,
        accept: Accept<'_, T>,
    ) -> Result<T, (Progress, Refusal)> {
        let (child, mut best) = (path[path.len() - 1].clone(), None::<(Progress, Refusal)>);
        for (issuer, role) in self.issuers(&child) {
            if path[1..].iter().any(|below| below.same_entity(issuer)) {
                continue;
            }
            let start = Some(issuer.not_before).filter(|start| *start > self.now);
            self.next_start.set(self.next_start.get().into_iter().chain(start).min());
            path.push(issuer.clone());
            let outcome = match (self.budget.spend(Work::Path, 1), role) {
                (Err(refusal), _) => Err((Progress::GaveUp, refusal)),
                (_, Role::Anchor) => self.finish(path, accept),
                _ if path.len() > 1 + MAX_INTERMEDIATES => {
                    let fault = format!("has more than {MAX_INTERMEDIATES} intermediates above it");
                    Err((Progress::TooDeep, Refusal::new(Reason::ChainTooLarge, &path[0], fault).on(path)))
                }
                _ => self.extend(path, accept),
            };
            path.pop();
            match outcome {
                Ok(accepted) => return Ok(accepted),
                Err(failure) if best.as_ref().is_none_or(|(best, _)| failure.0 > *best) => {
                    best = Some(failure)
                }
                Err(_) => {}
            }
            if self.budget.is_spent() {
                break;
            }
        }
        Err(best.unwrap_or_else(|| (Progress::DeadEnd, Refusal::from(Reason::UnknownIssuer).on(path))))
    }

    /// Anchors first. CAs that share a name are told apart by key, and the identifier says which to try first.
    fn issuers(&self, child: &'_ Certificate) -> impl Iterator<Item = (&'a Arc<Certificate>, Role)> {
        let (authorities, presented) = (self.authorities, self.presented);
        let ours = move || authorities.named(&child.issuer).map(|each| (&each.certificate, each.role));
        let theirs = move || {
            let named = presented.iter().filter(move |each| each.subject == child.issuer);
            named
                .filter(move |each| ours().all(|(own, _)| own.der != each.der))
                .map(|each| (each, Role::Intermediate))
        };
        [true, false].into_iter().flat_map(move |likely| {
            let id = child.extensions.issuer_key_id.as_deref();
            ours().chain(theirs()).filter(move |(each, _)| each.may_have_key_id(id) == likely)
        })
    }

    fn finish<T>(&self, path: &[Arc<Certificate>], accept: Accept<'_, T>) -> Result<T, (Progress, Refusal)> {
        // From the top, so that no key is used before a CA of ours has vouched for it.
        let signed =
            path.array_windows().rev().try_for_each(|[child, issuer]| self.check_signature(child, issuer));
        let judged = signed.and_then(|()| {
            accept(path).map_err(|refusal| match refusal.reason {
                Reason::Revoked => (Progress::Revoked, refusal),
                _ => (Progress::Signed, refusal),
            })
        });
        judged.map_err(|(progress, refusal)| (progress, refusal.on(path)))
    }

    fn check_signature(&self, child: &Certificate, issuer: &Certificate) -> Result<(), (Progress, Refusal)> {
        let (pair, mut checked) = ([child, issuer].map(ptr::from_ref), self.checked.borrow_mut());
        let outcome = match checked.iter().find(|(earlier, _)| *earlier == pair) {
            Some((_, outcome)) => *outcome,
            None => {
                self.budget.spend(Work::Signature, 1).map_err(|refusal| (Progress::GaveUp, refusal))?;
                checked.push_mut((pair, child.verify_by(issuer))).1
            }
        };
        outcome.map_err(|fault| {
            let (reason, certificate, fault) = match fault {
                // It is what a stranger with the name of one of our CAs leads to.
                BadSignature::Wrong => {
                    (Reason::UnknownIssuer, child, "is not signed by the CA of its issuer's name")
                }
                BadSignature::UnknownKey => {
                    (Reason::UnknownIssuer, issuer, "has a key of an unsupported type or size")
                }
                BadSignature::UnknownAlgorithm => {
                    (Reason::Unsupported, child, "is signed with an unsupported algorithm, such as SHA-1")
                }
            };
            (Progress::Unsigned, Refusal::new(reason, certificate, fault))
        })
    }
}

/// How far a path got. The further, the more its refusal says.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    DeadEnd,
    Unsigned,
    TooDeep,
    GaveUp,
    Signed,
    Revoked,
}

const MAX_INTERMEDIATES: usize = 6;
