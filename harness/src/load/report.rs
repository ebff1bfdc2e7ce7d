//! What a run found. Its serialised form is the output of `--json`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::crowd::CrowdReport;
use super::exchange::Agreement;
use super::failure::Failure;
use super::names::{cipher_name, group_name};
use super::plan::{Pace, Plan};

/// The result of a run. Latencies and `negotiated` cover the connections that succeeded.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub seconds: f64,
    pub interrupted: bool,
    pub succeeded: u64,
    pub failed: u64,
    /// Successful connections a second.
    pub rate: f64,
    pub reply_bytes: u64,
    /// From the intended start until the client's side of the handshake is done.
    pub handshake_latency: Option<Latency>,
    /// From the intended start until the reply is complete or, with no request, the server has closed.
    pub total_latency: Option<Latency>,
    /// The most frequent first.
    pub negotiated: Vec<Counted<Negotiated>>,
    /// The most frequent first.
    pub failures: Vec<Counted<Failure>>,
    /// The share of its time that the tester's busiest thread was not waiting.
    pub tester_busy: f64,
    /// Set when the tester, rather than the server, limited the run.
    pub bottleneck: Option<String>,
    /// Why a figure is absent, or says less than it seems to.
    pub notes: Vec<String>,
    /// The median and the 99th percentile with timeouts counted in. None where it falls among them.
    #[serde(skip)]
    pub(super) p50_and_p99_us: [Option<u64>; 2],
    pub server: Option<ServerUsage>,
    #[serde(rename = "held")]
    pub crowd: Option<CrowdReport>,
}

impl Report {
    pub(super) fn new(plan: &Plan, tally: &Tally, interrupted: bool) -> Self {
        let succeeded = tally.total.len();
        // An open loop's last connection starts one interval before its time is up.
        let scheduled = match plan.pace {
            Pace::Open { rate, .. } if !interrupted => {
                let by_count = plan.count.map_or(f64::MAX, |count| count as f64 / rate);
                plan.duration.map_or(by_count, |duration| duration.as_secs_f64().min(by_count))
            }
            _ => 0.0,
        };
        // Waiting out a last straggler's timeout would understate the rate, so it is left out.
        let last_outcome = if succeeded > 0 { tally.last_success } else { tally.lasted };
        let seconds = tally.starting_for.max(last_outcome).as_secs_f64().max(scheduled);
        let timed_out = tally.timed_out();
        let with_timeouts = |quantile: f64| {
            let among_successes = quantile * (succeeded + timed_out) as f64 / succeeded as f64;
            (among_successes <= 1.0).then(|| tally.total.value_at_quantile(among_successes))
        };
        let notes = [
            (timed_out > 0 && succeeded > 0)
                .then(|| format!("the latencies leave out {timed_out} that timed out")),
            tally.server_fell_behind(plan).then(|| {
                format!(
                    "the server fell behind, so starts waited at the limit of {} connections",
                    plan.pace.limit()
                )
            }),
        ];
        Self {
            notes: notes.into_iter().flatten().collect(),
            p50_and_p99_us: [0.5, 0.99].map(with_timeouts),
            seconds,
            interrupted,
            succeeded,
            failed: tally.failures.values().sum(),
            rate: succeeded as f64 / seconds.max(1e-9),
            reply_bytes: tally.reply_bytes,
            handshake_latency: Latency::new(&tally.handshake),
            total_latency: Latency::new(&tally.total),
            negotiated: most_frequent_first(&tally.agreements, Negotiated::new),
            failures: most_frequent_first(&tally.failures, Failure::clone),
            tester_busy: tally.busy,
            bottleneck: tally.bottleneck(plan),
            server: None,
            crowd: None,
        }
    }
}

/// A value and how many connections had it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Counted<T> {
    pub count: u64,
    #[serde(flatten)]
    pub value: T,
}

/// What a handshake settled on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Negotiated {
    pub version: &'static str,
    pub cipher: String,
    /// A resumed TLS 1.2 session has no key exchange.
    pub group: Option<String>,
    pub alpn: Option<String>,
    pub resumed: bool,
    pub hello_retry: bool,
    /// Whether the server asked for a certificate and was sent one.
    pub client_certificate: bool,
}

impl Negotiated {
    fn new(agreement: &Agreement) -> Self {
        Self {
            version: if agreement.tls13 { "TLSv1.3" } else { "TLSv1.2" },
            cipher: cipher_name(agreement.cipher.into()),
            group: agreement.group.map(|group| group_name(group.into())),
            alpn: agreement.alpn.as_ref().map(|alpn| alpn.escape_ascii().to_string()),
            resumed: agreement.resumed,
            hello_retry: agreement.hello_retry,
            client_certificate: agreement.client_certificate,
        }
    }
}

/// A distribution of times, in microseconds.
#[derive(Clone, Debug, Serialize)]
pub struct Latency {
    pub min_us: u64,
    pub mean_us: f64,
    pub p50_us: u64,
    pub p90_us: u64,
    pub p99_us: u64,
    pub p999_us: u64,
    pub max_us: u64,
    pub histogram: Vec<Bucket>,
}

impl Latency {
    fn new(times: &Histogram<u64>) -> Option<Self> {
        if times.is_empty() {
            return None;
        }
        let edges = (0..).flat_map(|power| [1, 2, 5].map(|step| step * 10_u64.pow(power)));
        let mut histogram = Vec::new();
        let mut counted = 0;
        for up_to_us in edges.skip_while(|edge| *edge < times.min()) {
            let count = times.count_between(0, up_to_us) - counted;
            histogram.push(Bucket { up_to_us, count });
            counted += count;
            if counted == times.len() {
                break;
            }
        }
        Some(Self {
            min_us: times.min(),
            mean_us: times.mean(),
            p50_us: times.value_at_quantile(0.5),
            p90_us: times.value_at_quantile(0.9),
            p99_us: times.value_at_quantile(0.99),
            p999_us: times.value_at_quantile(0.999),
            max_us: times.max(),
            histogram,
        })
    }
}

