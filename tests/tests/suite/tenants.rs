//! Many tenants on one listener: certificates that change while they are served, and names that have none.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use handclasp::config::{CertificateConfig, ClientValidation, ListenerConfig, PortConfig, Source};
use handclasp::{CertificateSet, Diagnostic, Engine, FailureKind, HostCheck, Moment, Port, Version};
use handclasp_tests::client::Client;
use handclasp_tests::mtls::{client, crl, outcome};
use handclasp_tests::pair::{Meeting, connect};
use handclasp_tests::pki::{Ca, Leaf, ca_params};
use handclasp_tests::{config, port};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

#[test]
fn a_set_serves_what_a_port_built_afresh_from_its_content_would() {
    let ca = Ca::new("ca");
    let names =
        [&["a.x.test"][..], &["a.x.test"], &["*.x.test"], &["a.x.test", "b.x.test"], &["y.test", "*.x.test"]];
    let leaves = names.map(|names| ca.server(names).key_pair());
    let batches =
        prop::collection::vec(prop::collection::vec((0..4u8, prop::option::of(0..5usize)), 1..4), 1..6);
    let settings =
        Config { cases: 30, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(settings).run(&batches, |batches| {
        let (set, mut model) = (CertificateSet::new(), BTreeMap::new());
        let live = serving(&set);
        for batch in batches {
            set.apply(batch.iter().map(|(key, leaf)| (key.to_string(), leaf.map(|at| leaves[at].clone()))))
                .unwrap();
            model.extend(batch);
            let (fresh, content) = (CertificateSet::new(), Vec::from_iter(model.values().flatten()));
            content
                .iter()
                .enumerate()
                .rev()
                .for_each(|(key, at)| fresh.insert(key.to_string(), leaves[**at].clone()).unwrap());
            prop_assert_eq!(set.len(), content.len());
            for name in ["a.x.test", "b.x.test", "c.x.test", "y.test"] {
                let fits = |own: &&str| *own == name || own.starts_with('*') && name.ends_with(".x.test");
                let got = served(&live, name);
                prop_assert_eq!(got.is_some(), content.iter().any(|at| names[**at].iter().any(fits)));
                prop_assert_eq!(got, served(&serving(&fresh), name));
            }
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_pair_that_takes_another_s_name_is_reported_and_a_limited_one_takes_none() {
    let (ca, set) = (Ca::new("ca"), CertificateSet::new());
    let (own, greedy) =
        (ca.server(&["*.saas.test"]).key_pair(), ca.server(&["z.test", "a.saas.test"]).key_pair());
    let twin = ca.server_with(&["*.saas.test"], &rcgen::PKCS_ED25519).key_pair();
    set.apply([("z", Some(greedy.clone())), ("a", Some(own.clone()))]).unwrap();
    let engine =
        Engine::new(config([PortConfig::named("p").certificate(CertificateConfig::set(&set))])).unwrap();
    let found = set.clashes().to_string();
    assert!(found.contains("`z` names a.saas.test") && found.contains("that for `a`"), "{found}");
    assert_eq!(engine.diagnostics(), set.clashes());

    set.insert("z", greedy.limited_to(&["z.test".parse().unwrap()])).unwrap();
    let gets =
        |name| connect(&engine.ports()[0], &Client::default(), name).unwrap().session().server_certificate();
    assert_eq!([gets("a.saas.test"), gets("z.test")], [Some(own.fingerprint()), Some(greedy.fingerprint())]);
    set.insert("a, Ed25519", twin).unwrap();
    assert!(set.clashes().is_empty());

    let names = |owned: &str| {
        Vec::from_iter(own.limited_to(&[owned.parse().unwrap()]).hostnames().iter().map(ToString::to_string))
    };
    assert_eq!([names("a.saas.test"), names("*.test")], [["a.saas.test"], ["*.saas.test"]]);
    assert_eq!(
        set.insert("y", own.limited_to(&["y.test".parse().unwrap()])).unwrap_err().code(),
        "no_hostname"
    );
}

#[test]
fn no_handshake_sees_half_a_batch() {
    let (set, pair, done) =
        (CertificateSet::new(), Ca::new("ca").server(&["a.test"]).key_pair(), AtomicBool::new(false));
    set.insert("even", pair.clone()).unwrap();
    let port = serving(&set);
    let refused = thread::scope(|scope| {
        scope.spawn(|| {
            for (old, new) in
                [("even", "odd"), ("odd", "even")].into_iter().cycle().take_while(|_| !done.load(SeqCst))
            {
                set.apply([(old, None), (new, Some(pair.clone()))]).unwrap();
            }
        });
        let refused = (0..100).filter(|_| served(&port, "a.test").is_none()).count();
        done.store(true, SeqCst);
        refused
    });
    assert_eq!(refused, 0);
}

#[test]
fn a_pair_with_no_name_says_so_and_fails_alone_in_a_batch() {
    let (ca, set) = (Ca::new("ca"), CertificateSet::new());
    let [a, b, c] = ["a.test", "b.test", "c.test"].map(|name| ca.server(&[name]).key_pair());
    let (nameless, foreign) = (ca.client("no host").key_pair(), c.limited_to(&["d.test".parse().unwrap()]));
    let codes = |found: handclasp::Diagnostics| Vec::from_iter(found.iter().map(|each| each.code()));
    assert_eq!([codes(nameless.diagnostics()), codes(c.diagnostics())], [vec!["no_hostname"], vec![]]);

    set.apply([("a", Some(a)), ("b", Some(b))]).unwrap();
    let faults =
        set.apply([("a", None), ("b", Some(nameless)), ("c", Some(c)), ("d", Some(foreign))]).unwrap_err();
    let messages = Vec::from_iter(faults.iter().map(|fault| fault.message()));
    assert_eq!(messages[0], "the certificate for `b` is not served: `CN=no host` names no host");
    assert!(
        messages.len() == 2 && messages[1].contains("`d`") && messages[1].contains("limited to"),
        "{faults}"
    );
    let port = serving(&set);
    let is_served = ["a.test", "b.test", "c.test", "d.test"].map(|name| served(&port, name).is_some());
    assert_eq!((is_served, set.len()), ([false, true, true, false], 2));
}

#[test]
fn try_reload_changes_nothing_on_an_error_and_reload_gives_no_other_tenant_s_certificate() {
    let ca = Ca::new("ca");
    let [a, new_a, b] = ["a.test", "a.test", "b.test"].map(|name| ca.server(&[name]));
    let with = |a: &Leaf, b| config([strict([a.certificate(), b])]);
    let bad =
        || CertificateConfig::pair(Source::bytes("b", &*b.chain_pem), Source::bytes("b.key", &*a.key_pem));
    let engine = Engine::new(with(&a, b.certificate())).unwrap();
    let now_served = || ["a.test", "b.test"].map(|name| served(&engine.ports()[0], name));

    let found = engine.try_reload(with(&new_a, bad())).unwrap_err();
    assert!(found.iter().any(|fault| fault.code() == "key_mismatch"), "{found}");
    assert_eq!((now_served(), engine.diagnostics().has_errors()), ([der(&a), der(&b)], false));
    engine.try_reload(with(&new_a, b.certificate())).unwrap();
    assert_eq!(now_served(), [der(&new_a), der(&b)]);
    assert!(engine.reload(with(&a, bad())).has_errors());
    assert_eq!(now_served(), [der(&a), None]);
}

#[test]
fn under_strict_sni_a_removed_tenant_s_client_does_not_resume() {
    let ca = Ca::new("ca");
    for &version in Version::ALL {
        let (set, client) = (CertificateSet::new(), client(version, None));
        set.insert("b", ca.server(&["b.test"]).key_pair()).unwrap();
        let port = port(strict([ca.server(&["a.test"]).certificate(), CertificateConfig::set(&set)]));
        let resumed = [(); 2].map(|()| connect(&port, &client, "b.test").unwrap().session().resumed());
        assert_eq!(resumed, [false, true]);
        assert!(set.remove("b").is_some());
        assert_eq!(connect(&port, &client, "b.test").unwrap_err().failure.kind(), FailureKind::UnknownName);
    }
}

#[test]
fn under_strict_sni_another_tenant_s_host_is_misdirected() {
    let ca = Ca::new("ca");
    let port = port(strict([
        ca.server(&["a.test", "*.a.test"]).certificate(),
        ca.server(&["b.test"]).certificate(),
    ]));
    let client = Client::default();
    for resumed in [false, true] {
        let session = connect(&port, &client, "a.test").unwrap().session().clone();
        let checks = ["A.test:443", "www.a.test", "b.test"].map(|host| session.check_host(host));
        assert_eq!(
            (session.resumed(), checks),
            (resumed, [HostCheck::Serve, HostCheck::Serve, HostCheck::Misdirected])
        );
    }
}

#[test]
fn under_strict_sni_a_name_in_the_certificate_counts_only_if_it_is_served_for_it() {
    let leaf = Ca::new("ca").server(&["a.test", "b.test", "192.0.2.7"]);
    let narrowed = port(strict([leaf.certificate().hostnames(["a.test".parse().unwrap()])]));
    let pair = connect(&narrowed, &Client::default(), "a.test").unwrap();
    assert_eq!(pair.session().check_host("b.test"), HostCheck::Misdirected);

    let meeting =
        Meeting::new(&port(strict([leaf.certificate()])), &Client::default(), "192.0.2.7", Moment::now());
    let pair =
        meeting.greet(|hello| hello.set_local_address([192, 0, 2, 7].into())).unwrap().finish().unwrap();
    let checks = ["192.0.2.7:443", "192.0.2.8"].map(|host| pair.session().check_host(host));
    assert_eq!(checks, [HostCheck::Serve, HostCheck::Misdirected]);
}

#[test]
fn a_listener_that_goes_during_a_handshake_admits_no_one() {
    let certificate = Ca::new("ca").server(&["a.test"]).certificate();
    let with = |listener: ListenerConfig| {
        config([PortConfig::named("p").listener(listener.certificate(certificate.clone()))])
    };
    let engine = Engine::new(with(ListenerConfig::new().hostname("a.test".parse().unwrap()))).unwrap();
    let meeting =
        Meeting::new(&engine.ports()[0], &Client::default(), "a.test", Moment::now()).greet(|_| {}).unwrap();
    assert!(!engine.reload(with(ListenerConfig::new())).has_errors());
    assert_eq!(meeting.finish().unwrap_err().failure.kind(), FailureKind::PolicyChanged);
}

#[test]
fn a_client_that_is_revoked_while_a_hook_blocks_is_refused() {
    let ca = Ca::new("ca");
    let (deck, validation) = (ca.client("deck"), ClientValidation::require(ca.source()));
    let base = strict([ca.server(&["a.test"]).certificate()]);
    let engine = Engine::new(config([base.clone().client_validation(validation.clone())])).unwrap();
    let (port, revoking) =
        (engine.ports().remove(0), base.client_validation(validation.crl(crl(&ca, &[&deck]))));
    port.authorize(move |_| !engine.reload(config([revoking.clone()])).has_errors());
    assert_eq!(outcome(&connect(&port, &client(Version::Tls13, &deck), "a.test")), "refused revoked");
}

#[test]
fn a_port_that_comes_back_has_its_hooks() {
    let certificate = Ca::new("ca").server(&["a.test"]).certificate();
    let named = |name| config([PortConfig::named(name).certificate(certificate.clone())]);
    let engine = Engine::new(named("old")).unwrap();
    engine.ports()[0].authorize(|_| false);
    assert!(!engine.reload(config([])).has_errors());
    assert!(!engine.reload(named("old")).has_errors());
    assert_eq!((codes(&engine), served(&engine.ports()[0], "a.test")), (vec![], None));
}

#[test]
fn with_no_sni_the_local_address_chooses() {
    let ca = Ca::new("ca");
    let [named, numbered] = ["a.test", "192.0.2.7"].map(|name| ca.server(&[name]));
    let port =
        port(PortConfig::named("p").certificate(named.certificate()).certificate(numbered.certificate()));
    for (local, expected) in
        [("192.0.2.7", &numbered), ("::ffff:192.0.2.7", &numbered), ("192.0.2.8", &named)]
    {
        let meeting = Meeting::new(&port, &Client::default(), "192.0.2.7", Moment::now());
        let pair = meeting.greet(|hello| hello.set_local_address(local.parse().unwrap())).unwrap().finish();
        assert_eq!(*pair.unwrap().served(), expected.chain[0], "{local}");
    }
}

#[cfg(unix)]
#[test]
fn certbot_s_live_folder_is_served() {
    let (root, leaf) = (tempfile::tempdir().unwrap(), Ca::new("ca").intermediate("r1").server(&["a.test"]));
    let [live, archive] = ["live/a.test", "archive/a.test"].map(|path| root.path().join(path));
    [&live, &archive].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    for (name, content) in
        [("fullchain", &leaf.chain_pem), ("privkey", &leaf.key_pem), ("cert", &leaf.chain_pem)]
    {
        fs::write(archive.join(format!("{name}1.pem")), content).unwrap();
        std::os::unix::fs::symlink(
            format!("../../archive/a.test/{name}1.pem"),
            live.join(format!("{name}.pem")),
        )
        .unwrap();
    }
    ["README", "../README"].into_iter().for_each(|name| fs::write(live.join(name), "Keys.").unwrap());
    let engine =
        Engine::new(config([strict([CertificateConfig::folder(root.path().join("live"))])])).unwrap();
    assert_eq!((served(&engine.ports()[0], "a.test"), codes(&engine)), (der(&leaf), vec![]));
}

#[test]
fn an_intermediate_s_dates_count_but_a_spare_cross_certificate_s_do_not() {
    let (root, day, now) = (Ca::new("root"), Duration::from_secs(86_400), SystemTime::now());
    let until = |name, end: SystemTime, parent| {
        let mut params = ca_params(name);
        (params.not_before, params.not_after) = ((now - 900 * day).into(), end.into());
        Ca::make(params, Some(parent))
    };
    let load = |first: &Leaf| {
        let sound = root.server(&["a.test"]);
        let engine = Engine::new(config([strict([first.certificate(), sound.certificate()])])).unwrap();
        (
            served(&engine.ports()[0], "a.test") == der(first),
            codes(&engine),
            first.key_pair().valid_until() < now + 3 * day,
        )
    };
    assert_eq!(
        load(&until("old", now - day, &root).server(&["a.test"])),
        (false, vec!["certificate_expired"], true)
    );
    assert_eq!(
        load(&until("soon", now + 2 * day, &root).server(&["a.test"])),
        (true, vec!["certificate_expiring"], true)
    );
    let crossed = until("new root", now - day, &root);
    assert_eq!(load(&crossed.intermediate("issuing").server(&["a.test"])), (true, vec![], false));
}

fn strict(certificates: impl IntoIterator<Item = CertificateConfig>) -> PortConfig {
    let listener =
        certificates.into_iter().fold(ListenerConfig::new().strict_sni(true), ListenerConfig::certificate);
    PortConfig::named("p").listener(listener)
}

fn serving(set: &CertificateSet) -> Port {
    port(PortConfig::named("p").certificate(CertificateConfig::set(set)))
}

fn served(port: &Port, name: &str) -> Option<Vec<u8>> {
    connect(port, &Client::default(), name).ok().map(|pair| pair.served().to_vec())
}

fn der(leaf: &Leaf) -> Option<Vec<u8>> {
    Some(leaf.chain[0].to_vec())
}

fn codes(engine: &Engine) -> Vec<&'static str> {
    engine.diagnostics().iter().map(Diagnostic::code).collect()
}
