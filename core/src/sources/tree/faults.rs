use std::cell::RefCell;

use crate::base::diagnostic::{Diagnostic, Diagnostics};

/// Where fields put their findings.
#[derive(Default)]
pub(crate) struct Faults(pub(super) RefCell<Vec<Diagnostic>>);

impl Faults {
    pub(crate) fn report(&self, diagnostic: Diagnostic) {
        let mut found = self.0.borrow_mut();
        match found.len() {
            ..MAX_FAULTS => found.push(diagnostic),
            MAX_FAULTS => found.push(
                Diagnostic::error("too_many_faults", "further faults are not listed", "mend these first")
                    .at(diagnostic.origin()),
            ),
            _ => {}
        }
    }

    pub(crate) fn take(&self) -> Diagnostics {
        self.0.take().into_iter().collect()
    }
}

/// More than anyone reads. Without a cap, aliases would multiply one fault into millions.
const MAX_FAULTS: usize = 1000;
