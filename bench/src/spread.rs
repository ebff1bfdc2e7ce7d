//! What a series of samples comes to.

use std::fmt::{self, Display, Formatter};

/// The median and the quartiles of at least one sample.
#[derive(Debug, PartialEq)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let at = share * (samples.len() - 1) as f64;
            let (below, above) = (samples[at.floor() as usize], samples[at.ceil() as usize]);
            below + (above - below) * at.fract()
        };
        Self { low: quantile(0.25), median: quantile(0.5), high: quantile(0.75) }
    }
}

impl Display for Spread {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (Self { low, median, high }, places) = (self, f.precision().unwrap_or(2));
        write!(f, "{median:.places$}")?;
        if low < high {
            write!(f, " ({low:.places$}–{high:.places$})")?;
        }
        Ok(())
    }
}
