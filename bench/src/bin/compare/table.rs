//! The results as Markdown.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use crate::results::{Cell, Results, cell, ratio};
use crate::servers::{Server, TOKIO_RUSTLS};

pub(crate) struct Markdown<'a>(pub(crate) &'a Results);

impl Display for Markdown<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.0.setting)?;
        writeln!(
            f,
            "Lower is better. A figure is the median of the rounds, with the quartiles in brackets."
        )?;
        self.ratios(f)?;
        self.figures(f)?;
        self.notes(f)
    }
}

impl Markdown<'_> {
    fn figures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        header(f, "Figures", ["Unit"].into_iter().chain(self.servers().map(|server| server.label)))?;
        self.0.rows.iter().try_for_each(|(row, cells)| {
            let columns = self.servers().map(|server| match cell(cells, server.id) {
                Some(cell @ Cell { choice: Some(choice), .. }) => format!("{:.0}, {choice}", cell.spread()),
                Some(cell) => format!("{:.0}", cell.spread()),
                None => "n/a".to_owned(),
            });
            line(f, row.title, [row.metric.unit().to_owned()].into_iter().chain(columns))
        })
    }

    fn ratios(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let has_baseline =
            |server: &&Server| server.id != TOKIO_RUSTLS && self.0.server(server.baseline()).is_some();
        let others = || self.servers().filter(has_baseline);
        if others().next().is_none() {
            return Ok(());
        }
        header(
            f,
            "As a ratio to tokio-rustls, which is multi-thread for Handclasp on that runtime",
            others().map(|server| server.label),
        )?;
        self.0.rows.iter().try_for_each(|(row, cells)| {
            let ratios = others().map(|server| ratio(cells, server));
            line(
                f,
                row.title,
                ratios.map(|ratio| ratio.map_or("n/a".to_owned(), |ratio| format!("{ratio:.2}"))),
            )
        })
    }

    fn notes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n### Servers\n")?;
        for (server, version) in &self.0.servers {
            writeln!(f, "- {}: {version}.", server.label)?;
            let mut gaps: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (row, cells) in &self.0.rows {
                if let Some(Err(why)) = cells.get(server.id) {
                    gaps.entry(format!("{why:#}")).or_default().push(row.id);
                }
            }
            for (why, rows) in gaps {
                writeln!(f, "  - Not available for `{}`: {why}.", rows.join("`, `"))?;
            }
        }
        self.0.missing.iter().try_for_each(|label| writeln!(f, "- {label}: not installed."))
    }

    fn servers(&self) -> impl Iterator<Item = &Server> {
        self.0.servers.iter().map(|(server, _)| *server)
    }
}

fn header<'a>(f: &mut Formatter<'_>, title: &str, columns: impl Iterator<Item = &'a str>) -> fmt::Result {
    let columns: Vec<_> = columns.collect();
    writeln!(f, "\n### {title}\n\n| Work | {} |\n|---|{}", columns.join(" | "), "---|".repeat(columns.len()))
}

fn line(f: &mut Formatter<'_>, title: &str, columns: impl Iterator<Item = String>) -> fmt::Result {
    writeln!(f, "| {title} | {} |", columns.collect::<Vec<_>>().join(" | "))
}
