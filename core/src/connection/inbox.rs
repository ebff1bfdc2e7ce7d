use std::collections::VecDeque;
use std::fmt;

/// Bytes that wait for their reader. It holds no memory once they are read.
#[derive(Default)]
pub(super) struct Inbox(VecDeque<u8>);

impl Inbox {
    pub(super) fn reserve(&mut self, room: usize) {
        self.0.reserve(room);
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    /// Gives `put` the first bytes, at most `room`, and says how many.
    pub(super) fn take(&mut self, room: usize, put: impl FnOnce(&[u8])) -> usize {
        let first = self.0.as_slices().0;
        let count = first.len().min(room);
        put(&first[..count]);
        self.0.drain(..count);
        if self.is_empty() {
            *self = Self::default();
        }
        count
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn into_vec(self) -> Vec<u8> {
        self.0.into()
    }
}

impl From<Vec<u8>> for Inbox {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

/// It holds plaintext, which must not reach a log.
impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}
