//! The results as an SVG: one panel of bars for each row, each with its own scale from zero.

use std::fmt::{self, Display, Formatter};

use crate::results::{Cells, Results};
use crate::rows::Row;
use crate::servers::{FLOOR, HANDCLASP};

pub(crate) struct Svg<'a>(pub(crate) &'a Results);

impl Display for Svg<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Results { rows, servers, setting, .. } = self.0;
        let panel_height = HEADING + servers.len() * PITCH + MARGIN;
        let (width, height) = (2 * PANEL + MARGIN, TOP + rows.len().div_ceil(2) * panel_height);
        writeln!(
            f,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="Helvetica, Arial, sans-serif">
<title>{TITLE}</title>
<rect width="{width}" height="{height}" fill="#ffffff"/>"##
        )?;
        text(f, (MARGIN, 32), TITLE, r#"font-size="18" font-weight="bold""#)?;
        text(f, (MARGIN, 52), setting, FAINT)?;
        for (at, (row, cells)) in rows.iter().enumerate() {
            self.panel(f, (MARGIN + at % 2 * PANEL, TOP + at / 2 * panel_height), row, cells)?;
        }
        writeln!(f, "</svg>")
    }
}

impl Svg<'_> {
    fn panel(&self, f: &mut Formatter<'_>, (x, y): (usize, usize), row: &Row, cells: &Cells) -> fmt::Result {
        text(f, (x, y + 12), row.title, r#"font-size="13" font-weight="bold""#)?;
        text(f, (x, y + 28), row.metric.unit(), FAINT)?;
        let longest =
            cells.values().flatten().map(|cell| cell.spread().median).fold(f64::MIN_POSITIVE, f64::max);
        let bars = self.0.servers.iter().filter_map(|(server, _)| Some((server, cells.get(server.id)?)));
        for (at, (server, cell)) in bars.enumerate() {
            let (left, top) = (x + LABEL, y + HEADING + at * PITCH);
            text(f, (left - 8, top + 11), server.label, r#"font-size="12" text-anchor="end""#)?;
            let Ok(cell) = cell else {
                text(f, (left, top + 11), "not available", FAINT)?;
                continue;
            };
            let median = cell.spread().median;
            let length = (median / longest * LONGEST_BAR).round() as usize;
            let colour = match server.id {
                FLOOR => "#d8dee4",
                id if id.starts_with(HANDCLASP) => "#0969da",
                _ => "#8c959f",
            };
            writeln!(f, r#"<rect x="{left}" y="{top}" width="{length}" height="14" fill="{colour}"/>"#)?;
            let choice = cell.choice.as_ref().map(|choice| format!(", {choice}")).unwrap_or_default();
            text(f, (left + length + 5, top + 11), &format!("{median:.0}{choice}"), r#"font-size="11""#)?;
        }
        Ok(())
    }
}

fn text(f: &mut Formatter<'_>, (x, y): (usize, usize), content: &str, style: &str) -> fmt::Result {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    writeln!(f, r#"<text x="{x}" y="{y}" {style}>{content}</text>"#)
}

const TITLE: &str = "What a TLS connection costs the server (shorter is better)";
const FAINT: &str = r##"font-size="11" fill="#57606a""##;
const MARGIN: usize = 20;
const TOP: usize = 76;
const PANEL: usize = 570;
const HEADING: usize = 38;
const PITCH: usize = 19;
const LABEL: usize = 190;
const LONGEST_BAR: f64 = 220.0;
