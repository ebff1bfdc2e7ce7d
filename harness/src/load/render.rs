//! A report as text for people.

use std::fmt::{self, Display, Formatter};

use super::crowd::CrowdReport;
use super::report::{Latency, Negotiated, Report, ServerUsage};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { succeeded, failed, seconds, rate, .. } = self;
        let note = if self.interrupted { " (interrupted)" } else { "" };
        writeln!(f, "{succeeded} succeeded and {failed} failed in {seconds:.2} s{note}: {rate:.1} a second")?;
        if let (Some(handshake), Some(total)) = (&self.handshake_latency, &self.total_latency) {
            latencies(f, handshake, total)?;
        }
        if !self.negotiated.is_empty() {
            writeln!(f, "\nNegotiated")?;
        }
        for item in &self.negotiated {
            writeln!(f, "{:>11}  {}", item.count, item.value)?;
        }
        if !self.failures.is_empty() {
            writeln!(f, "\nFailures")?;
        }
        for item in &self.failures {
            writeln!(f, "{:>11}  {}", item.count, item.value)?;
        }
        if let Some(crowd) = &self.crowd {
            write!(f, "\n{crowd}")?;
        }
        if let Some(server) = &self.server {
            write!(f, "\n{server}")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "\nNote: {note}"))?;
        if let Some(reason) = &self.bottleneck {
            writeln!(f, "\nThe tester limited this run, so the rate and latency are not the server's best:")?;
            writeln!(f, "  {reason}")?;
        }
        Ok(())
    }
}

impl Display for Negotiated {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let parts = [
            Some(self.version),
            Some(&self.cipher),
            self.group.as_deref(),
            self.alpn.as_deref(),
            Some(if self.resumed { "resumed" } else { "full" }),
            self.hello_retry.then_some("hello retry"),
            self.client_certificate.then_some("client certificate"),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl Display for CrowdReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "Held open      opened  failed to open  dropped by the server")?;
        for (kind, held) in [("idle", self.idle), ("silent", self.silent), ("dripping", self.dripping)] {
            if held.opened + held.failed_to_open > 0 {
                writeln!(f, "  {kind:<9}{:>10}{:>16}{:>23}", held.opened, held.failed_to_open, held.dropped)?;
            }
        }
        self.first_failure.iter().try_for_each(|failure| writeln!(f, "  first failure: {failure}"))
    }
}

impl Display for ServerUsage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "Server\n  {:.2} cores busy", self.cores)?;
        if let Some(micros) = self.cpu_us_per_handshake {
            writeln!(f, "  {micros:.0} µs of CPU per handshake")?;
        }
        if let Some(bytes) = self.bytes_per_held_connection {
            writeln!(f, "  {bytes} bytes per connection held")?;
        }
        Ok(())
    }
}

fn latencies(f: &mut Formatter<'_>, handshake: &Latency, total: &Latency) -> fmt::Result {
    let row = |cells: [String; 6]| cells.map(|cell| format!("{cell:>10}")).concat();
    writeln!(f, "\nLatency    {}", row(["min", "p50", "p90", "p99", "p99.9", "max"].map(String::from)))?;
    for (name, of) in [("handshake", handshake), ("total", total)] {
        let times = [of.min_us, of.p50_us, of.p90_us, of.p99_us, of.p999_us, of.max_us];
        writeln!(f, "  {name:<9}{}", row(times.map(time)))?;
    }
    writeln!(f, "\nTotal latency, up to")?;
    let tallest = total.histogram.iter().map(|bucket| bucket.count).max().unwrap_or(1);
    for bucket in &total.histogram {
        let bar = "█".repeat((bucket.count * 40).div_ceil(tallest) as usize);
        writeln!(f, "{:>11}  {bar:<40} {}", time(bucket.up_to_us), bucket.count)?;
    }
    Ok(())
}

pub(super) fn time(micros: u64) -> String {
    match micros {
        ..1_000 => format!("{micros} µs"),
        1_000..1_000_000 => format!("{:.1} ms", micros as f64 / 1e3),
        _ => format!("{:.2} s", micros as f64 / 1e6),
    }
}
