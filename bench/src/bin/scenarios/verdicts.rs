use std::fmt::Display;

use handclasp_cli::load::Report;

/// Prints each check with its figures as it is made, and counts the misses.
#[derive(Default)]
pub(crate) struct Verdicts {
    pub(crate) missed: usize,
}

impl Verdicts {
    pub(crate) fn check(&mut self, met: bool, figures: impl Display) {
        self.missed += usize::from(!met);
        println!("  {} {figures}", if met { "ok  " } else { "MISS" });
    }

    pub(crate) fn all_succeeded(&mut self, who: &str, report: &Report) {
        let p99 = report.total_latency.as_ref().map_or(f64::NAN, |latency| latency.p99_us as f64 / 1e3);
        self.check(
            report.succeeded > 0 && report.failed == 0,
            format_args!("{who}: {} succeeded, p99 {p99:.1} ms, {}", report.succeeded, failures(report)),
        );
    }
}

pub(crate) fn failures(report: &Report) -> String {
    let causes = report.failures.iter().map(|cause| format!("; {} {}", cause.count, cause.value));
    format!("{} failed{}", report.failed, String::from_iter(causes))
}
