//! Files that simply keep their last good content.

use std::sync::Arc;

use super::cached::{Cached, Contents};
use super::table::{Entry, Scope, Table, Visit};
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::config::Source;

/// Those of one kind.
#[derive(Clone)]
pub(super) struct Files<T> {
    pub(super) table: Table<(Vec<Source>, ()), File<T>>,
    limit: u64,
    looks_at: fn(Scope, Visit) -> bool,
}

impl<T> Files<Arc<T>> {
    pub(super) fn new(limit: u64, looks_at: fn(Scope, Visit) -> bool) -> Self {
        Self { table: Table::default(), limit, looks_at }
    }

    /// What `parse` makes of `sources`: the same `Arc` while the content is the same, and the last good one,
    /// with an error, while it is bad.
    pub(super) fn load(
        &mut self,
        sources: &[Source],
        scope: Scope,
        parse: impl FnOnce(&Contents) -> Result<T, Diagnostic>,
        found: &mut Diagnostics,
    ) -> Option<Arc<T>> {
        let new = |_: &_| File { cached: Cached::default(), limit: self.limit };
        let (file, visit) = self.table.visit((sources.to_vec(), ()), new);
        if (self.looks_at)(scope, visit) {
            file.cached.refresh(sources, file.limit, |contents| Ok(Arc::new(parse(contents)?)));
        }
        found.extend(file.cached.alarm());
        file.cached.good.clone()
    }
}

#[derive(Clone)]
pub(super) struct File<T> {
    cached: Cached<T>,
    limit: u64,
}

impl<T> Entry for File<T> {
    fn is_stale(&mut self, sources: &[Source]) -> bool {
        self.cached.is_stale(sources, self.limit)
    }
}
