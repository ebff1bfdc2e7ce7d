//! The samples of a run, and their medians and ratios.

use std::collections::BTreeMap;
use std::fmt;

use handclasp_bench::spread::Spread;

use crate::rows::Row;
use crate::servers::Server;

pub(crate) struct Results {
    /// With their versions.
    pub(crate) servers: Vec<(&'static Server, String)>,
    /// The servers that are not installed.
    pub(crate) missing: Vec<&'static str>,
    pub(crate) setting: String,
    pub(crate) rows: Vec<(&'static Row, Cells)>,
}

impl Results {
    pub(crate) fn server(&self, id: &str) -> Option<&Server> {
        self.servers.iter().map(|(server, _)| *server).find(|server| server.id == id)
    }

    /// One line for each gap that comes from a fault.
    pub(crate) fn faults(&self) -> Vec<String> {
        let cells = self.rows.iter().flat_map(|(row, cells)| cells.iter().map(move |cell| (row.id, cell)));
        let faults = cells.filter_map(|(row, (server, cell))| {
            let why = cell.as_ref().err().filter(|why| !why.is::<Unable>())?;
            Some(format!("{server}, {row}: {why:#}"))
        });
        faults.collect()
    }
}

/// By server: its samples, or why it has none.
pub(crate) type Cells = BTreeMap<&'static str, anyhow::Result<Cell>>;

pub(crate) fn cell<'a>(cells: &'a Cells, id: &str) -> Option<&'a Cell> {
    cells.get(id)?.as_ref().ok()
}

/// To the server's baseline, if both have a figure.
pub(crate) fn ratio(cells: &Cells, server: &Server) -> Option<Spread> {
    Some(cell(cells, server.id)?.ratio_to(cell(cells, server.baseline())?))
}

/// The reason for a gap that is a limit of the server, and no fault in the run.
#[derive(Debug)]
pub(crate) struct Unable(pub(crate) String);

impl fmt::Display for Unable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) struct Cell {
    /// One for each round.
    pub(crate) samples: Vec<f64>,
    /// The group that the server chose, where the row left that to it.
    pub(crate) choice: Option<String>,
}

impl Cell {
    pub(crate) fn spread(&self) -> Spread {
        Spread::of(self.samples.clone())
    }

    /// Divides round by round, which cancels whatever slowed both in that round.
    pub(crate) fn ratio_to(&self, other: &Self) -> Spread {
        Spread::of(self.samples.iter().zip(&other.samples).map(|(own, other)| own / other).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_pairs_rounds_and_shrugs_off_an_outlier() {
        let cell = |samples: &[f64]| Cell { samples: samples.to_vec(), choice: None };
        let ratio = cell(&[1.0, 20.0, 3.0, 400.0, 5.0]).ratio_to(&cell(&[2.0, 40.0, 6.0, 8.0, 10.0]));
        assert_eq!(ratio, Spread { low: 0.5, median: 0.5, high: 0.5 });
        assert_eq!(cell(&[3.0, 1.0]).spread(), Spread { low: 1.5, median: 2.0, high: 2.5 });
    }
}
