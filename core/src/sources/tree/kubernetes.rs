//! Reading by the conventions of Kubernetes, where null means absent and unknown fields are tolerated.

use super::Field;
use crate::base::diagnostic::Diagnostic;
use crate::base::name::HostPattern;

impl<'a> Field<'a> {
    /// The value at a dotted `path`, unless it is absent or null.
    pub(crate) fn at(self, path: &str) -> Option<Self> {
        path.split('.').try_fold(self, |field, key| field.get(key).filter(|found| !found.is_null()))
    }

    pub(crate) fn text_at(self, path: &str) -> Option<&'a str> {
        self.at(path)?.text()
    }

    pub(crate) fn each(self, path: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.at(path).into_iter().flat_map(Self::items)
    }

    /// Expects a map with none but the `known` keys.
    pub(crate) fn only(self, known: &[&str]) -> Self {
        self.unknown(known).for_each(|field| field.report(field.not_among(known)));
        self
    }

    /// Warns of keys that are not `known`, for a block to which later versions of the API add fields. A misspelling is
    /// an error, since the key that it stands for may narrow what is served.
    pub(crate) fn tolerating(self, known: &[&str]) -> Self {
        for field in self.unknown(known) {
            let message = format!("the unknown field `{}` is ignored", field.key().escape_debug());
            field.report(match known.iter().any(|key| self.get(key).is_none() && field.misspells(key)) {
                true => field.not_among(known),
                false => Diagnostic::warning("unknown_field", message, field.not_among(known).remedy()),
            });
        }
        self
    }

    /// Whether its key is `key` but for letter case, or one letter that is wrong, missing, added or swapped.
    pub(crate) fn misspells(self, key: &str) -> bool {
        let own = self.key();
        own != key
            && own.len().abs_diff(key.len()) <= 1
            && strsim::osa_distance(&own.to_ascii_lowercase(), &key.to_ascii_lowercase()) <= 1
    }

    pub(crate) fn port(self) -> Option<u16> {
        self.convert("a port from 1 to 65535", |text| text.parse().ok().filter(|port| *port != 0))
    }

    /// Reports a spelling that the API rejects, but still gives the name that it stands for.
    pub(crate) fn hostname(self) -> Option<HostPattern> {
        let name: HostPattern = self.parse()?;
        let expected = "it in lower-case letters, digits and hyphens, with no trailing dot";
        self.convert(expected, |text| (text == name.to_string() && !text.contains('_')).then_some(()));
        Some(name)
    }

    pub(crate) fn invalid(self, message: impl Into<String>, remedy: impl Into<String>) {
        self.report(Diagnostic::error("invalid_value", message, remedy));
    }
}
