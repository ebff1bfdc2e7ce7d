//! JSON as text. With thousands of listeners, building and dropping trees would be half of a translation's work.

use std::fmt;

use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Json(Vec<u8>);

impl Json {
    /// A value that is `None` leaves its key out.
    pub(super) fn object(members: &[(&str, &dyn ToJson)]) -> Self {
        let mut this = Self(Vec::with_capacity(ROOM));
        this.0.push(b'{');
        for (index, (key, value)) in members.iter().filter(|(_, value)| !value.is_absent()).enumerate() {
            this.0.extend((index > 0).then_some(b','));
            key.write(&mut this.0);
            this.0.push(b':');
            value.write(&mut this.0);
        }
        this.0.push(b'}');
        this
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

pub(super) trait ToJson {
    fn write(&self, out: &mut Vec<u8>);

    fn is_absent(&self) -> bool {
        false
    }
}

impl ToJson for Json {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0);
    }
}

impl<T: ToJson> ToJson for Vec<T> {
    fn write(&self, out: &mut Vec<u8>) {
        out.push(b'[');
        for (index, item) in self.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            item.write(out);
        }
        out.push(b']');
    }
}

impl<T: ToJson> ToJson for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|value| value.write(out));
    }

    fn is_absent(&self) -> bool {
        self.is_none()
    }
}

macro_rules! by_serde {
    ($($type:ty),*) => {$(
        impl ToJson for $type {
            fn write(&self, out: &mut Vec<u8>) {
                serde_json::to_writer(out, self).expect("a vector takes all that is written");
            }
        }
    )*};
}

by_serde!(&str, String, u64, usize, Value);

/// Enough for a condition with no message.
const ROOM: usize = 128;
