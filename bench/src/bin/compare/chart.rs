//! The chart, as SVG: the ratio to tokio-rustls as more handshakes wait.

use std::fmt::{self, Display, Formatter};

use handclasp_bench::spread::Spread;

use crate::results::{Results, ratio};
use crate::rows::{CROWD, Load};
use crate::servers::{HANDCLASP_MULTI, README};

pub(crate) struct Svg<'a>(pub(crate) &'a Results);

struct Curve {
    label: &'static str,
    server: &'static str,
    rows: [&'static str; 5],
    colour: &'static str,
}

const CURVES: [Curve; 2] = [
    Curve {
        label: "The README's program: returning clients with certificates",
        server: README,
        rows: ["readme-1", "readme-4", "readme-8", "readme-16", "readme-32"],
        colour: "#0969da",
    },
    Curve {
        label: "Multi-thread tokio: anonymous clients",
        server: HANDCLASP_MULTI,
        rows: ["full-1", "full-4", "full-8", "full-16", "saturated-full"],
        colour: "#bc4c00",
    },
];

impl Display for Svg<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 440" width="720" height="440" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13">
<title>{TITLE}</title>
<rect width="720" height="440" fill="white"/>
<text x="20" y="30" font-size="16" font-weight="bold">{TITLE}</text>"#
        )?;
        axes(f)?;
        for (at, curve) in CURVES.iter().enumerate() {
            self.curve(f, curve, y(0.33 - 0.07 * at as f64))?;
        }
        writeln!(f, "</svg>")
    }
}

impl Svg<'_> {
    /// The medians as a line, and the quartiles as a bar through each.
    fn curve(&self, f: &mut Formatter<'_>, curve: &Curve, legend: f64) -> fmt::Result {
        let (Curve { label, colour, .. }, points) = (curve, self.points(curve));
        if points.is_empty() {
            return Ok(());
        }
        let line =
            String::from_iter(points.iter().map(|(x, ratio)| format!("{x:.0},{:.0} ", y(ratio.median))));
        writeln!(f, r#"<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>"#)?;
        for (x, ratio) in &points {
            let [low, median, high] = [ratio.low, ratio.median, ratio.high].map(y);
            writeln!(f, r#"<path d="M{x:.0} {low:.0}V{high:.0}" stroke="{colour}"/>"#)?;
            writeln!(f, r#"<circle cx="{x:.0}" cy="{median:.0}" r="3.5" fill="{colour}"/>"#)?;
        }
        writeln!(f, r#"<path d="M{} {legend:.0}h24" stroke="{colour}" stroke-width="3"/>"#, LEFT + 10.0)?;
        writeln!(f, r#"<text x="{}" y="{legend:.0}" dy="4">{label}</text>"#, LEFT + 42.0)
    }

    fn points(&self, curve: &Curve) -> Vec<(f64, Spread)> {
        let rows = self.0.rows.iter().filter(|(row, _)| curve.rows.contains(&row.id));
        rows.filter_map(|(row, cells)| {
            let Load::Waiting(count) = row.load else { return None };
            Some((x(count), ratio(cells, self.0.server(curve.server)?)?))
        })
        .collect()
    }
}

fn axes(f: &mut Formatter<'_>) -> fmt::Result {
    for tenths in (0..=12).step_by(2) {
        let (ratio, colour) = (f64::from(tenths) / 10.0, if tenths == 10 { "black" } else { "#d8dee4" });
        let y = y(ratio);
        writeln!(f, r#"<path d="M{LEFT} {y:.0}H{RIGHT}" stroke="{colour}"/>"#)?;
        writeln!(f, r#"<text x="{}" y="{y:.0}" dy="4" text-anchor="end">{ratio:.1}</text>"#, LEFT - 12.0)?;
    }
    writeln!(f, r#"<text x="{RIGHT}" y="{:.0}" dy="-6" text-anchor="end">tokio-rustls</text>"#, y(1.0))?;
    for count in (0..=CROWD.ilog2()).map(|power| 1 << power) {
        writeln!(f, r#"<text x="{:.0}" y="400" text-anchor="middle">{count}</text>"#, x(count))?;
    }
    writeln!(f, r#"<text x="375" y="425" text-anchor="middle">Handshakes waiting for the server</text>"#)
}

fn x(waiting: usize) -> f64 {
    LEFT + (RIGHT - LEFT) * f64::from(waiting.ilog2()) / f64::from(CROWD.ilog2())
}

fn y(ratio: f64) -> f64 {
    380.0 - 265.0 * ratio
}

const TITLE: &str = "Server CPU for a full handshake, as a ratio to tokio-rustls (lower is better)";
const LEFT: f64 = 60.0;
const RIGHT: f64 = 690.0;
