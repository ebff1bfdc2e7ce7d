//! Which keys were written, and where. That tells "none" from "left out".

/// A restriction that a configuration can leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    /// The block as a whole: its mode, and whom it trusts.
    Block,
    CrlFiles,
    CrlUrls,
    Allow,
    MaxLifetime,
    CloseLapsed,
    CloseUntrusted,
}

impl Key {
    pub(crate) const ALL: [Self; 7] = [
        Self::Block,
        Self::CrlFiles,
        Self::CrlUrls,
        Self::Allow,
        Self::MaxLifetime,
        Self::CloseLapsed,
        Self::CloseUntrusted,
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Keys(u8);

impl Keys {
    pub(crate) fn has(self, key: Key) -> bool {
        self.0 & 1 << key as u8 != 0
    }
}

impl Extend<Key> for Keys {
    fn extend<I: IntoIterator<Item = Key>>(&mut self, keys: I) {
        keys.into_iter().for_each(|key| self.0 |= 1 << key as u8);
    }
}

impl FromIterator<Key> for Keys {
    fn from_iter<I: IntoIterator<Item = Key>>(keys: I) -> Self {
        let mut this = Self::default();
        this.extend(keys);
        this
    }
}

/// The keys that speak for one port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Stated {
    pub(crate) own: Keys,
    pub(crate) default: Keys,
}

impl Stated {
    /// Whether the port's value for `key` was chosen for it, and is not just what remains of `earlier`.
    pub(crate) fn decides(self, key: Key, earlier: Self) -> bool {
        // A default that the port used to override was never meant for it. A new one is the port's key, moved up.
        self.own.has(key) || self.default.has(key) && !(earlier.own.has(key) && earlier.default.has(key))
    }
}

/// Which keys of a `tls` block were written. A [`Profile`](crate::Profile) from code has them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct TlsKeys {
    pub(crate) profile: bool,
    pub(crate) min_version: bool,
}

impl TlsKeys {
    pub(crate) const ALL: Self = Self { profile: true, min_version: true };
}

/// The `tls` blocks that speak for one port. Its own replaces the default whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StatedTls {
    pub(crate) own: Option<TlsKeys>,
    pub(crate) default: TlsKeys,
}

impl StatedTls {
    /// Whether the port had a `key` in `earlier`, and nothing has been chosen for it in its place.
    pub(crate) fn leaves_out(self, key: fn(TlsKeys) -> bool, earlier: Self) -> bool {
        let was_overridden = earlier.own.is_some() && key(earlier.default);
        key(earlier.own.unwrap_or(earlier.default))
            && !self.own.map_or(key(self.default) && !was_overridden, key)
    }
}

/// What a configuration was written in, so that a remedy can give the words to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// This library's builders.
    #[default]
    Code,
    /// The configuration file.
    Yaml,
    /// Gateway API objects.
    Gateway,
}
