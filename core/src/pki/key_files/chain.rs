//! Which of the certificates in a file are sent, and in what order.

use super::item::{Item, shell_path};
use super::key_pair::Chain;
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::x509::Certificate;

/// The chain of `parsed[leaf]`, where `parsed` is what `items` hold.
///
/// Whoever writes certificates one after another has chosen them and their order. An archive or a bundle is only a
/// store, and may hold the CAs of others too.
pub(super) fn of(leaf: usize, items: &[Item], parsed: Vec<Certificate>, origin: &Origin) -> Chain {
    let (own, mut warnings) = (with_issuers(leaf, &parsed), Vec::new());
    let written = (0..items.len()).filter(|at| !items[*at].is_from_store && *at != leaf);
    for at in written.clone().filter(|at| !own.contains(at)) {
        let message = format!(
            "`{}` is no issuer of the key's certificate or of its CAs; it is sent all the same",
            parsed[at].subject_text()
        );
        let remedy = "remove it, or add the certificate that is missing below it";
        warnings.push(Diagnostic::warning("unrelated_certificate", message, remedy).at(&items[at].origin));
    }
    if !items[leaf].is_from_store && written.clone().any(|at| at < leaf) {
        let message = "the key's certificate is not the first in the file; it is sent first all the same";
        let remedy = "put it first, followed by its issuers";
        warnings.push(Diagnostic::warning("chain_order", message, remedy).at(&items[leaf].origin));
    }
    let stored = own[1..].iter().copied().filter(|at| items[*at].is_from_store);
    let order = Vec::from_iter([leaf].into_iter().chain(written).chain(stored));
    let mut parsed = Vec::from_iter(parsed.into_iter().map(Some));
    Chain {
        // Copied, so that each is held at its exact size.
        der: order.iter().map(|at| items[*at].der.to_vec().into()).collect(),
        parsed: order.iter().filter_map(|at| parsed[*at].take()).collect(),
        origin: origin.clone(),
        warnings,
    }
}

pub(super) fn parse(certificate: &Item) -> Result<Certificate, Diagnostic> {
    Certificate::parse(&certificate.der).ok_or_else(|| {
        let remedy = format!("see what is wrong: openssl x509 -in {} -text", shell_path(&certificate.origin));
        Diagnostic::error("damaged_certificate", "a certificate in it is not valid X.509", remedy)
            .at(&certificate.origin)
    })
}

/// The places of the leaf and of every certificate above it, nearest first. A CA may have several, as when it is cross-signed.
fn with_issuers(leaf: usize, all: &[Certificate]) -> Vec<usize> {
    let (mut found, mut is_found) = (vec![leaf], vec![false; all.len()]);
    is_found[leaf] = true;
    for next in 0.. {
        let Some(child) = found.get(next).map(|at| &all[*at]) else { break };
        let named = (0..all.len()).filter(|at| all[*at].subject == child.issuer);
        let has_key = |at: &usize| all[*at].may_have_key_id(child.extensions.issuer_key_id.as_deref());
        // A key's identifier tells namesakes apart, but is only a hint.
        let is_told_apart = named.clone().any(|at| has_key(&at));
        for at in named.filter(|at| !is_told_apart || has_key(at)) {
            if !std::mem::replace(&mut is_found[at], true) {
                found.push(at);
            }
        }
    }
    found
}
