//! Files that stop in the middle of a value. No key is missing then, but `CN=deck` has become `CN=dec`.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::base::diagnostic::{Diagnostic, Origin};
use crate::config::{ClientValidation, ConfigFile, Key, SharedBytes};
use crate::pki::key_files::lossy_text;

/// Each file of the configuration as it last was, at its longest.
#[derive(Default)]
pub(super) struct Texts(HashMap<PathBuf, SharedBytes>);

impl Texts {
    pub(super) fn remember(&mut self, read: &[ConfigFile]) {
        let longest = |file, now: &SharedBytes| {
            self.0
                .get(file)
                .filter(|earlier| earlier.len() > now.len() && earlier.starts_with(now))
                .unwrap_or(now)
                .clone()
        };
        self.0 = read.iter().map(|file| (file.path.clone(), longest(&file.path, &file.bytes))).collect();
    }

    /// `loses_crls` says whether any port would have a CRL less.
    pub(super) fn cut_short(
        &self,
        read: &[ConfigFile],
        loses_crls: bool,
    ) -> impl Iterator<Item = Diagnostic> {
        read.iter().filter_map(move |ConfigFile { path: file, bytes: now, .. }| {
            let (earlier, origin) = (self.0.get(file).filter(|earlier| *earlier != now)?, Origin::new(file));
            let (earlier, now) = (lossy_text(earlier, &origin).ok()?.0, lossy_text(now, &origin).ok()?.0);
            let (place, remedy) = match () {
                _ if stops_in_a_line(&now, &earlier) => {
                    ("a line that used to be longer", "end the last line with a line break")
                }
                _ if loses_crls && stops_among_crls(&now) => {
                    ("a list of CRLs, and a CRL is gone", "write the list in brackets, as in [a.crl]")
                }
                _ => return None,
            };
            let message = format!("it ends inside {place}, so the reload is refused");
            let remedy = format!("write the rest; or if the file is whole, {remedy}");
            Some(Diagnostic::error("cut_short", message, remedy).at(&origin.at_line(now.lines().count())))
        })
    }
}

pub(super) fn loses_crls(now: &Option<ClientValidation>, earlier: &ClientValidation) -> bool {
    let loses = |key| now.as_ref().is_some_and(|now| now.is_weaker(key, earlier));
    loses(Key::CrlFiles) || loses(Key::CrlUrls)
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
fn stops_among_crls(text: &str) -> bool {
    let mut upwards = text.lines().rev().filter(|line| has_content(line)).map(str::trim_start).peekable();
    let is_item = |line: &&str| line.starts_with('-');
    let is_of_crls = |line: &str| line.contains("crl_files") || line.contains("crl_urls");
    upwards.peek().is_some_and(is_item) && upwards.find(|line| !is_item(line)).is_some_and(is_of_crls)
}

fn has_content(text: &str) -> bool {
    !matches!(text.trim_start().chars().next(), None | Some('#'))
}
