//! A CA gains nothing when that which held it back goes.

use std::fs;

use handclasp::config::BackendAddress;
use handclasp_tests::manifest::{frontend, gateway, https, validation};

use super::*;

#[test]
fn an_intermediate_whose_root_goes_is_an_anchor_only_in_so_many_words() {
    let world = World::with_intermediates();
    let load = |block| world.yaml(&file("", block)).unwrap();
    world.site.write("both.crt", world.read("sub.crt") + &world.read("expired.crt"));
    let engine = Engine::new(load("{ca_files: both.crt}")).unwrap();
    world.site.write("both.crt", world.read("sub.crt"));
    let found = engine.reload_files();
    assert_eq!(world.admits(&engine), "");
    assert!(found.has_errors() && found.to_string().contains("anchor_files"), "{found}");

    let renamed = file("", "{ca_files: sub.crt}").replace("listen:", "name: door, listen:");
    assert!(engine.reload(world.yaml(&renamed).unwrap()).has_errors());
    assert_eq!(world.admits(&engine), "");
    assert!(engine.try_reload(load("{anchor_files: sub.crt}")).unwrap().is_empty());
    assert_eq!(world.admits(&engine), "sub");
}

#[test]
fn a_mark_of_distrust_holds_until_its_own_file_has_the_ca_without_it() {
    let mut world = World::with_intermediates();
    world.clients.push(("deck", world.cas[0].client("deck")));
    let load = |cas: &str| world.yaml(&file("", &format!("{{ca_files: [a.crt, {cas}]}}"))).unwrap();
    let engine = Engine::new(load("unmarked.crt")).unwrap();
    assert!(engine.reload(load("unmarked.crt, marked.crt")).has_errors());
    for rest in ["unmarked.crt", ""] {
        let found = engine.try_reload(load(rest)).unwrap();
        assert_eq!(world.admits(&engine), "deck");
        assert!(found.to_string().contains("marked.crt"), "{found}");
    }
    world.site.write("marked.crt", world.read("unmarked.crt"));
    assert!(engine.try_reload(load("marked.crt")).unwrap().is_empty());
    assert_eq!(world.admits(&engine), "marked deck");
}

#[test]
fn so_does_one_in_a_config_map() {
    let mut world = World::with_intermediates();
    world.clients.push(("deck", world.cas[0].client("deck")));
    let tls = frontend(&validation(&["a", "marked"], ""), &[]);
    world.site.write("m/edge.yaml", gateway(&[https("web", 443, "", "cert")], &tls));
    let engine = Engine::new_despite_errors(world.manifests().unwrap());
    fs::remove_file(world.site.path("m/marked.yaml")).unwrap();
    assert!(engine.reload(world.manifests().unwrap()).to_string().contains("without the mark"));
    assert_eq!(world.admits(&engine), "deck");
    world.site.write("m/marked.yaml", world.read("m/unmarked.yaml").replace("unmarked", "marked"));
    engine.try_reload(world.manifests().unwrap()).unwrap();
    assert_eq!(world.admits(&engine), "marked deck");
}

#[test]
fn a_ca_that_a_reload_put_both_in_a_bundle_and_outside_gains_nothing_by_leaving_the_bundle() {
    let mut world = World::new();
    let spire = world.cas[0].intermediate("spire");
    let workload = |domain| {
        let mut params = client_params("w");
        params.subject_alt_names = vec![SanType::URI(format!("spiffe://{domain}/w").try_into().unwrap())];
        spire.issue(params, &KeyPair::generate().unwrap())
    };
    world.clients.truncate(1);
    world.clients.extend([("own", workload("partner.test")), ("foreign", workload("bank.test"))]);
    world.site.write("spire.crt", spire.pem());
    let load = |keys: &str| world.yaml(&file("", &format!("{{{keys}}}"))).unwrap();
    let bundle = "spiffe: {partner.test: bundle.crt}";
    for (outside, bundled, left, freed) in [
        ("ca_files: a.crt", "spire.crt", "deck", "deck own foreign"),
        ("ca_files: a.crt", "a.crt", "", "deck own foreign"),
        ("anchor_files: spire.crt", "a.crt", "", "own foreign"),
    ] {
        world.site.write("bundle.crt", world.read(bundled));
        let engine = Engine::new(load(bundle)).unwrap();
        let overlapping = load(&format!("{outside}, {bundle}"));
        assert!(engine.reload(overlapping.clone()).has_errors());
        assert!(!world.admits(&engine).contains("foreign"), "{outside}, {bundled}");
        // Mended in favour of the bundle, it is as before.
        assert!(engine.try_reload(load(bundle)).unwrap().is_empty());
        assert_eq!(world.admits(&engine), "own");

        assert!(engine.reload(overlapping).has_errors());
        world.site.write("bundle.crt", "none");
        let found = engine.reload_files();
        assert_eq!(world.admits(&engine), left, "{outside}, {bundled}");
        assert!(found.to_string().contains("partner.test: any"), "{found}");
        engine.try_reload(load(&format!("{outside}, spiffe: {{partner.test: any}}"))).unwrap();
        assert_eq!(world.admits(&engine), freed);
    }
}

#[test]
fn a_backends_ca_that_has_gone_from_its_file_is_no_longer_trusted() {
    let world = World::new();
    let text = file("", "").replace("'builtin:ok'", "'127.0.0.1:1', backend_tls: {ca_file: [a.crt, b.crt]}");
    let (engine, a) = (Engine::new(world.yaml(&text).unwrap()).unwrap(), world.read("a.crt"));
    let reloaded = || {
        let has_errors = engine.reload_files().has_errors();
        let backend = engine.ports()[0].listeners()[0].backends()[0].clone();
        assert_eq!(backend.tls().is_none(), *backend.address() == BackendAddress::Refuse);
        (backend.tls().map(|tls| tls.cas().len()), has_errors)
    };
    world.site.write("a.crt", a.clone() + &a[..100]);
    assert_eq!(reloaded(), (Some(2), true));
    world.site.write("a.crt", "");
    assert_eq!(reloaded(), (Some(1), true));
    fs::remove_file(world.site.path("b.crt")).unwrap();
    assert_eq!(reloaded(), (None, true));
    world.site.write("a.crt", a).write("b.crt", world.cas[1].pem());
    assert_eq!(reloaded(), (Some(2), false));
}
