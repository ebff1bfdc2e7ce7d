//! `ca.crl`, beside a port's client CAs.

use super::cluster::{BAD_CA, Cluster};
use super::manifests::Object;
use super::reference::Reference;
use super::status::Fault;
use crate::config::{ClientValidation, CrlPolicy};
use crate::{Diagnostic, Severity};

/// Gives `validation` the CRLs of its CAs' objects. It also gives their faults, and whether those close the port.
pub(super) fn add(
    cluster: &Cluster<'_>,
    gateway: &Object,
    references: &[Reference<'_>],
    mut validation: ClientValidation,
) -> (ClientValidation, Vec<Fault>, bool) {
    let (mut faults, mut with_crl, mut says_none) = (Vec::new(), Vec::new(), false);
    for to in references {
        let Some(id) = to.kind().map(|kind| (kind, to.id())) else { continue };
        let (content, history) = (cluster.entry(gateway, to, KEY), &mut cluster.history.seen().with_crl);
        let bytes = match content {
            Some(Ok(word)) if word.trim_ascii().eq_ignore_ascii_case(b"none") => {
                history.remove(&id);
                says_none = true;
                continue;
            }
            Some(content) => content,
            // Going on without it would let back in all whom it revoked.
            None if history.contains(&id) => Err(to.fault(
                BAD_CA,
                "has lost its `ca.crl`",
                "restore it; or if that is meant, write `ca.crl: none` there",
            )),
            None => continue,
        };
        history.insert(id);
        // Even a faulty one stays listed, so that the engine goes on refusing an older CRL under its name.
        validation =
            validation.crl(to.source(KEY, &bytes.map_err(|fault| faults.push(fault)).unwrap_or_default()));
        with_crl.push(to);
    }
    // No CA's owner can undo the operator's CRLs.
    let inherited = cluster.inherited_crls;
    if with_crl.is_empty() {
        return (
            if says_none && inherited.is_none() { validation.no_crls() } else { validation },
            faults,
            false,
        );
    }
    // One CA's owner cannot loosen the port for the others.
    let (listed, missing, stale) = inherited.unwrap_or((&[], CrlPolicy::Admit, CrlPolicy::Admit));
    let admits = |key, default| {
        default == CrlPolicy::Admit && with_crl.iter().all(|to| cluster.says(gateway, to, key, "admit"))
    };
    if admits("missing_crl", missing) {
        validation = validation.missing_crl(CrlPolicy::Admit);
    }
    let admits_stale = admits("stale_crl", stale);
    if admits_stale {
        validation = validation.stale_crl(CrlPolicy::Admit);
    }
    let (found, until) = if faults.is_empty() { validation.check() } else { Default::default() };
    validation = listed.iter().cloned().fold(validation, ClientValidation::crl);
    if !faults.is_empty() {
        return (validation, faults, true);
    }
    cluster.expire_by(until);
    let refuses = |each: &&Diagnostic| match each.code() {
        "stale_crl" => !admits_stale,
        "missing_crl" if inherited.is_some() => false,
        "port_closed" => false,
        _ => each.severity() == Severity::Error,
    };
    let fault = |cause: &Diagnostic| {
        let of = cause.origin().file().filter(|_| cause.origin().line().is_none());
        let message =
            of.map_or(cause.message().into(), |label| format!("{}: {}", label.display(), cause.message()));
        let remedy = "put a current CRL from each CA under `ca.crl`; beside it, `missing_crl: admit` or `stale_crl: admit` lets in the unchecked";
        Fault { reason: BAD_CA, cause: Diagnostic::error(cause.code(), message, remedy) }
    };
    (
        validation,
        found.iter().filter(refuses).map(fault).collect(),
        found.iter().any(|each| each.code() == "port_closed"),
    )
}

const KEY: &str = "ca.crl";
