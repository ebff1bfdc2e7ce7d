//! Log lines on standard error, as text or JSON.

mod sink;

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

pub(crate) use self::sink::Sink;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// How log lines are written
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// The least that is logged; debug adds a line for each connection
    #[arg(long, value_enum, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

impl Options {
    pub(crate) fn is_json(&self) -> bool {
        matches!(self.log_format, Format::Json)
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

/// Standard output and error, neither of which can hold the process up. Dropping it waits briefly for what is queued.
pub(crate) struct Console {
    pub(crate) output: Sink,
    pub(crate) errors: Sink,
}

pub(crate) fn start(options: &Options) -> anyhow::Result<Console> {
    let output = Sink::start(io::stdout(), Duration::ZERO, &SKIPPED)?;
    let errors = Sink::start(io::stderr(), Duration::ZERO, &SKIPPED)?;
    let level = match options.log_level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    tracing::subscriber::set_global_default(Logger {
        format: options.log_format,
        level,
        sink: errors.clone(),
    })?;
    // The default hook writes to standard error itself.
    std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a thread panicked")));
    Ok(Console { output, errors })
}

impl Drop for Console {
    fn drop(&mut self) {
        self.output.flush();
        self.errors.flush();
    }
}

/// Logs a line that peers can provoke at will, unless its `kind` has had its share of this second.
/// Each kind has its own share, so that a flood of one hides no other.
macro_rules! rationed {
    ($level:ident, $kind:expr, $($line:tt)*) => {
        if tracing::enabled!(tracing::Level::$level)
            && let Some(skipped) = $crate::logging::ration($kind)
        {
            tracing::event!(tracing::Level::$level, skipped = (skipped > 0).then_some(skipped), $($line)*);
        }
    };
}
pub(crate) use rationed;

/// If a line may be written, how many of its kind were skipped since the last.
pub(crate) fn ration(kind: &'static str) -> Option<u64> {
    static RATIONS: Mutex<BTreeMap<&str, Ration>> = Mutex::new(BTreeMap::new());
    let now = Instant::now();
    let granted = RATIONS.lock().entry(kind).or_insert(Ration { since: now, used: 0, skipped: 0 }).take(now);
    if granted.is_none() {
        SKIPPED.fetch_add(1, Relaxed);
    }
    granted
}

/// Lines left out, for their rate or because they could not be written.
pub(crate) fn skipped() -> u64 {
    SKIPPED.load(Relaxed)
}

struct Ration {
    since: Instant,
    used: u32,
    skipped: u64,
}

impl Ration {
    fn take(&mut self, now: Instant) -> Option<u64> {
        if now.saturating_duration_since(self.since) >= Duration::from_secs(1) {
            (self.since, self.used) = (now, 0);
        }
        if self.used == LINES_PER_SECOND {
            self.skipped += 1;
            return None;
        }
        self.used += 1;
        Some(std::mem::take(&mut self.skipped))
    }
}

struct Logger {
    format: Format,
    level: LevelFilter,
    sink: Sink,
}

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // Libraries log every failed request, and some quote what they could not parse. We report what matters of that.
        !metadata.is_span() && *metadata.level() <= self.level && metadata.target().starts_with("handclasp")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn event(&self, event: &Event<'_>) {
        let mut fields = Fields::default();
        fields.set("time", humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        fields.set("level", event.metadata().level().as_str().to_ascii_lowercase());
        fields.set("message", "");
        event.record(&mut fields);
        self.sink.push(fields.line(self.format).as_bytes());
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

/// The time, the level and the message, then the event's own.
#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }

    fn line(self, format: Format) -> String {
        let raw = match format {
            Format::Json => Value::Object(self.0).to_string(),
            Format::Text => {
                let word = |(at, (name, value)): (usize, (&String, &Value))| match value.as_str() {
                    Some(text) if at < 3 => text.to_owned(),
                    Some(text) if is_plain(text) => format!("{name}={text}"),
                    _ => format!("{name}={value}"),
                };
                Vec::from_iter(self.0.iter().enumerate().map(word)).join(" ")
            }
        };
        defused(&raw) + "\n"
    }
}

/// Escapes the characters that JSON lets through and that terminals and viewers obey. Its escapes suit text too.
pub(crate) fn defused(raw: &str) -> String {
    let mut line = String::with_capacity(raw.len() + 1);
    for c in raw.chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => write!(line, "\\u{:04x}", u32::from(c)).expect("writing to a string"),
            false => line.push(c),
        }
    }
    line
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match value.char_indices().nth(LONGEST_VALUE) {
            Some((cut, _)) => self.set(field.name(), format!("{}...", &value[..cut])),
            None => self.set(field.name(), value),
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }
}

fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\=".contains(&byte))
}

static SKIPPED: AtomicU64 = AtomicU64::new(0);
const LINES_PER_SECOND: u32 = 10;
/// In characters. A peer's certificate can have a subject of many kilobytes.
const LONGEST_VALUE: usize = 2000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_value_on_one_line() {
        let hostile = "x\" admin=true\n\u{1b}[2J\u{9b}\u{7f}\u{2028}\u{202e}é\\";
        let line = |format| {
            let mut fields = Fields::default();
            let all = [
                ("time", "t"),
                ("level", "warn"),
                ("message", "a\nb"),
                ("subject", hostile),
                ("port", "443"),
            ];
            all.into_iter().for_each(|(name, value)| fields.set(name, value));
            fields.line(format)
        };
        let text =
            r#"t warn a\u000ab subject="x\" admin=true\n\u001b[2J\u009b\u007f\u2028\u202eé\\" port=443"#;
        assert_eq!(line(Format::Text), format!("{text}\n"));
        let json = line(Format::Json);
        assert!(json.trim_end().chars().all(|c| c == 'é' || matches!(c, ' '..='~')), "{json}");
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["subject"], hostile);
    }

    #[test]
    fn the_first_line_after_a_flood_says_how_many_were_skipped() {
        let start = Instant::now();
        let mut ration = Ration { since: start, used: 0, skipped: 0 };
        assert_eq!((0..25).filter_map(|_| ration.take(start)).count(), 10);
        assert_eq!(ration.take(start + Duration::from_secs(1)), Some(15));
        assert_eq!(ration.take(start + Duration::from_secs(1)), Some(0));
    }
}
