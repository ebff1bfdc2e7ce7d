//! Which version of each file of the configuration is in force.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::settling::{Settling, copy, differences};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::config::{Config, ConfigFile};
use crate::engine::files_at_fault;
use crate::sources::documents::{self, Document, Snapshot};

pub(super) struct Inputs {
    files: Settling,
    load: Box<dyn FnMut() -> Result<Config, Diagnostics> + Send>,
    /// What the last good configuration was made from.
    in_force: Option<Snapshot>,
    /// Why the files as they have settled are not all in force.
    pub(super) rejected: Option<Diagnostics>,
    /// The fault is in a file that the load read for itself. As at the descriptor limit, it may go with no change
    /// that we could see.
    pub(super) retries: bool,
    /// The last load was thrown away.
    overdue: bool,
}

impl Inputs {
    pub(super) fn new(
        paths: Vec<PathBuf>,
        read: Vec<ConfigFile>,
        load: impl FnMut() -> Result<Config, Diagnostics> + Send + 'static,
    ) -> Self {
        Self {
            files: Settling::new(paths, read),
            load: Box::new(load),
            in_force: None,
            rejected: None,
            retries: false,
            overdue: false,
        }
    }

    pub(super) fn paths(&self) -> &[PathBuf] {
        &self.files.roots
    }

    /// Takes the files as they are for those that the engine was made from.
    pub(super) fn assume_loaded(&mut self) {
        self.files.update();
        self.in_force.clone_from(&self.files.settled);
    }

    /// Whether there is something new to load.
    pub(super) fn changed(&mut self) -> bool {
        self.files.update() || self.overdue
    }

    pub(super) fn is_changing(&self) -> bool {
        !self.files.changing.is_empty()
    }

    /// The configuration, with as many of the changes as it can take. None if that is none.
    pub(super) fn load(&mut self) -> Option<Config> {
        let settled = self.files.settled.clone()?;
        self.in_force = self.in_force.take().or(self.files.take_start());
        let (loaded, unread) = documents::with_overlay(&self.files.roots, &settled, &mut self.load);
        // A function that reads the disk itself may have seen a file half-written.
        let at_risk = |changing: &BTreeSet<Document>| changing.iter().any(|each| unread.contains(&each.root));
        self.overdue =
            !unread.is_empty() && (at_risk(&self.files.changing) || at_risk(self.files.look_again()));
        if self.overdue {
            return None;
        }
        self.rejected = loaded.as_ref().err().cloned();
        let overlaid = settled.keys().filter(|each| !unread.contains(&each.root));
        let overlaid = BTreeSet::from_iter(overlaid.map(|each| &*each.file));
        self.retries = self.rejected.iter().any(|faults| !files_at_fault(faults).is_subset(&overlaid));
        match loaded {
            Ok(config) => {
                self.in_force = Some(settled);
                Some(config)
            }
            Err(faults) if unread.is_empty() => self.load_in_part(&settled, &faults),
            Err(_) => None,
        }
    }

    /// What is wrong with the files as they are.
    pub(super) fn diagnostics(&self) -> impl Iterator<Item = Diagnostic> {
        let changing = self.files.changing.iter().map(|document| {
            let remedy = "let whatever writes it finish, and leave it alone for a moment";
            Diagnostic::warning("file_changing", "it is still changing, so it has not been loaded", remedy)
                .at(&Origin::new(&document.file))
        });
        self.rejected.iter().flatten().cloned().chain(changing)
    }

    /// The files whose content on disk is not in force.
    pub(super) fn waiting(&self) -> impl Iterator<Item = PathBuf> {
        let held = match (&self.files.settled, &self.in_force) {
            (Some(settled), Some(in_force)) => Vec::from_iter(differences(settled, in_force)),
            (settled, _) => settled.iter().flat_map(Snapshot::keys).collect(),
        };
        held.into_iter().chain(&self.files.changing).map(|document| document.file.clone())
    }

    /// A broken file must not hold up another that withdraws trust. Those that an error names wait, and the rest are
    /// tried together, then by halves.
    fn load_in_part(&mut self, settled: &Snapshot, faults: &Diagnostics) -> Option<Config> {
        let in_force = self.in_force.as_mut()?;
        let blamed = files_at_fault(faults);
        // A folder that cannot be listed has not been emptied.
        let unlisted = |root: &PathBuf| {
            settled.get(&Document { root: root.clone(), file: root.clone() }).is_some_and(Result::is_err)
        };
        let is_blamed = |each: &Document| blamed.contains(&*each.file) || unlisted(&each.root);
        let changed = Vec::from_iter(differences(settled, in_force).filter(|each| !is_blamed(each)).cloned());
        let (mut groups, mut config) = (vec![&changed[..]], None);
        while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
            let mut trial = in_force.clone();
            group.iter().for_each(|document| copy(document, settled, &mut trial));
            let loaded = (trial != *settled)
                .then(|| documents::with_overlay(&self.files.roots, &trial, &mut self.load).0);
            match loaded {
                Some(Ok(loaded)) => (*in_force, config) = (trial, Some(loaded)),
                _ if group.len() > 1 => groups.extend(<[_; 2]>::from(group.split_at(group.len() / 2))),
                _ => {}
            }
        }
        config
    }
}

#[cfg(test)]
mod tests {
    #[cfg(feature = "yaml")]
    #[test]
    fn a_load_is_retried_only_for_a_fault_in_a_file_that_is_not_followed() {
        use super::Inputs;
        use crate::config::ConfigBuilder;

        let folder = tempfile::tempdir().unwrap();
        let [followed, other] = ["followed.yaml", "other.yaml"].map(|name| folder.path().join(name));
        let good = "ports: [{listen: '127.0.0.1:0', listeners: [{mode: close}]}]";
        let paths = [followed.clone(), other.clone()];
        let mut inputs = Inputs::new(vec![followed.clone()], Vec::new(), move || {
            ConfigBuilder::from_yaml_file(&paths[0]).and(ConfigBuilder::from_yaml_file(&paths[1]))?.build()
        });
        let mut after = |path, content| {
            std::fs::write(path, content).unwrap();
            inputs.changed();
            (inputs.load().is_some(), inputs.retries)
        };
        assert_eq!(after(&followed, "["), (false, false));
        assert_eq!(after(&followed, good), (false, true));
        assert_eq!(after(&other, good), (true, false));
    }
}
