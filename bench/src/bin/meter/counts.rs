//! What callgrind counted, and how far each count may grow.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::client::COUNTED;

pub(crate) struct Kind {
    pub(crate) name: &'static str,
    /// Above what two runs of one binary differ by.
    margin: f64,
}

pub(crate) const KINDS: [Kind; 4] = [
    Kind { name: "instructions", margin: 0.01 },
    Kind { name: "cache misses", margin: 0.03 },
    Kind { name: "allocations", margin: 0.01 },
    Kind { name: "system calls", margin: 0.04 },
];

/// For one connection, in the order of [`KINDS`].
pub(crate) struct Counts(pub(crate) [f64; 4]);

impl Counts {
    /// Reads the file that gungraun keeps for the benchmark of that `name`.
    pub(crate) fn read(home: &Path, name: &str) -> Result<Self> {
        let path = home.join(format!("meter/servers/all/{name}/callgrind.{name}.out"));
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&text).with_context(|| format!("{} lacks a count", path.display()))
    }

    /// The format is in chapter 3 of Valgrind's technical documentation.
    fn parse(text: &str) -> Option<Self> {
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::split_whitespace);
        let event = |name| -> Option<f64> {
            field("totals:")?.nth(field("events:")?.position(|each| each == name)?)?.parse().ok()
        };
        let calls = |functions: &[&str]| -> f64 {
            let counts = text.lines().zip(text.lines().skip(1)).filter_map(|(callee, calls)| {
                callee.strip_prefix("cfn=")?.split('@').next().filter(|name| functions.contains(name))?;
                calls.strip_prefix("calls=")?.split(' ').next()?.parse::<f64>().ok()
            });
            counts.sum()
        };
        // Reading the clock is a system call only under Valgrind.
        let system_calls = event("sysCount")? - calls(&["clock_gettime"]);
        let misses = ["I1mr", "D1mr", "D1mw"].into_iter().map(event).sum::<Option<f64>>()?;
        let totals = [event("Ir")?, misses, calls(&ALLOCATORS), system_calls];
        totals.iter().all(|total| *total > 0.0).then(|| Self(totals.map(|total| total / COUNTED as f64)))
    }
}

/// The ratios of `today` that are past their margin. Each line of both is a work, a server and four ratios.
pub(crate) fn grown(recorded: &str, today: &str) -> Result<Vec<String>> {
    let mut grown = Vec::new();
    for line in today.lines() {
        let now = Vec::from_iter(line.split_whitespace());
        let mut lines = recorded.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let before = lines.find(|before| before.starts_with(&now[..2])).unwrap_or_default();
        ensure!(before.len() == now.len(), "the record has no whole line for `{line}`; run with --write");
        for ((kind, before), ratio) in KINDS.iter().zip(&before[2..]).zip(&now[2..]) {
            if ratio.parse::<f64>()? > before.parse::<f64>()? * (1.0 + kind.margin) {
                grown.push(format!("{}, {}: {} from {before} to {ratio}", now[0], now[1], kind.name));
            }
        }
    }
    Ok(grown)
}

const ALLOCATORS: [&str; 4] = ["malloc", "calloc", "realloc", "posix_memalign"];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_past_its_margin_is_named() {
        let recorded = "full tokio 0.800 1.000 0.900 0.500\n";
        assert_eq!(grown(recorded, "full tokio 0.807 1.020 0.500 0.500").unwrap(), [""; 0]);
        assert_eq!(
            grown(recorded, "full tokio 0.809 1.000 0.900 0.540").unwrap(),
            [
                "full, tokio: instructions from 0.800 to 0.809",
                "full, tokio: system calls from 0.500 to 0.540"
            ]
        );
        assert!(grown(recorded, "full stream 0.1 0.1 0.1 0.1").is_err());
    }

    #[test]
    fn counts_are_read_by_name_and_none_may_be_missing() {
        let text = "events: Ir Dr I1mr D1mr D1mw sysCount\ncfn=malloc\ncalls=150 0\ncfn=free\ncalls=9 0\n\
                    cfn=realloc\ncalls=50 0\ncfn=clock_gettime@@GLIBC\ncalls=100 0\ntotals: 5000 7 50 100 150 600";
        assert_eq!(Counts::parse(text).unwrap().0, [50.0, 3.0, 2.0, 5.0]);
        assert!(Counts::parse(&text.replace("alloc", "")).is_none());
        assert!(Counts::parse(&text.replace("sysCount", "")).is_none());
    }
}
