//! Which CRLs of one URL are in force, given what it gives now and what it gave before.
//!
//! Ports then treat those as a file. But a file's history ends with the process or with a new list of files, and whoever
//! can answer for a URL must not gain by either.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

use super::crl_history::{CrlHistory, by_series, rolled_back, series, succeeds};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::loading::files::FetchedCrls;
use crate::pki::key_files::{CRL_LIMIT, check_size};
use crate::pki::validation::authority::Authorities;
use crate::pki::validation::crl::{Crl, CrlFile};
use crate::pki::validation::revocation::InForce;
use crate::pki::x509::Certificate;

/// One of `crl_urls`, as the ports that list it see it.
pub(crate) struct CrlUrl<'a> {
    origin: Origin,
    is_authenticated: bool,
    ports: Vec<&'a Authorities>,
    held: Vec<InForce>,
    /// Those whose CA is not listed now. It may be again, or by another process that shares the saved copy.
    dormant: Vec<InForce>,
    /// How much more may go on signature checks that fail, in bytes hashed.
    patience: Cell<u64>,
}

impl<'a> CrlUrl<'a> {
    pub(crate) fn new(url: &str, ports: Vec<&'a Authorities>, last: Option<&FetchedCrls>) -> Self {
        let origin = Origin::new(url);
        let is_authenticated = url.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"));
        let patience = Cell::new(u64::MAX);
        let mut this =
            Self { origin, is_authenticated, ports, held: Vec::new(), dormant: Vec::new(), patience };
        (this.held, this.dormant, _) = this.sort(last.into_iter().flat_map(FetchedCrls::all));
        // What proved to be damaged must not keep its repair out.
        this.held.retain(|each| each.signer.is_some() || !each.crl.is_discredited());
        this
    }

    /// Takes what is good in an answer, and gives the first fault in the rest. As with a file, the first must be whole.
    pub(crate) fn take_answer(&mut self, answer: CrlFile) -> Result<(), Diagnostic> {
        if answer.crls.len() > MAX_CRLS {
            let message = format!("it gives more than {MAX_CRLS} CRLs at once");
            return Err(Diagnostic::error("crl_not_fetched", message, "spread them over several URLs")
                .at(&self.origin));
        }
        self.patience.set(MAX_FAILED_WORK);
        let (new, _, fault) = self.sort(&answer.crls);
        if self.patience.get() == 0 {
            let message = "its CRLs failed too many signature checks with the listed CAs of their names";
            let remedy = "check the URL, and that each CRL has its CA's authority key identifier";
            return Err(Diagnostic::error("unverified_crl", message, remedy).at(&self.origin));
        }
        let fault = answer.fault.or(fault);
        if let (Some(fault), []) = (&fault, &self.held[..]) {
            return Err(fault.clone());
        }
        let offered = by_series(&new);
        // Only a listed CA's stays when it is gone, or a server could have ever more of them kept.
        self.held
            .retain(|each| each.signer.is_some() || fault.is_some() || offered.contains_key(&series(each)));
        let is_offered = |each: &InForce| offered.contains_key(&series(each));
        let left_behind = advance(&mut self.held, &new).into_iter().max_by_key(is_offered).map(|before| {
            let how = "remove its copy from `state_dir` and restart";
            rolled_back(&before.crl, is_offered(&before), how).at(&self.origin)
        });
        fault.or(left_behind).map_or(Ok(()), Err)
    }

    /// Takes what a saved copy knows better.
    pub(crate) fn take_saved(&mut self, saved: CrlFile) -> Result<(), Diagnostic> {
        saved.fault.map_or(Ok(()), Err)?;
        let (mut new, dormant, _) = self.sort(&saved.crls);
        let held = by_series(&self.held);
        // The URL has dropped any other since, and it would never be let go.
        new.retain(|each| each.signer.is_some() || held.is_empty() || held.contains_key(&series(each)));
        advance(&mut self.held, &new);
        advance(&mut self.dormant, &dormant);
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<FetchedCrls, Diagnostic> {
        let [crls, dormant] = [self.held, self.dormant].map(|all| {
            let mut crls = Vec::from_iter(all.into_iter().map(|each| each.crl));
            crls.sort_by(|a, b| a.der().cmp(b.der()));
            crls
        });
        let fetched = FetchedCrls { file: Arc::new(CrlFile { crls, fault: None }), dormant, fault: None };
        let size = fetched.all().map(|crl| crl.der().len() as u64).sum();
        check_size(size, CRL_LIMIT).map(|_| fetched).map_err(|fault| fault.at(&self.origin))
    }

    /// Each once: those that verify, those that do not, and why the first of these does not.
    fn sort<'c>(
        &self,
        crls: impl IntoIterator<Item = &'c Arc<Crl>>,
    ) -> (Vec<InForce>, Vec<InForce>, Option<Diagnostic>) {
        let (mut seen, mut good, mut bad, mut fault) = (HashSet::new(), Vec::new(), Vec::new(), None);
        for crl in crls.into_iter().filter(|crl| seen.insert(crl.der())) {
            match self.verify(crl) {
                Ok(each) => good.push(each),
                Err(why) => {
                    fault.get_or_insert(why);
                    bad.push(InForce { crl: crl.clone(), signer: None, superseded: false });
                }
            }
        }
        (good, bad, fault)
    }

    /// A port that knows the issuer has the word over one that does not.
    fn verify(&self, crl: &Arc<Crl>) -> Result<InForce, Diagnostic> {
        let (history, mut verdict) = (CrlHistory::default(), None);
        let has_signed = |ca: &Certificate| {
            let has_signed = self.patience.get() > 0 && crl.is_signed_by(ca);
            if !has_signed {
                self.patience.update(|left| left.saturating_sub(CHECK + crl.der().len() as u64));
            }
            has_signed
        };
        for authorities in &self.ports {
            match history.attribute_by(crl, authorities, has_signed) {
                Ok(signed) if signed.signer.is_some() => return Ok(signed),
                Ok(unknown) if self.is_authenticated => verdict = Some(Ok(unknown)),
                // Anyone on the way could otherwise open the port with a list that revokes no one.
                Ok(_) => {}
                Err(fault) => drop(verdict.get_or_insert(Err(fault))),
            }
        }
        verdict.unwrap_or_else(|| {
            let message = format!(
                "the CRL of `{}` came over plain HTTP, and no listed CA can verify it",
                crl.issuer_text
            );
            let remedy = "check the URL; if its issuer is an intermediate, add that to `intermediate_files`";
            Err(Diagnostic::error("unverified_crl", message, remedy).at(&self.origin))
        })
    }
}

/// Replaces each series of `held` with that of `new`, unless that would go back. It gives those that have stayed.
fn advance(held: &mut Vec<InForce>, new: &[InForce]) -> Vec<InForce> {
    let (before, mut offered) = (by_series(held), by_series(new));
    offered.retain(|series, next| {
        let mut last = before.get(series).into_iter().flatten();
        last.all(|last| next.iter().any(|next| succeeds(&next.crl, &last.crl)))
    });
    let stayed = Vec::from_iter(held.iter().filter(|each| !offered.contains_key(&series(each))).cloned());
    *held = stayed.iter().chain(offered.into_values().flatten()).cloned().collect();
    stayed
}

/// Each costs a signature check, during which no reload can happen.
const MAX_CRLS: usize = 256;
/// One that is forged costs a check for every CA of its name.
const MAX_FAILED_WORK: u64 = 1 << 30;
/// About as much as is hashed in the time of one check.
const CHECK: u64 = 256 << 10;
