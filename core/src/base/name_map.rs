//! Values by host pattern, in a form that can change one at a time while handshakes read it.

use std::sync::Arc;

use crate::base::name::{HostPattern, Hostname};
use crate::base::sharded::Sharded;

/// It matches as listeners do. A clone shares all of it, and a change copies only a small part.
#[derive(Clone, Debug)]
pub(crate) struct NameMap<V> {
    exact: Sharded<Arc<str>, V>,
    wildcards: Sharded<Arc<str>, V>,
}

impl<V: Clone> NameMap<V> {
    pub(crate) fn insert(&mut self, pattern: &HostPattern, value: V) {
        let name = pattern.base().as_str();
        self.half(pattern).shard(name).insert(name.into(), value);
    }

    #[cfg(feature = "quic")]
    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.exact.values().chain(self.wildcards.values())
    }

    pub(crate) fn remove(&mut self, pattern: &HostPattern) {
        let name = pattern.base().as_str();
        self.half(pattern).shard(name).remove(name);
    }

    /// The exact name, then the longest wildcard.
    pub(crate) fn find(&self, name: &Hostname) -> Option<&V> {
        self.exact.get(name.as_str()).or_else(|| self.above(name))
    }

    /// The most specific that takes every name of `pattern`.
    pub(crate) fn covering(&self, pattern: &HostPattern) -> Option<&V> {
        let half = if pattern.is_wildcard() { &self.wildcards } else { &self.exact };
        half.get(pattern.base().as_str()).or_else(|| self.above(pattern.base()))
    }

    fn above(&self, name: &Hostname) -> Option<&V> {
        let name = Some(name.as_str()).filter(|_| !self.wildcards.is_unused())?;
        name.match_indices('.').find_map(|(dot, _)| self.wildcards.get(&name[dot + 1..]))
    }

    fn half(&mut self, pattern: &HostPattern) -> &mut Sharded<Arc<str>, V> {
        if pattern.is_wildcard() { &mut self.wildcards } else { &mut self.exact }
    }
}

impl<V> Default for NameMap<V> {
    fn default() -> Self {
        Self { exact: Sharded::default(), wildcards: Sharded::default() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_gives_the_narrowest_pattern_that_covers(
            patterns in prop::collection::vec(r"(\*\.)?((a|b|ab)\.){0,3}(a|b)", 1..24),
            asked in prop::collection::vec(r"(\*\.)?((a|b|ab)\.){0,4}(a|b)", 16),
        ) {
            let mut patterns = Vec::from_iter(patterns.iter().map(|text| text.parse::<HostPattern>().unwrap()));
            let mut map = NameMap::default();
            patterns.iter().for_each(|pattern| map.insert(pattern, pattern.clone()));
            let gone = patterns[0].clone();
            map.remove(&gone);
            patterns.retain(|pattern| *pattern != gone);
            for asked in asked.iter().map(|text| text.parse::<HostPattern>().unwrap()) {
                let covering = patterns.iter().filter(|pattern| pattern.covers(&asked));
                let narrowest = covering.max_by_key(|pattern| pattern.base().as_str().len());
                prop_assert_eq!(map.covering(&asked), narrowest);
                prop_assert!(asked.is_wildcard() || map.find(asked.base()) == narrowest);
            }
        }
    }
}
