//! Certificate tables, built only when their pairs change and shared by the listeners that have the same.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::CertificateTable;
use crate::base::diagnostic::Diagnostics;
use crate::base::name::HostPattern;
use crate::config::{CertificateFiles, Delegation, ListenerConfig};
use crate::file_cache::FileCache;
use crate::pki::key_files::KeyPair;

#[derive(Default)]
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
            let by_file = matches!(certificate.files, CertificateFiles::Pair { .. });
            let role = Role::Own { hostnames: certificate.hostnames.clone(), by_file };
            parts.push((Pairs(files.key_pairs(certificate, found)), role));
        }
        for (name, claim, lost_to) in Delegation::settle(&listener.delegations) {
            if listener.allow_delegation && lost_to.is_none() {
                parts
                    .push((Pairs(files.key_pairs(&claim.certificate, found)), Role::Delegated(name.clone())));
            }
        }
        let table = |parts: &Vec<Part>| self.earlier.remove(parts).unwrap_or_else(|| Arc::new(build(parts)));
        self.current.entry(parts).or_insert_with_key(table).clone()
    }

    /// Forgets the tables that this compile did not ask for.
    pub(super) fn finish(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
    }
}

fn build(parts: &[Part]) -> CertificateTable {
    let mut table = CertificateTable::default();
    for (position, (pairs, role)) in parts.iter().enumerate() {
        for pair in pairs.0.iter() {
            match role {
                Role::Own { hostnames, by_file } => {
                    table.add(pair, hostnames.as_deref().unwrap_or(pair.hostnames()), position, *by_file);
                }
                Role::Delegated(name) => table.delegate(pair, name),
            }
        }
    }
    table
}

type Part = (Pairs, Role);

#[derive(PartialEq, Eq, Hash)]
enum Role {
    Own { hostnames: Option<Vec<HostPattern>>, by_file: bool },
    Delegated(HostPattern),
}

/// Compared by address: the file cache hands out one allocation for as long as nothing in it changes.
struct Pairs(Arc<[KeyPair]>);

impl PartialEq for Pairs {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Pairs {}

impl Hash for Pairs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(state);
    }
}
