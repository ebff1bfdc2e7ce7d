//! Files that stop in the middle of a value. No key is missing then, but `CN=deck` has become `CN=dec`.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::base::diagnostic::{Diagnostic, Origin};
use crate::config::{ReadFiles, SharedBytes};
use crate::pki::key_files::document_text;

/// Each file of the configuration as it last was, at its longest.
#[derive(Default)]
pub(super) struct Texts(HashMap<PathBuf, SharedBytes>);

impl Texts {
    pub(super) fn remember(&mut self, read: &ReadFiles) {
        let longest = |file, now: &SharedBytes| {
            self.0
                .get(file)
                .filter(|earlier| earlier.len() > now.len() && earlier.starts_with(now))
                .unwrap_or(now)
                .clone()
        };
        self.0 = read.0.iter().map(|(_, file, now)| (file.clone(), longest(file, now))).collect();
    }

    pub(super) fn cut_short(&self, read: &ReadFiles) -> impl Iterator<Item = Diagnostic> {
        read.0.iter().filter_map(|(_, file, now)| {
            let (earlier, origin) = (self.0.get(file).filter(|earlier| *earlier != now)?, Origin::new(file));
            let (earlier, now) = (document_text(earlier, &origin).ok()?, document_text(now, &origin).ok()?);
            let (place, remedy) = match () {
                _ if stops_in_a_line(&now, &earlier) => ("a line", "end the last line with a line break"),
                _ if stops_among_crls(&now, &earlier) => {
                    ("a list of CRLs", "write the list in brackets, as in [a.crl]")
                }
                _ => return None,
            };
            let message = format!("it ends inside {place} that used to be longer, so the reload is refused");
            let remedy = format!("write the rest; or if the file is whole, {remedy}");
            Some(Diagnostic::error("cut_short", message, remedy).at(&origin.at_line(now.lines().count())))
        })
    }
}

fn stops_in_a_line(now: &str, earlier: &str) -> bool {
    let last = now.rsplit('\n').next().unwrap_or_default();
    let goes_on = |line: &str| line.strip_prefix(last).is_some_and(has_content);
    match earlier.strip_prefix(now) {
        _ if !has_content(last) => false,
        Some(rest) => rest.lines().next().is_some_and(has_content),
        None => earlier.lines().any(goes_on) && !earlier.lines().any(|line| line == last),
    }
}

/// Any other list that is cut short admits no one new.
fn stops_among_crls(now: &str, earlier: &str) -> bool {
    let Some(rest) = earlier.strip_prefix(now) else { return false };
    let mut above = now.lines().rev().filter(|line| has_content(line));
    let last = above.next().unwrap_or_default();
    let indent = &last[..last.len() - last.trim_start().len()];
    let is_item = |line: &str| line.strip_prefix(indent).is_some_and(|line| line.starts_with("- "));
    let is_of_crls = |line: &str| line.contains("crl_files:") || line.contains("crl_urls:");
    is_item(last)
        && rest.lines().find(|line| has_content(line)).is_some_and(is_item)
        && above.find(|line| !is_item(line)).is_some_and(is_of_crls)
}

fn has_content(text: &str) -> bool {
    !matches!(text.trim_start().chars().next(), None | Some('#'))
}
