//! A file's text and its parts, which share it.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::Arc;

use zeroize::Zeroizing;

/// It is wiped when the last part goes, and has no `Debug`, because a manifest holds private keys.
#[derive(Clone)]
pub(crate) struct Text {
    whole: Arc<Zeroizing<String>>,
    range: Range<u32>,
}

impl Text {
    /// What the parser has read from this. Only a value that it had to put together, as one with escapes, is copied.
    pub(super) fn part(&self, value: Cow<'_, str>) -> Self {
        match value.as_ptr().addr().checked_sub(self.whole.as_ptr().addr()) {
            Some(start) if !value.is_empty() && start + value.len() <= self.whole.len() => {
                Self { whole: self.whole.clone(), range: narrow(start)..narrow(start + value.len()) }
            }
            // The parser's string has room to spare.
            _ => Zeroizing::new(String::from(Zeroizing::new(value.into_owned()).as_str())).into(),
        }
    }
}

impl From<Zeroizing<String>> for Text {
    fn from(whole: Zeroizing<String>) -> Self {
        Self { range: 0..narrow(whole.len()), whole: Arc::new(whole) }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.whole[self.range.start as usize..self.range.end as usize]
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Text {}

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

fn narrow(offset: usize) -> u32 {
    offset.try_into().expect("the limit on a file's size is far lower")
}
