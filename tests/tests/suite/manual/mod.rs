//! The manual's configurations load, its links lead somewhere, and its commands work.

#[cfg(target_os = "linux")]
mod commands;

use std::fs;
use std::path::{Path, PathBuf};

use handclasp::config::{ClientMode, ClusterProfile, ConfigBuilder};
use handclasp::gateway::{Manifests, Options};
use handclasp::{Engine, Severity};
use handclasp_tests::manifest::{config_map, object, secret};
use handclasp_tests::pki::Ca;

#[test]
fn every_configuration_shown_loads() {
    let port = "ports: [{listen: '127.0.0.1:0', listeners: [{certificates: [{cert_file: a.pem}]}]}]\n";
    let mut loaded = 0;
    for (page, text) in pages() {
        for shown in between(&text, "```yaml\n", "```").chain(between(&text, ".yaml <<'END'\n", "\nEND\n")) {
            let whole = if shown.contains("kind: APIServer") {
                drop(ClusterProfile::from_openshift(shown, &page).unwrap());
                continue;
            } else if shown.contains("kind: Gateway") {
                check_gateway(shown);
                continue;
            } else if let Some(embedded) = between(shown, "handclasp.yaml: |\n", "---").next() {
                embedded.to_owned()
            } else if shown.contains("via: edge") && !shown.contains("ports:") {
                format!(
                    "ports:\n  - {{name: edge, listen: '127.0.0.1:0', listeners: [{{mode: delegate}}]}}\n{shown}"
                )
            } else if shown.starts_with("certificates:") {
                format!("ports:\n- listen: 127.0.0.1:0\n  listeners:\n  - {}", shown.replace('\n', "\n    "))
            } else if !shown.contains("ports:") {
                format!("{port}{shown}")
            } else {
                shown.to_owned()
            };
            let config = ConfigBuilder::from_yaml(&whole, &page).and_then(ConfigBuilder::build);
            let found = config.map_or_else(|faults| faults, |config| config.diagnostics().clone());
            assert!(found.is_empty(), "{found}\n{whole}");
            loaded += 1;
        }
    }
    assert!(loaded >= 5, "only {loaded} were found");
}

#[test]
fn every_link_resolves() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for link in between(&text, "](", ")").filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name("").join(file) };
            if !target.exists() || !(anchor.is_empty() || has_heading(&target, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// With the Secret, the ConfigMap and the Service that the page has its reader make.
fn check_gateway(shown: &str) {
    let ca = Ca::new("ca");
    let app = object("v1", "Service", "app", "spec: {ports: [{port: 8080}]}");
    let made = secret("site", &ca.server(&["localhost"])) + &config_map("client-cas", &ca) + &app;
    let mut manifests = Manifests::new();
    manifests.add(format!("{shown}\n{made}"), "gateway.yaml").unwrap();
    let engine = Engine::new(manifests.translate(&Options::new()).unwrap().config.build().unwrap()).unwrap();
    let found = engine.diagnostics();
    assert!(found.iter().all(|each| each.severity() == Severity::Note), "{found}");
    assert_eq!(engine.port("443").unwrap().client_mode(), ClientMode::Require);
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let inside = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let folders = ["", "bench", "core", "core/crypto", "docs", "fuzz", "harness", "docs/how-to"]
        .map(|folder| Path::new(ROOT).join(folder));
    let files = folders.into_iter().chain(inside(Path::new(ROOT).join("core/companions"))).flat_map(inside);
    let pages = files.filter(|path| path.extension() == Some("md".as_ref()));
    pages.map(|page| (page.clone(), fs::read_to_string(page).unwrap()))
}

fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(move |rest| Some(rest.split_once(end)?.0))
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let slug = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    fs::read_to_string(page).unwrap().lines().any(|line| line.starts_with('#') && slug(line) == anchor)
}

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
