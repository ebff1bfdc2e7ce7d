//! Each thing that can be left out, and the words that give it up.

use std::fs;

use handclasp::config::{
    Allow, BackendConfig, BackendTlsConfig, ClientMode, ClientValidation, ListenerConfig, PortConfig,
    ProxyProtocol,
};
use handclasp::watch::Watcher;
use handclasp_tests::client::Client;
use handclasp_tests::config;
use handclasp_tests::manifest::*;
use handclasp_tests::pair::connect;
use handclasp_tests::serve::wait_until;

use super::*;

#[test]
fn a_ports_own_block_inherits_the_restrictions_that_it_does_not_mention() {
    let world = World::new();
    let default = "{ca_files: a.crt, crl_files: a.crl, allow: {subjects: CN=deck}, max_lifetime: 100d}";
    for (own, expected) in [
        ("", "deck impostor"),
        ("max_lifetime: 95d", "deck impostor"),
        ("crl_files: []", "deck impostor revoked"),
        ("allow: any", "deck dec impostor"),
        ("allow: {subjects: CN=dec}", "dec"),
        ("max_lifetime: none", "deck old impostor"),
    ] {
        let config = world.yaml(&file(default, &format!("{{ca_files: a.crt, {own}}}"))).unwrap();
        assert_eq!(world.admits(&Engine::new(config).unwrap()), expected, "{own}");
    }
}

#[test]
fn a_reload_gives_up_a_restriction_only_in_so_many_words() {
    let world = World::new();
    let with = |keys: &str| format!("{{ca_files: a.crt, {keys}}}");
    let everything = "{mode: none, crl_files: [], allow: any, max_lifetime: none}";
    for (before, lacking, saying, words, newcomer) in [
        (with(""), "", everything.into(), "mode: none", "nobody"),
        (with("crl_files: a.crl"), &with(""), with("crl_files: []"), "crl_files: []", "revoked"),
        (with("allow: {subjects: CN=dec}"), &with(""), with("allow: any"), "allow: any", "deck"),
        (with("max_lifetime: 100d"), &with(""), with("max_lifetime: none"), "max_lifetime: none", "old"),
    ] {
        let places: [fn(&str) -> String; 2] = [|block| file(block, ""), |block| file("", block)];
        for place in places {
            let load = |block: &str| world.yaml(&place(block)).unwrap();
            let engine = Engine::new(load(&before)).unwrap();
            let admits = || world.admitted(&engine.ports()[0]).contains(&newcomer);
            for found in [engine.try_reload(load(lacking)).unwrap_err(), engine.reload(load(lacking))] {
                let said = found.to_string();
                assert!(found.has_errors() && said.contains(words) && said.contains("c.yaml:1"), "{said}");
                assert!(!admits());
            }
            engine.try_reload(load(&saying)).unwrap();
            assert!(admits());
            // Once it is in force, the words are no longer needed.
            engine.try_reload(load(lacking)).unwrap();
        }
    }
}

#[test]
fn code_has_the_same_words() {
    let world = World::new();
    let (require, backend) = (
        ClientValidation::require(world.site.path("a.crt")),
        BackendConfig::new("127.0.0.1:1".parse().unwrap()),
    );
    let to = |backend| {
        PortConfig::named("p")
            .listener(ListenerConfig::new().certificate(world.server.certificate()).backend(backend))
    };
    let bare = to(backend.clone());
    let with = |change: &dyn Fn(ClientValidation) -> ClientValidation| {
        bare.clone().client_validation(change(require.clone()))
    };
    let plain = with(&|same| same);
    let balanced = bare.clone().accept_proxy_protocol(ProxyProtocol::from_networks(["127.0.0.1"]).unwrap());
    for (before, lacking, saying, words) in [
        (plain.clone(), &bare, with(&|_| ClientValidation::new(ClientMode::None)), "ClientMode::None"),
        (
            with(&|own| own.crl(world.site.path("a.crl"))),
            &plain,
            with(&ClientValidation::no_crls),
            "no_crls()",
        ),
        (
            with(&|own| own.allow(Allow::new().subject("CN=deck"))),
            &plain,
            with(&ClientValidation::allow_any),
            "allow_any()",
        ),
        (
            with(&|own| own.max_lifetime(DAY)),
            &plain,
            with(&ClientValidation::no_max_lifetime),
            "no_max_lifetime()",
        ),
        (balanced, &bare, bare.clone().no_proxy_protocol(), "no_proxy_protocol()"),
        (
            to(backend.clone().tls(BackendTlsConfig::new().ca(world.site.path("a.crt")))),
            &bare,
            to(backend.plaintext()),
            "plaintext()",
        ),
    ] {
        let [engine, other] = [(); 2].map(|()| Engine::new(config([before.clone()])).unwrap());
        let found = engine.reload(config([lacking.clone()]));
        assert!(found.has_errors() && found.to_string().contains(words), "{found}");
        assert_eq!(world.admits(&engine), world.admits(&other));
        engine.try_reload(config([saying])).unwrap();
        other.try_reload(config([lacking.clone()]).known_whole()).unwrap();
    }
}

