//! Bounds-checked reading of length-prefixed, big-endian data.

/// Every read gives `None` rather than run past the end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor<'a>(pub(crate) &'a [u8]);

impl<'a> Cursor<'a> {
    pub(crate) fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    /// Bytes behind a one-byte length.
    pub(crate) fn short(&mut self) -> Option<&'a [u8]> {
        let count = self.u8()?;
        self.take(count.into())
    }

    /// Bytes behind a two-byte length.
    pub(crate) fn long(&mut self) -> Option<&'a [u8]> {
        let count = self.u16()?;
        self.take(count.into())
    }

    /// Reads with `read`, which must use up everything.
    pub(crate) fn whole<T>(mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        read(&mut self).filter(|_| self.is_empty())
    }

    /// Reads items with `read` until one fails or the data ends.
    pub(crate) fn items<T>(
        mut self,
        mut read: impl FnMut(&mut Self) -> Option<T>,
    ) -> impl Iterator<Item = T> {
        std::iter::from_fn(move || read(&mut self))
    }

    /// Gives the data back if it is nothing but items that `read` accepts.
    pub(crate) fn list_of<T>(self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<&'a [u8]> {
        let mut rest = self;
        while !rest.is_empty() {
            read(&mut rest)?;
        }
        Some(self.0)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
