//! The name table and the normaliser, against a linear search over plain strings.
//!
//! The input is words. Each that is a pattern goes in, and each that is a name is looked up, alone and below others.

#![no_main]

use handclasp::internals::{Matches, Trie};
use handclasp::{HostPattern, Hostname};
use handclasp_fuzz::assert_readable;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (mut trie, mut patterns) = (Trie::default(), Vec::new());
    for word in text.split([' ', '\n']).take(32) {
        match word.parse::<HostPattern>() {
            Ok(pattern) => {
                let plain = word.strip_suffix('.').unwrap_or(word).to_ascii_lowercase();
                assert_eq!(pattern.to_string(), plain);
                assert_eq!(plain.parse().as_ref(), Ok(&pattern), "normalising twice changes it");
                let earlier = trie.slot(&pattern).replace(plain.clone());
                assert_eq!(earlier.is_some(), patterns.iter().any(|(text, _)| *text == plain));
                patterns.push((plain, pattern));
            }
            Err(fault) => assert_readable(&fault.into()),
        }
    }
    for (_, pattern) in &patterns {
        let base = pattern.base().as_str();
        let parent = base.split_once('.').map_or("", |(_, parent)| parent);
        let near =
            [base.into(), parent.into(), format!("a{base}"), format!("a.{base}"), format!("a.b.{base}")];
        near.iter().filter_map(|name| name.parse().ok()).for_each(|name| look_up(&name, &trie, &patterns));
    }
});

fn look_up(name: &Hostname, trie: &Trie<String>, patterns: &[(String, HostPattern)]) {
    let stands_for = |pattern: &str| name.as_str().strip_suffix(pattern.strip_prefix('*')?);
    let all = || patterns.iter().map(|(text, _)| text);
    let expected = Matches {
        exact: all().find(|text| *text == name.as_str()),
        one_label_wildcard: all().find(|text| stands_for(text).is_some_and(|labels| !labels.contains('.'))),
        longest_wildcard: all().filter(|text| stands_for(text).is_some()).max_by_key(|text| text.len()),
    };
    assert_eq!(trie.find(name), expected, "{name}");
    let exact = HostPattern::from(name.clone());
    for (text, pattern) in patterns {
        assert_eq!(pattern.covers(&exact), text == name.as_str() || stands_for(text).is_some());
    }
}