/// The connections slower than the bucket before and no slower than `up_to_us`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bucket {
    pub up_to_us: u64,
    pub count: u64,
}

/// What the server spent during the run.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ServerUsage {
    pub cpu_seconds: f64,
    pub cores: f64,
    /// All its CPU time, divided by the connections that succeeded.
    pub cpu_us_per_handshake: Option<f64>,
    /// How much it grew while the crowd gathered, for each connection held.
    pub bytes_per_held_connection: Option<u64>,
}

/// The running counts of one worker, or the sum of several.
pub(super) struct Tally {
    pub(super) handshake: Histogram<u64>,
    pub(super) total: Histogram<u64>,
    /// How long after its intended start each connection began.
    pub(super) lateness: Histogram<u64>,
    pub(super) agreements: BTreeMap<Agreement, u64>,
    pub(super) failures: BTreeMap<Failure, u64>,
    pub(super) reply_bytes: u64,
    pub(super) starting_for: Duration,
    pub(super) last_success: Duration,
    pub(super) lasted: Duration,
    pub(super) busy: f64,
    pub(super) hit_limit: bool,
    /// The longest time for which the tester did not run.
    pub(super) pause: Duration,
}

impl Tally {
    pub(super) fn new() -> Self {
        let times = Histogram::new_with_max(LONGEST_US, 3).expect("the bounds are valid constants");
        Self {
            handshake: times.clone(),
            total: times.clone(),
            lateness: times,
            agreements: BTreeMap::new(),
            failures: BTreeMap::new(),
            reply_bytes: 0,
            starting_for: Duration::ZERO,
            last_success: Duration::ZERO,
            lasted: Duration::ZERO,
            busy: 0.0,
            hit_limit: false,
            pause: Duration::ZERO,
        }
    }

    pub(super) fn merge(mut self, other: Self) -> Self {
        self.handshake += other.handshake;
        self.total += other.total;
        self.lateness += other.lateness;
        for (agreement, count) in other.agreements {
            *self.agreements.entry(agreement).or_default() += count;
        }
        for (failure, count) in other.failures {
            *self.failures.entry(failure).or_default() += count;
        }
        self.reply_bytes += other.reply_bytes;
        self.starting_for = self.starting_for.max(other.starting_for);
        self.last_success = self.last_success.max(other.last_success);
        self.lasted = self.lasted.max(other.lasted);
        self.busy = self.busy.max(other.busy);
        self.hit_limit |= other.hit_limit;
        self
    }

    fn timed_out(&self) -> u64 {
        let late = self
            .failures
            .iter()
            .filter(|(cause, _)| matches!(cause, Failure::TimedOut(_) | Failure::NotStarted));
        late.map(|(_, count)| count).sum()
    }

    /// Whether an open loop reached a limit that is ample for the server at its quickest (Little's law).
    fn server_fell_behind(&self, plan: &Plan) -> bool {
        let Pace::Open { rate, max_in_flight } = plan.pace else { return false };
        self.hit_limit && rate * self.total.min() as f64 / 1e6 < max_in_flight as f64 / 2.0
    }

    fn bottleneck(&self, plan: &Plan) -> Option<String> {
        let all_failed = self.total.is_empty() && !self.failures.is_empty();
        let late_us = self.lateness.value_at_quantile(0.99);
        if self.failures.keys().any(|failure| matches!(failure, Failure::Local(_))) {
            Some("this machine ran out of a resource; see the failures".to_owned())
        } else if self.pause > PAUSED {
            Some(format!("it did not run for {} ms; give it cores of its own", self.pause.as_millis()))
        } else if self.busy > SATURATED && self.starting_for < OPENING_BURST && !all_failed {
            Some("the run was little more than its opening burst; make it longer".to_owned())
        } else if self.busy > SATURATED && !all_failed {
            Some(format!("a thread was {:.0}% busy; give it more --threads or cores", self.busy * 100.0))
        } else if self.server_fell_behind(plan) {
            None
        } else if self.hit_limit {
            Some(format!(
                "starts waited at the limit of {} connections; raise --concurrency",
                plan.pace.limit()
            ))
        } else if self.failures.contains_key(&Failure::NotStarted) {
            Some("some connections were never started; lower --rate".to_owned())
        } else if late_us > LATE_US {
            Some(format!("1% of starts were over {} ms late; give it cores of its own", late_us / 1000))
        } else {
            None
        }
    }
}

fn most_frequent_first<K, T>(counts: &BTreeMap<K, u64>, describe: impl Fn(&K) -> T) -> Vec<Counted<T>> {
    let mut list: Vec<_> =
        counts.iter().map(|(key, &count)| Counted { count, value: describe(key) }).collect();
    list.sort_by_key(|item| Reverse(item.count));
    list
}

/// A day; longer times are recorded as this.
const LONGEST_US: u64 = 86_400_000_000;
/// Every closed loop is busy while it starts its first connections.
pub(super) const OPENING_BURST: Duration = Duration::from_millis(100);
/// Far above what a scheduler does to a thread that only sleeps.
const PAUSED: Duration = Duration::from_millis(150);
const SATURATED: f64 = 0.9;
/// Above the scheduler's ordinary jitter.
const LATE_US: u64 = 10_000;