#[test]
fn a_port_falls_back_on_the_default_only_if_that_is_no_weaker_or_it_says_so() {
    let world = World::new();
    let (a, both) = ("{ca_files: a.crt}", "{ca_files: [a.crt, b.crt]}");
    for (before, after, is_applied) in [
        (file(both, a), file(both, ""), false),
        (file("{mode: none}", a), file("{mode: none}", ""), false),
        (file(both, a), file(both, "default"), true),
        (file(a, both), file(a, ""), true),
        (file("", a), file(both, ""), true),
        (file(a, ""), file(both, ""), true),
    ] {
        let engine = Engine::new(world.yaml(&before).unwrap()).unwrap();
        assert_eq!(engine.try_reload(world.yaml(&after).unwrap()).is_ok(), is_applied, "{before}\n{after}");
    }
    assert!(world.yaml(&file("", "default")).unwrap_err().to_string().contains("top level"));
}

#[test]
fn a_new_name_a_new_number_or_an_absence_does_not_shed_a_ports_validation() {
    let world = World::new();
    let ports = |each: &[&str]| {
        let each = Vec::from_iter(each.iter().map(|keys| format!("{{{keys}, {LISTENERS}}}")));
        world.yaml(&format!("ports: [{}]", each.join(", "))).unwrap()
    };
    let (open, guarded) =
        ("listen: '127.0.0.1:80'", "listen: '127.0.0.1:443', client_validation: {ca_files: a.crt}");
    for is_absent_first in [false, true] {
        let engine = Engine::new(ports(&[open, guarded])).unwrap();
        if is_absent_first {
            engine.try_reload(ports(&[open])).unwrap();
        }
        for lacking in ["listen: '127.0.0.1:443'", "name: door, listen: '0.0.0.0:443'"] {
            assert!(engine.try_reload(ports(&[open, lacking])).is_err(), "{lacking}");
        }
        assert!(engine.try_reload(ports(&["listen: ['127.0.0.1:80', '127.0.0.1:443']"])).is_err());
        assert_eq!(engine.try_reload(ports(&[open, "listen: '127.0.0.1:444'"])).is_ok(), is_absent_first);
    }
}

#[test]
fn a_trust_domain_that_is_left_out_loses_its_cas_and_falls_to_no_other() {
    let world = World::new();
    let load = |keys: &str| world.yaml(&file("", &format!("{{ca_files: a.crt, {keys}}}"))).unwrap();
    let engine = Engine::new(load("spiffe: {partner.test: partner.crt}")).unwrap();
    for _ in 0..2 {
        assert!(engine.try_reload(load("")).unwrap().to_string().contains("partner.test: any"));
        assert_eq!(world.admits(&engine), "deck dec old revoked");
        assert_eq!(engine.ports()[0].trust().anchors().len(), 1);
    }
    assert!(engine.try_reload(load("spiffe: {partner.test: any}")).unwrap().is_empty());
    assert_eq!(world.admits(&engine), "deck dec old impostor revoked");
}

