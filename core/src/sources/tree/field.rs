//! Typed reading of a tree. A value that does not fit is reported and reading goes on, so that one run finds
//! every fault.

use std::str::FromStr;
use std::time::Duration;

use super::Faults;
use super::parse::{Entry, Node, Value};
use crate::base::diagnostic::{Diagnostic, Origin, Severity, unknown_name};

/// A node, with the key and file that messages call it by.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    key: &'a str,
    node: &'a Node,
    file: &'a Origin,
    faults: &'a Faults,
}

impl<'a> Field<'a> {
    pub(crate) fn new(key: &'a str, node: &'a Node, file: &'a Origin, faults: &'a Faults) -> Self {
        Self { key, node, file, faults }
    }

    /// Expects a map, and gives the entries that are not `known`.
    pub(crate) fn unknown(self, known: &[&str]) -> impl Iterator<Item = Self> {
        self.entries().filter(move |field| !known.contains(&field.key))
    }

    pub(crate) fn not_among(self, known: &[&str]) -> Diagnostic {
        // With no space after its colon, a key takes in its value, which may be a secret.
        let key = self.key.split_inclusive([':', '=']).next().unwrap_or_default();
        unknown_name("unknown_key", "key", key, known.iter().copied())
    }

    pub(crate) fn expect_map(self) -> Self {
        if !self.is_map() {
            self.mismatch("a block of `key: value` lines");
        }
        self
    }

    /// Expects a map.
    pub(crate) fn entries(self) -> impl Iterator<Item = Self> {
        self.expect_map().raw_entries().iter().map(move |entry| Self {
            key: &entry.key,
            node: &entry.node,
            ..self
        })
    }

    /// The value of `key`, even if it is null.
    pub(crate) fn get(self, key: &str) -> Option<Self> {
        let entry = self.raw_entries().iter().find(|entry| &*entry.key == key)?;
        Some(Self { key: &entry.key, node: &entry.node, ..self })
    }

    pub(crate) fn require(self, key: &str) -> Option<Self> {
        let found = self.get(key);
        if found.is_none() && self.is_map() {
            let message = format!("`{key}` is missing from `{}`", self.key.escape_debug());
            self.report(Diagnostic::error("missing_key", message, format!("add `{key}`")));
        }
        found
    }

    /// Expects a list. A single value stands for a list of one.
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        let nodes = match &self.node.value {
            Value::List(items) => items,
            Value::Null => {
                self.mismatch("a list");
                &[][..]
            }
            _ => std::slice::from_ref(self.node),
        };
        nodes.iter().map(move |node| Self { node, ..self })
    }

    /// The items under `key`, if it is there.
    pub(crate) fn list(self, key: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.get(key).into_iter().flat_map(Self::items)
    }

    pub(crate) fn text(self) -> Option<&'a str> {
        match &self.node.value {
            Value::Text(text) => Some(text),
            _ => {
                self.mismatch("a single value");
                None
            }
        }
    }

    pub(crate) fn parse<T: FromStr<Err = Diagnostic>>(self) -> Option<T> {
        self.text()?.parse().map_err(|fault| self.report(fault)).ok()
    }

    /// The value that one of the `choices` names.
    pub(crate) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        let found = choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value);
        if found.is_none() {
            let names = choices.iter().map(|(name, _)| *name);
            self.report(unknown_name("invalid_value", &format!("`{}` called", self.key), text, names));
        }
        found
    }

    pub(crate) fn boolean(self) -> Option<bool> {
        self.convert("true or false", |text| text.to_ascii_lowercase().parse().ok())
    }

    pub(crate) fn number<T: FromStr>(self) -> Option<T> {
        self.convert("a whole number, not negative", |text| text.parse().ok())
    }

    pub(crate) fn duration(self) -> Option<Duration> {
        self.convert("a duration with its unit, such as 500ms, 10s, 5m, 2h or 30d", |text| {
            humantime::parse_duration(text).ok()
        })
    }

    /// Reports that the text is not what is `expected` if `convert` gives nothing.
    pub(crate) fn convert<T>(self, expected: &str, convert: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let text = self.text()?;
        let value = convert(text);
        if value.is_none() {
            let shown = String::from_iter(text.chars().take(MAX_QUOTED));
            let message = format!("`{}` cannot be `{}`", self.key.escape_debug(), shown.escape_debug());
            self.report(Diagnostic::error("invalid_value", message, format!("write {expected}")));
        }
        value
    }

    pub(crate) fn report(self, diagnostic: Diagnostic) {
        self.faults.report(diagnostic.at(&self.origin()));
    }

    /// What `read` gives, or else the errors that it finds, which are then the caller's to report.
    pub(crate) fn checked<T>(self, read: impl FnOnce(Self) -> T) -> Result<T, Vec<Diagnostic>> {
        let earlier = self.faults.0.take();
        let value = read(self);
        let (errors, rest): (Vec<_>, _) =
            self.faults.0.replace(earlier).into_iter().partition(|found| found.severity() == Severity::Error);
        rest.into_iter().for_each(|found| self.faults.report(found));
        if errors.is_empty() { Ok(value) } else { Err(errors) }
    }

    /// What `read` gives, unless it reports an error.
    pub(crate) fn faultless<T>(self, read: impl FnOnce(Self) -> T) -> Option<T> {
        self.checked(read)
            .map_err(|errors| errors.into_iter().for_each(|error| self.faults.report(error)))
            .ok()
    }

    pub(crate) fn key(self) -> &'a str {
        self.key
    }

    pub(crate) fn origin(self) -> Origin {
        self.file.at_line(self.node.line)
    }

    #[cfg(feature = "gateway")]
    pub(crate) fn node(self) -> &'a Node {
        self.node
    }

    /// Whether it is this one word, where something else may stand too.
    pub(crate) fn is_word(self, word: &str) -> bool {
        matches!(&self.node.value, Value::Text(text) if text.eq_ignore_ascii_case(word))
    }

    pub(crate) fn is_null(self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    /// Whether `key` is its own key, or stands at any depth below it.
    #[cfg(feature = "gateway")]
    pub(crate) fn holds(self, key: &str) -> bool {
        self.key == key
            || match &self.node.value {
                Value::List(items) => items.iter().any(|node| Self { node, ..self }.holds(key)),
                Value::Map(_) => self.entries().any(|field| field.holds(key)),
                Value::Null | Value::Text(_) => false,
            }
    }

    pub(crate) fn is_map(self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    fn raw_entries(self) -> &'a [Entry] {
        match &self.node.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    fn mismatch(self, expected: &str) {
        let (fault, remedy) = match self.node.value {
            Value::Null => ("has no value", format!("give it {expected}, or remove the key")),
            Value::Text(_) => ("is a single value", format!("write {expected}")),
            Value::List(_) => ("is a list", format!("write {expected}")),
            Value::Map(_) => ("is a block", format!("write {expected}, in quotes if it holds `: `")),
        };
        self.report(Diagnostic::error(
            "wrong_type",
            format!("`{}` {fault}", self.key.escape_debug()),
            remedy,
        ));
    }
}

const MAX_QUOTED: usize = 80;
