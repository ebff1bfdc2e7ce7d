//! Certificate tables, built only when their pairs change and shared by the listeners that have the same.

use std::sync::Arc;

use super::files::{FileCache, Table};
use crate::base::diagnostic::Diagnostics;
use crate::base::name::HostPattern;
use crate::config::{Delegation, ListenerConfig};
use crate::policy::{CertificateTable, Pairs};

#[derive(Clone, Default)]
pub(super) struct Tables(pub(super) Table<Vec<Part>, Arc<CertificateTable>>);

impl Tables {
    pub(super) fn of(
        &mut self,
        listener: &ListenerConfig,
        files: &mut FileCache,
        found: &mut Diagnostics,
    ) -> Arc<CertificateTable> {
        let mut parts = Vec::new();
        for certificate in &listener.certificates {
            let role =
                Role::Own { hostnames: certificate.hostnames.clone(), is_default: !listener.strict_sni };
            parts.push((files.key_pairs(certificate, found), role));
        }
        for (name, claim, lost_to) in Delegation::settle(&listener.delegations) {
            if listener.allow_delegation && lost_to.is_none() {
                parts.push((files.key_pairs(&claim.certificate, found), Role::Delegated(name.clone())));
            }
        }
        self.0.visit(parts, |parts| Arc::new(build(parts))).0.clone()
    }
}

fn build(parts: &[Part]) -> CertificateTable {
    let mut table = CertificateTable::default();
    for (position, (pairs, role)) in parts.iter().enumerate() {
        match role {
            Role::Own { hostnames, is_default } => {
                table.add(pairs, hostnames.as_deref(), position, *is_default)
            }
            Role::Delegated(name) => pairs.list().iter().for_each(|pair| table.delegate(pair, name)),
        }
    }
    table
}

pub(super) type Part = (Pairs, Role);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Own { hostnames: Option<Vec<HostPattern>>, is_default: bool },
    Delegated(HostPattern),
}
