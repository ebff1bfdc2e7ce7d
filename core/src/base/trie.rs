//! The name table behind both listener and certificate choice.

use foldhash::HashMap;

use crate::base::name::{HostPattern, Hostname};

/// Values by host pattern. A lookup allocates nothing.
#[derive(Debug)]
pub struct Trie<V>(Shape<V>);

#[derive(Debug)]
enum Shape<V> {
    /// Each of 10,000 tenants has tables of a name or two, and each level of a tree would cost it misses of the cache.
    Few(Vec<(HostPattern, Option<V>)>),
    Many(Box<Node<V>>),
}

impl<V> Trie<V> {
    /// The place for `pattern`'s value.
    pub fn slot(&mut self, pattern: &HostPattern) -> &mut Option<V> {
        if let Shape::Few(few) = &mut self.0
            && few.len() == FEW
        {
            let mut root = Box::<Node<V>>::default();
            few.drain(..).for_each(|(pattern, value)| *root.slot(&pattern) = value);
            self.0 = Shape::Many(root);
        }
        match &mut self.0 {
            Shape::Many(root) => root.slot(pattern),
            Shape::Few(few) => {
                let at = few.iter().position(|(known, _)| known == pattern).unwrap_or_else(|| {
                    few.reserve_exact(1);
                    few.push((pattern.clone(), None));
                    few.len() - 1
                });
                &mut few[at].1
            }
        }
    }

    /// What matches `name`.
    pub fn find(&self, name: &Hostname) -> Matches<'_, V> {
        let few = match &self.0 {
            Shape::Many(root) => return root.find(name),
            Shape::Few(few) => few,
        };
        let (mut found, mut fewest) =
            (Matches { exact: None, one_label_wildcard: None, longest_wildcard: None }, usize::MAX);
        for (pattern, value) in few.iter().filter_map(|(pattern, value)| Some((pattern, value.as_ref()?))) {
            let Some(rest) = name.as_str().strip_suffix(pattern.base().as_str()) else { continue };
            if !pattern.is_wildcard() {
                found.exact = found.exact.or(rest.is_empty().then_some(value));
            } else if let Some(labels) = rest.strip_suffix('.').filter(|labels| labels.len() < fewest) {
                (found.longest_wildcard, fewest) = (Some(value), labels.len());
                found.one_label_wildcard = (!labels.contains('.')).then_some(value);
            }
        }
        found
    }
}

impl<V> Default for Trie<V> {
    fn default() -> Self {
        Self(Shape::Few(Vec::new()))
    }
}

/// Stored by label from the right.
#[derive(Debug)]
struct Node<V> {
    children: HashMap<Box<str>, Node<V>>,
    exact: Option<V>,
    wildcard: Option<V>,
}

impl<V> Node<V> {
    fn slot(&mut self, pattern: &HostPattern) -> &mut Option<V> {
        let mut node = self;
        for label in pattern.base().as_str().rsplit('.') {
            if !node.children.contains_key(label) {
                node.children.insert(label.into(), Self::default());
            }
            node = node.children.get_mut(label).expect("inserted above");
        }
        match pattern.is_wildcard() {
            true => &mut node.wildcard,
            false => &mut node.exact,
        }
    }

    fn find(&self, name: &Hostname) -> Matches<'_, V> {
        let (mut node, mut longest_wildcard) = (self, None);
        let mut labels = name.as_str().rsplit('.').peekable();
        let mut one_label_wildcard = None;
        while let Some(label) = labels.next() {
            longest_wildcard = node.wildcard.as_ref().or(longest_wildcard);
            if labels.peek().is_none() {
                one_label_wildcard = node.wildcard.as_ref();
            }
            match node.children.get(label) {
                Some(child) => node = child,
                None => return Matches { exact: None, one_label_wildcard, longest_wildcard },
            }
        }
        Matches { exact: node.exact.as_ref(), one_label_wildcard, longest_wildcard }
    }
}

impl<V> Default for Node<V> {
    fn default() -> Self {
        Self { children: HashMap::default(), exact: None, wildcard: None }
    }
}

/// The entries of a [`Trie`] that match one name.
#[derive(Debug, PartialEq, Eq)]
pub struct Matches<'a, V> {
    /// The name itself.
    pub exact: Option<&'a V>,
    /// A wildcard standing for exactly the first label, as in a certificate.
    pub one_label_wildcard: Option<&'a V>,
    /// The longest wildcard standing for one or more labels, as on a listener.
    pub longest_wildcard: Option<&'a V>,
}

impl<'a, V> Matches<'a, V> {
    /// The match by the rules of listeners.
    pub fn most_specific(&self) -> Option<&'a V> {
        self.exact.or(self.longest_wildcard)
    }
}

const FEW: usize = 4;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn trie_of(patterns: &[String]) -> Trie<String> {
        let mut trie = Trie::default();
        for pattern in patterns {
            *trie.slot(&pattern.parse().unwrap()) = Some(pattern.clone());
        }
        trie
    }

    #[test]
    fn a_shallow_wildcard_does_not_hide_a_deeper_one() {
        let trie = trie_of(&["x.test", "*.x.test", "*.t.x.test"].map(String::from));
        let find = |name: &str| trie.find(&name.parse().unwrap());
        assert_eq!(find("1.t.x.test").most_specific().unwrap(), "*.t.x.test");
        assert_eq!(find("t.x.test").most_specific().unwrap(), "*.x.test");
        assert_eq!(find("a.b.x.test").most_specific().unwrap(), "*.x.test");
        assert_eq!(find("a.b.x.test").one_label_wildcard, None);
        assert_eq!(find("test").most_specific(), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_a_linear_matcher(
            patterns in prop::collection::vec(r"(\*\.)?((a|b|ab)\.){0,3}(a|b)", 0..12),
            names in prop::collection::vec(r"((a|b|ab)\.){0,4}(a|b)", 16),
        ) {
            let trie = trie_of(&patterns);
            for name in names {
                let stands_for = |pattern: &String| Some(name.strip_suffix(pattern.strip_prefix('*')?)?.to_owned());
                let expected = Matches {
                    exact: patterns.iter().find(|pattern| **pattern == name),
                    one_label_wildcard: patterns.iter().find(|p| stands_for(p).is_some_and(|s| !s.contains('.'))),
                    longest_wildcard: patterns.iter().filter(|p| stands_for(p).is_some()).max_by_key(|p| p.len()),
                };
                prop_assert_eq!(trie.find(&name.parse().unwrap()), expected);
            }
        }
    }
}
