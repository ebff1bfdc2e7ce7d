//! One text, read as a configuration file, as an OpenShift profile and as Gateway API manifests.
//!
//! `$CERT`, `$KEY` and `$CA` stand for quoted PEM. A configuration file is built but never loaded, since it names paths.

#![no_main]

use std::sync::LazyLock;

use handclasp::config::{ClusterProfile, ConfigBuilder};
use handclasp::gateway::{Manifests, Options, Translation};
use handclasp::{Diagnostics, Engine};
use handclasp_fuzz::{Dice, assert_readable};
use handclasp_tests::pki::Ca;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(config) = explained(ConfigBuilder::from_yaml(input, "fuzzed").and_then(ConfigBuilder::build))
    {
        assert_readable(config.diagnostics());
        assert!(!config.diagnostics().has_errors(), "a file with errors was taken");
    }
    explained(ClusterProfile::from_openshift(input, "fuzzed"));

    let text = String::from_utf8_lossy(input).into_owned();
    let text = PEM.iter().fold(text, |text, (name, pem)| text.replacen(name, pem, 8));
    let files = text.split("\n---\n").enumerate();
    let mut reversed = Vec::from_iter(files.clone());
    reversed.reverse();
    assert_eq!(outcome(files), outcome(reversed), "the order of the files changed the outcome");
});

/// The statuses, and the policy and listeners of each port.
fn outcome<'a>(files: impl IntoIterator<Item = (usize, &'a str)>) -> Option<Vec<String>> {
    let mut manifests = Manifests::new();
    for (number, text) in files {
        explained(manifests.add(text, number.to_string()))?;
    }
    let Translation { config: builder, statuses, .. } = explained(manifests.translate(&Options::new()))?;
    let mut facts = Vec::from_iter(statuses.iter().map(|status| status.to_json()));
    let Some(config) = explained(builder.build()) else { return Some(facts) };
    let engine = Engine::new_despite_errors(config);
    assert_readable(&engine.diagnostics());
    for port in engine.ports() {
        facts.push(format!("{} {} {}", port.name(), port.client_mode(), port.trust().anchors().len()));
        for each in port.certificates() {
            let (listener, pairs) = (each.listener(), each.key_pairs());
            let backends = listener.backends().iter().map(|each| (each.address(), each.tls().is_some()));
            let backends = Vec::from_iter(backends);
            facts.push(format!(
                "{:?} {:?} {} {backends:?}",
                listener.hostname(),
                listener.mode(),
                pairs.len()
            ));
        }
    }
    Some(facts)
}

fn explained<T>(result: Result<T, Diagnostics>) -> Option<T> {
    if let Err(found) = &result {
        assert!(found.has_errors(), "refused with no error");
        assert_readable(found);
    }
    result.ok()
}

// Most changes of a byte only break the YAML. Changes of a word or a line get through to what reads it.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let [kind, choices @ ..] = seed.to_le_bytes();
    let is_boundary: fn(&u8) -> bool = match kind % 4 {
        0 => |byte| *byte == b'\n',
        1 => |byte| *byte == b',',
        2 => |byte| b" \n".contains(byte),
        _ => return libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    };
    let mut parts = Vec::from_iter(data[..size].split_inclusive(is_boundary));
    if parts.is_empty() {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    }
    let mut dice = Dice(&choices);
    let (here, there) = ((seed >> 8) as usize % parts.len(), (seed >> 17) as usize % parts.len());
    match dice.below(3) {
        0 => _ = parts.remove(here),
        1 => parts.insert(here, parts[there]),
        _ => parts[here] = parts[there],
    }
    let changed = parts.concat();
    let size = changed.len().min(max_size);
    data[..size].copy_from_slice(&changed[..size]);
    size
});

static PEM: LazyLock<[(&str, String); 3]> = LazyLock::new(|| {
    let ca = Ca::new("root");
    let leaf = ca.server(&["a.test", "*.b.test"]);
    [("$CERT", &*leaf.chain_pem), ("$KEY", &*leaf.key_pem), ("$CA", ca.pem())]
        .map(|(name, pem)| (name, format!("{pem:?}")))
});
