//! What the fuzz targets and the writer of their seeds share.

pub mod fixed;

use handclasp::Diagnostics;

/// Choices, one byte of the input each. Once the input is spent every choice is the first, so that any bytes mean
/// something and a saved input means the same under any version of any crate.
#[derive(Debug)]
pub struct Dice<'a>(pub &'a [u8]);

impl Dice<'_> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        usize::from(self.byte()) % bound
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn shuffled<T>(&mut self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items = Vec::from_iter(items);
        for last in 1..items.len() {
            items.swap(last, last - self.below(last + 1));
        }
        items
    }

    pub fn cuts(&mut self) -> Cuts {
        Cuts([self.byte(), self.byte(), self.byte()])
    }
}

/// Lengths of pieces, used in turn. Zero stands for all the rest.
#[derive(Clone, Copy, Debug)]
pub struct Cuts([u8; 3]);

impl Cuts {
    pub const NONE: Self = Self([0; 3]);

    pub fn pieces(self, mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
        self.0.into_iter().cycle().map_while(move |length| {
            let length = if length == 0 { bytes.len() } else { bytes.len().min(length.into()) };
            bytes.split_off(..length).filter(|piece| !piece.is_empty())
        })
    }
}

/// Divides an input into its files.
pub const NEXT_FILE: &[u8] = b"\n=next=\n";

/// The files of an input.
pub fn files(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut files = Vec::new();
    while let Some(at) = bytes.windows(NEXT_FILE.len()).position(|window| window == NEXT_FILE) {
        files.push(&bytes[..at]);
        bytes = &bytes[at + NEXT_FILE.len()..];
    }
    files.push(bytes);
    files
}

/// Text that reaches a log line or a header must not be able to start another, or to drive a terminal.
#[track_caller]
pub fn assert_one_line(text: &str) {
    assert!(!text.contains(char::is_control), "a control character in {text:?}");
}

#[track_caller]
pub fn assert_readable(found: &Diagnostics) {
    for diagnostic in found {
        assert!(!diagnostic.message().is_empty(), "{diagnostic:?} says nothing");
        let text = diagnostic.to_string();
        assert_one_line(&text.replacen("\n  remedy: ", " ", 1));
    }
}