#[test]
fn tls_to_a_backend_and_the_list_of_balancers_go_only_in_so_many_words() {
    let world = World::new();
    let port = "ports: [{listen: '127.0.0.1:8443', PORT listeners: [{certificates: [{cert_file: s.pem}], backend: '127.0.0.1:1', LISTENER}]}]";
    for (place, other, key, block) in [
        ("LISTENER", "PORT", "backend_tls", "{ca_file: a.crt}"),
        ("PORT", "LISTENER", "accept_proxy_protocol", "{from: 127.0.0.1}"),
    ] {
        let load = |keys: &str| world.yaml(&port.replace(place, keys).replace(other, "")).unwrap();
        let engine = Engine::new(load(&format!("{key}: {block},"))).unwrap();
        assert!(engine.try_reload(load("")).unwrap_err().to_string().contains(&format!("{key}: none")));
        engine.try_reload(load(&format!("{key}: none,"))).unwrap();
        engine.try_reload(load("")).unwrap();
    }
}

#[test]
fn tls_is_not_lost_with_a_backend_s_new_address() {
    let world = World::new();
    let load = |keys: &str| {
        let listener = format!("{{certificates: [{{cert_file: s.pem}}], {keys}}}");
        world.yaml(&format!("ports: [{{listen: '127.0.0.1:8443', listeners: [{listener}]}}]")).unwrap()
    };
    let engine = Engine::new(load("backend: '127.0.0.1:1', backend_tls: {ca_file: a.crt}")).unwrap();
    engine.try_reload(load("backend: 'builtin:refuse'")).unwrap();
    assert!(
        engine
            .try_reload(load("backend: '127.0.0.1:2'"))
            .unwrap_err()
            .to_string()
            .contains("backend_tls: none")
    );
    engine.try_reload(load("backend: '127.0.0.1:2', backend_tls: none")).unwrap();
}

#[test]
fn a_file_that_stops_inside_a_line_or_a_list_of_crls_is_taken_for_cut_short() {
    let world = World::new();
    let head = format!("ports: [{{listen: '127.0.0.1:8443', {LISTENERS}}}]\nclient_validation:\n");
    let head = head + "  ca_files: [a.crt, b.crt]\n  missing_crl: admit\n";
    for (whole, cut, meant) in [
        (
            "  allow:\n    subjects: CN=deck\n",
            "  allow:\n    subjects: CN=dec",
            "  allow:\n    subjects: CN=dec\n",
        ),
        ("  crl_files:\n  - a.crl\n  # b\n  - b.crl\n", "  crl_files:\n  - a.crl\n", "  crl_files: [a.crl]"),
        ("  crl_files:\n    - a.crl\n    - b.crl\n", "  crl_files:\n    - a.crl\n  ", "  crl_files: [a.crl]"),
        (
            "  crl_files:\n  - a.crl\n  - b.crl\n",
            "  # new\n  crl_files:\n  - a.crl\n",
            "  crl_files: [a.crl]",
        ),
    ] {
        for line_end in ["\n", "\r\n"] {
            let load = |tail: &str| world.yaml(&(head.clone() + tail).replace('\n', line_end)).unwrap();
            let engine = Engine::new(load(whole)).unwrap();
            engine.try_reload(load(whole.trim_end())).unwrap();
            assert_eq!(engine.try_reload(load(cut)).unwrap_err().iter().next().unwrap().code(), "cut_short");
            engine.try_reload(load(meant)).unwrap();
        }
    }
}

#[test]
fn a_refused_reload_still_takes_in_a_new_crl() {
    let world = World::new();
    let engine = Engine::new(world.yaml(&file("{ca_files: a.crt, crl_files: a.crl}", "")).unwrap()).unwrap();
    let revoked = Vec::from_iter(world.clients.iter().skip(1).map(|(_, leaf)| leaf));
    world.site.write("a.crl", world.cas[0].crl(&revoked));
    assert!(engine.reload(world.yaml(&file("", "")).unwrap()).has_errors());
    assert_eq!(world.admits(&engine), "deck");
}

