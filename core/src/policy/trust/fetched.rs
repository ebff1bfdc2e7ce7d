//! Whether what a URL gives may take the place of what it gave before.
//!
//! What passes is then treated as a file is. But it also replaces the copy on disk, so what a file's history would only
//! outlast until the next restart must not pass.

use super::crl_history::{CrlHistory, succeeds};
use crate::base::diagnostic::Diagnostic;
use crate::pki::validation::authority::Authorities;
use crate::pki::validation::crl::{Crl, CrlFile};

/// As a port with these `authorities` sees it.
pub(crate) fn check(
    url: &str,
    new: &CrlFile,
    last: Option<&CrlFile>,
    authorities: &Authorities,
) -> Result<(), Diagnostic> {
    new.fault.clone().map_or(Ok(()), Err)?;
    let is_authenticated = url.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"));
    let history = CrlHistory::default();
    for crl in &new.crls {
        // Anyone on the way could otherwise open the port with a list that revokes no one.
        if history.attribute(crl, authorities)?.signer.is_none() && !is_authenticated {
            let message = format!(
                "the CRL of `{}` came over plain HTTP, and no listed CA can verify it",
                crl.issuer_text
            );
            let remedy = "check the URL; if its issuer is an intermediate, add that to `intermediate_files`";
            return Err(Diagnostic::error("unverified_crl", message, remedy).at(&crl.origin));
        }
    }
    for before in last.iter().flat_map(|last| &last.crls) {
        let mut same_series =
            new.crls.iter().filter(|crl| crl.issuer == before.issuer && crl.scope == before.scope).peekable();
        let what = match (same_series.peek(), history.attribute(before, authorities)) {
            // Its CA is no longer listed.
            (_, Err(_)) => continue,
            (None, Ok(before)) if before.signer.is_none() => continue,
            (None, Ok(_)) => "is gone",
            (Some(_), Ok(_)) => "was replaced by an older one",
        };
        if !same_series.any(|crl| follows(crl, before)) {
            let message = format!("the CRL of `{}` {what}; the last one stays in force", before.issuer_text);
            let remedy =
                "publish a current CRL; if this is meant, remove its copy from `state_dir` and restart";
            return Err(Diagnostic::error("crl_rolled_back", message, remedy).at(&before.origin));
        }
    }
    Ok(())
}

/// A CA's new key may start its numbers again.
fn follows(next: &Crl, last: &Crl) -> bool {
    match next.issuer_key_id == last.issuer_key_id {
        true => succeeds(next, last),
        false => next.this_update > last.this_update,
    }
}
