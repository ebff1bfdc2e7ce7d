//! The restrictions that are not about who a client is.

use handclasp::Profile;
use handclasp::config::{ClientValidation, PortConfig, Tickets};
use handclasp_tests::manifest::{gateway, https};

use super::*;

/// From `before`, a reload to `lacking` is refused with the `words` that `saying` has. After that it is not.
fn assert_guarded([before, lacking, saying]: [Config; 3], words: &str) {
    let engine = Engine::new(before).unwrap();
    let found = engine.try_reload(lacking.clone()).expect_err(words).to_string();
    assert!(found.contains("left out") && found.contains(words), "{found}");
    engine.try_reload(saying).unwrap();
    engine.try_reload(lacking).unwrap();
}

#[test]
fn expired_clients_stay_connected_only_in_so_many_words() {
    let world = World::new();
    let block = |keys: &str| format!("{{ca_files: a.crt, {keys}}}");
    let load = |keys: &str| world.yaml(&file("", &block(keys))).unwrap();
    for key in ["close_lapsed", "close_untrusted"] {
        let [on, off] = [true, false].map(|value| format!("{key}: {value}"));
        for saying in [&off, "close_lapsed: false"] {
            assert_guarded([&on, "", saying].map(load), "close_lapsed: false");
        }
        for (own, closes) in [("", true), (&off, false), ("close_lapsed: false", false)] {
            let engine = Engine::new(world.yaml(&file(&block(&on), &block(own))).unwrap()).unwrap();
            assert_eq!(engine.ports()[0].trust().closes_lapsed(), closes, "{key}: {own}");
        }
    }
    Engine::new(load("close_lapsed: true")).unwrap().try_reload(load("close_untrusted: true")).unwrap();
}

#[test]
fn tickets_and_weaker_tls_come_back_only_in_so_many_words() {
    let world = World::new();
    let load = |(top, own): (&str, &str)| {
        world.yaml(&format!("{{ports: [{{listen: '127.0.0.1:8443', {LISTENERS}, {own}}}], {top}}}")).unwrap()
    };
    let (modern, usual) = ("tls: {profile: modern}", "tls: {profile: intermediate}");
    let (new, old) = ("tls: {min_version: '1.3'}", "tls: {min_version: '1.2'}");
    let both = "tls: {profile: intermediate, min_version: '1.3'}";
    let tickets = ["tickets: {enabled: false}", "tickets: {lifetime: 1h}", "tickets: {enabled: true}"];
    for (steps, words) in [
        (tickets.map(|top| (top, "")), "enabled: true"),
        ([(modern, ""), ("", ""), (usual, "")], "profile: intermediate"),
        ([("tls: {profile: post-quantum}", ""), (new, ""), (modern, "")], "profile: intermediate"),
        ([(usual, modern), (usual, ""), (usual, usual)], "profile: intermediate"),
        ([(modern, ""), (modern, "tls: {max_version: '1.3'}"), (modern, usual)], "profile: intermediate"),
        ([("", new), ("", ""), ("", old)], "min_version"),
        ([(both, ""), (usual, ""), (old, "")], "min_version"),
    ] {
        assert_guarded(steps.map(load), words);
    }
    for (before, after) in [((usual, ""), ("", "")), ((new, ""), (modern, "")), (("", modern), (modern, ""))]
    {
        Engine::new(load(before)).unwrap().try_reload(load(after)).unwrap();
    }
}

#[test]
fn code_has_words_for_them_too() {
    let world = World::new();
    let require = ClientValidation::require(world.site.path("a.crt"));
    let port = PortConfig::named("p").certificate(world.server.certificate());
    let bare = || Config::builder().client_validation(require.clone()).port(port.clone());
    let closing = |close| bare().client_validation(require.clone().close_lapsed(close));
    let resuming = |enabled| bare().tickets(Tickets::new().enabled(enabled));
    for (before, saying, words) in [
        (closing(true), closing(false), "close_lapsed(false)"),
        (resuming(false), resuming(true), "enabled(true)"),
        (
            bare().profile(Profile::modern()),
            bare().profile(Profile::intermediate()),
            "Profile::intermediate()",
        ),
    ] {
        assert_guarded([before, bare(), saying].map(|each| each.build().unwrap()), words);
    }
}

#[test]
fn a_gateway_spreads_to_every_address_only_in_so_many_words() {
    let world = World::new();
    world.site.write("m/cert.yaml", secret("cert", &world.server));
    let load = |more: &str| {
        world.site.write("m/edge.yaml", gateway(&[https("web", 443, "", "cert")], more));
        world.manifests().unwrap()
    };
    for lacking in ["", "addresses: ", "addresses: [{type: IPAddress}]"] {
        for saying in ["addresses: []", "addresses: [{value: 0.0.0.0}]"] {
            assert_guarded(["addresses: [{value: 127.0.0.1}]", lacking, saying].map(load), "addresses: []");
        }
    }
}
