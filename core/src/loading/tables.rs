//! Certificate tables, built only when their pairs change and shared by the listeners that have the same.

use std::collections::HashMap;
use std::sync::Arc;

use super::files::FileCache;
use crate::base::diagnostic::Diagnostics;
use crate::base::name::HostPattern;
use crate::config::{Delegation, ListenerConfig};
use crate::policy::{CertificateTable, Pairs};

#[derive(Clone, Default)]
pub(super) struct Tables {
    earlier: HashMap<Vec<Part>, Arc<CertificateTable>>,
    current: HashMap<Vec<Part>, Arc<CertificateTable>>,
}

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
        let table = |parts: &Vec<Part>| self.earlier.remove(parts).unwrap_or_else(|| Arc::new(build(parts)));
        self.current.entry(parts).or_insert_with_key(table).clone()
    }

    /// Forgets the tables that this load did not ask for.
    pub(super) fn finish(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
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

type Part = (Pairs, Role);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Role {
    Own { hostnames: Option<Vec<HostPattern>>, is_default: bool },
    Delegated(HostPattern),
}
