//! What a run must achieve to exit 0.

use std::fmt;
use std::time::Duration;

use humantime::parse_duration;
use serde::Serialize;

use super::failure::Failure;
use super::render::time;
use super::report::Report;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Thresholds (exit 1 when one is missed)")]
pub(super) struct Thresholds {
    /// The fewest successful connections a second
    #[arg(long, value_name = "N")]
    min_rate: Option<u64>,
    /// The longest median of total latency
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_p50: Option<Duration>,
    /// The longest 99th percentile of total latency
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_p99: Option<Duration>,
    /// The largest share of connections that fail, as 0.01 or 1%
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    max_failures: Option<f64>,
    /// The most server CPU per handshake, such as 300us
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "server_pid")]
    max_server_cpu: Option<Duration>,
}

impl Thresholds {
    pub(super) fn missed(&self, report: &Report) -> Vec<Missed> {
        let mut missed = Vec::new();
        let mut miss = |flag, message| missed.push(Missed { flag, message });
        if report.total_latency.is_none() {
            miss(None, format!("no connection succeeded{}", advice(report)));
            return missed;
        }
        if let Some(least) = self.min_rate.filter(|least| report.rate < *least as f64) {
            miss(Some("--min-rate"), format!("the rate was {:.1}, not {least}", report.rate));
        }
        let failed = report.failed as f64 / (report.failed + report.succeeded) as f64;
        if self.max_failures.is_some_and(|most| failed > most) {
            miss(
                Some("--max-failures"),
                format!("{} failed, which is {:.2}%", report.failed, failed * 100.0),
            );
        }
        let cpu = report.server.and_then(|server| server.cpu_us_per_handshake).map(|micros| micros as u64);
        let [p50, p99] = report.p50_and_p99_us;
        for (flag, limit, measured, otherwise) in [
            ("--max-p50", self.max_p50, p50, "over half of the connections timed out"),
            ("--max-p99", self.max_p99, p99, "over 1% of the connections timed out"),
            ("--max-server-cpu", self.max_server_cpu, cpu, "the server's process has ended"),
        ] {
            match (limit, measured) {
                (Some(limit), Some(micros)) if Duration::from_micros(micros) > limit => {
                    miss(Some(flag), format!("it was {}, over {limit:?}", time(micros)));
                }
                (Some(_), None) => miss(Some(flag), otherwise.into()),
                _ => {}
            }
        }
        missed
    }
}

/// A threshold that a run missed. That some connection succeeds is one with no flag.
#[derive(Debug, Serialize)]
pub(super) struct Missed {
    flag: Option<&'static str>,
    message: String,
}

impl fmt::Display for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.flag.iter().try_for_each(|flag| write!(f, "{flag}: "))?;
        f.write_str(&self.message)
    }
}

pub(super) fn parse_share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.parse().ok().map(|number: f64| number / whole);
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or("give a share from 0 to 1, or from 0% to 100%")
}

fn advice(report: &Report) -> &'static str {
    match report.failures.first().map(|failure| &failure.value) {
        Some(Failure::Alert(alert)) if alert.contains("Certificate") || alert == "UnknownCA" => {
            "; give a client certificate that the server accepts with --cert-file"
        }
        _ => "",
    }
}