#[test]
fn a_manifest_that_is_refused_for_an_omission_holds_up_no_other() {
    let world = World::new();
    let edge =
        |tls: &str| _ = world.site.write("m/edge.yaml", gateway(&[https("web", 443, "", "cert")], tls));
    edge(&frontend(&validation(&["a", "b"], ""), &[]));
    world.site.write("m/a.yaml", config_map("a", &world.cas[0]));
    world.site.write("m/b.yaml", config_map("b", &world.cas[1]));
    world.site.write("m/cert.yaml", secret("cert", &world.server));
    let (engine, folder) = (Engine::new(world.manifests().unwrap()).unwrap(), world.site.path("m"));
    let builder = Watcher::builder(&engine).config([folder.clone()], move || {
        let mut manifests = Manifests::new();
        manifests.add_path(&folder)?;
        manifests.translate(&Options::new())?.config.build()
    });
    let (sender, reloads) = std::sync::mpsc::channel();
    let _watcher = builder.on_reload(move |reload| drop(sender.send(reload.clone()))).start().unwrap();

    edge("");
    wait_until("it is refused", || {
        reloads.try_recv().is_ok_and(|reload| {
            reload.config_rejected()
                && reload.waiting() == [world.site.path("m/edge.yaml")]
                && reload.diagnostics().to_string().contains("default: {}")
        })
    });
    fs::remove_file(world.site.path("m/a.yaml")).unwrap();
    wait_until("the CA has gone", || world.admits(&engine) == "b b-revoked");
    edge(&frontend("", &[]));
    wait_until("the words count", || world.admits(&engine).ends_with("nobody"));
}

#[test]
fn a_backend_tls_policy_that_goes_from_the_files_leads_to_no_plaintext_unless_the_route_says_so() {
    let world = World::new();
    let route = tls_route("route", "", &[NAME], "{name: app, port: 443}");
    let rest =
        gateway(&[terminate("tls", 443, "", "cert")], "") + &secret("cert", &world.server) + &service("app");
    let policy = "validation: {hostname: app.test, wellKnownCACertificates: System}";
    let load = |more: String| {
        world.site.write("m/all.yaml", more + &rest);
        world.manifests().unwrap()
    };
    let engine = Engine::new(load(backend_policy("policy", "name: app", policy) + &route)).unwrap();
    // Closed for a while, as when the policy is half written.
    assert!(!engine.reload(load(backend_policy("policy", "name: app", "") + &route)).is_empty());
    assert!(
        engine.try_reload(load(route.clone())).unwrap_err().to_string().contains("handclasp.rs/backend-tls")
    );
    engine.try_reload(load(with_metadata(route, "annotations: {handclasp.rs/backend-tls: none}"))).unwrap();
    let listener = engine.ports()[0].listener_for(Some(&NAME.parse().unwrap())).unwrap();
    assert!(listener.backends()[0].tls().is_none());
}

#[test]
fn in_a_cluster_an_object_means_what_it_says() {
    let world = World::new();
    let load = |tls: &str| {
        let mut manifests = Manifests::new();
        let rest = api("GatewayClass", "any", "controllerName: test/ours")
            + &config_map("a", &world.cas[0])
            + &secret("cert", &world.server);
        manifests.add(gateway(&[https("web", 443, "", "cert")], tls) + &rest, "cluster").unwrap();
        manifests.translate_cluster(&Options::new().controller_name("test/ours")).config.build().unwrap()
    };
    let engine = Engine::new(load(&frontend(&validation(&["a"], ""), &[]))).unwrap();
    engine.try_reload(load("")).unwrap();
    assert!(world.admits(&engine).ends_with("nobody"));
}

#[test]
fn a_hook_follows_its_port_to_a_new_number_or_name_or_else_the_reload_is_refused() {
    let certificate = Ca::new("ca").server(&[NAME]).certificate();
    let at = |number: u16| PortConfig::new(([127, 0, 0, 1], number).into());
    let named = PortConfig::named;
    for (before, after, is_applied) in [
        (vec![at(443)], vec![at(444)], true),
        (vec![at(443), at(80)], vec![at(443).name("door"), at(81).name("other")], true),
        (vec![at(443).name("door")], vec![at(443).name("gate")], true),
        (vec![at(443), at(80)], vec![at(444), at(81)], false),
        (vec![named("door")], vec![named("gate")], false),
    ] {
        let load = |ports: &[PortConfig]| {
            config(ports.iter().map(|port| port.clone().certificate(certificate.clone())))
        };
        let engine = Engine::new(load(&before)).unwrap();
        engine.ports()[0].authorize(|_| false);
        assert_eq!(!engine.reload(load(&after)).has_errors(), is_applied, "{after:?}");
        let admits =
            Vec::from_iter(engine.ports().iter().map(|port| connect(port, &Client::default(), NAME).is_ok()));
        assert_eq!(admits, [false, true][..before.len()], "{after:?}");
    }
}
