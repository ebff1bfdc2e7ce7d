//! What cannot be checked is refused, with every setting at its default.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use handclasp::config::{Config, PortConfig, Tickets};
use handclasp::files::TicketKeyFile;
use handclasp::watch::Watcher;
use handclasp::{Port, Version};
use handclasp_tests::mtls::{Gate, client};
use handclasp_tests::pki::{DAY, Leaf};
use handclasp_tests::serve::{Site, wait_until};

use super::*;

#[test]
fn once_a_crl_is_listed_every_issuer_needs_one() {
    let (root, other) = (root(), Draft::ca("CN=offline").self_signed());
    let (middle, only_one) = (Draft::ca("CN=middle").by(&root), crls(&[root.crl(&[])]));
    let both = require(&[&root, &other]).crl(only_one.clone());
    let error = start(both.clone()).unwrap();
    assert!(
        error.message().contains("`CN=offline`")
            && error.remedy().contains("`missing_crl: admit` on this port, or `crl_files: []`"),
        "{error}"
    );
    let says = |validation| {
        let trust = Trust::new(validation);
        [&[&deck().by(&root)][..], &[&deck().by(&other)], &[&deck().by(&middle), &middle]]
            .map(|chain| trust.says(chain))
    };
    assert_eq!(says(both.clone()), ["verified", "revocation_unknown", "revocation_unknown"]);
    for validation in [lenient(both), require(&[&root, &other])] {
        assert_eq!((start(validation.clone()), says(validation)), (None, ["verified"; 3]));
    }
    let expired = Draft { years: [2020, 2021], ..Draft::ca("CN=retired") }.self_signed();
    assert_eq!(start(require(&[&root, &expired]).crl(only_one)), None);
}

#[test]
fn a_stale_crl_refuses_those_that_it_does_not_list() {
    let root = root();
    let validation = require(&[&root]).crl(crls(&[Crl { until: 2022, ..root.crl(&[]) }]));
    let trust = Trust::new(validation.clone());
    assert_eq!((trust.says(&[&deck().by(&root)]), trust.codes()), ("stale_crl", vec!["stale_crl"]));
    assert_eq!(Trust::new(lenient(validation)).says(&[&deck().by(&root)]), "verified");
}

#[test]
fn an_expiring_or_stale_crl_is_read_again_with_no_watcher_and_no_engine_in_hand() {
    let (site, ca, hour) = (Site::new(), Ca::new("ca"), DAY / 24);
    let (good, bad) = (ca.client("good"), ca.client("bad"));
    let held =
        [("stale", SystemTime::now() - hour), ("expiring", SystemTime::now() + hour)].map(|(name, until)| {
            site.write(name, ca.crl_until(&[], until));
            let (gate, witness) =
                (Gate::new(ClientValidation::require(ca.source()).crl(site.path(name))), Arc::new(()));
            assert!(gate.engine.diagnostics().iter().any(|found| found.code().contains(name)));
            let kept = witness.clone();
            gate.engine.set_observer(move |_| drop(kept.clone()));
            site.write(name, ca.crl(&[&bad]));
            (gate.port(), witness)
        });
    for (port, witness) in held {
        wait_until("the new CRL is in force", || admits(&port, &good) && !admits(&port, &bad));
        drop(port);
        wait_until("the engine is freed", || Arc::strong_count(&witness) == 1);
    }
}

#[test]
fn the_warning_follows_the_clock_with_no_reload() {
    let ca = Ca::new("ca");
    let crl = Source::bytes("crl", ca.crl_until(&[], SystemTime::now() + Duration::from_secs(1)));
    let gate = Gate::new(ClientValidation::require(ca.source()).crl(crl));
    wait_until("it is stale", || gate.engine.diagnostics().iter().any(|found| found.code() == "stale_crl"));
}

#[test]
fn a_ca_whose_file_is_deleted_emptied_or_commented_out_admits_no_new_client() {
    let (site, kept, dropped) = (Site::new(), Ca::new("kept"), Ca::new("dropped"));
    site.write("a.crt", kept.pem()).write("b.crt", dropped.pem());
    let gate = Gate::new(ClientValidation::require(site.path("a.crt")).ca(site.path("b.crt")));
    let _watcher = Watcher::builder(&gate.engine).start().unwrap();
    let clients = [&kept, &dropped].map(|ca| ca.client("deck"));
    let open = gate.meet(&client(Version::Tls13, &clients[1])).finish().unwrap();
    let admitted = || clients.each_ref().map(|leaf| admits(&gate.port(), leaf));
    let commented = String::from_iter(dropped.pem().lines().map(|line| format!("#{line}\n")));
    for content in [None, Some(""), Some(&*commented)] {
        match content {
            Some(text) => drop(site.write("b.crt", text)),
            None => fs::remove_file(site.path("b.crt")).unwrap(),
        }
        wait_until("it is refused", || admitted() == [true, false]);
        assert_eq!(open.session().lapsed(SystemTime::now()), None);
        site.write("b.crt", dropped.pem());
        wait_until("it is back", || admitted() == [true, true]);
    }
}

#[test]
fn bytes_are_guarded_by_port_and_label_as_files_are_by_path() {
    let ca = Ca::new("ca");
    let (good, bad, server) = (ca.client("good"), ca.client("bad"), ca.server(&[NAME]));
    let (older, newer) = (ca.crl(&[]), ca.crl(&[&bad]));
    let with = |crl: &str| ClientValidation::require(ca.source()).crl(Source::bytes("crl", crl));
    let ports = |first, crl| {
        config([port_config(first, &server, with(crl)), port_config("other", &server, with(&older))])
    };
    let engine = Engine::new(ports("gate", &newer)).unwrap();
    assert!(
        engine
            .try_reload(ports("gate", &older))
            .unwrap_err()
            .to_string()
            .contains("replaced by an older one")
    );
    for (name, crl) in [("gate", &*older), ("gate", ""), ("renamed", &*older)] {
        assert!(engine.reload(ports(name, crl)).has_errors());
        let [own, other] = &engine.ports()[..] else { panic!() };
        assert_eq!([admits(own, &good), admits(own, &bad), admits(other, &bad)], [true, false, true]);
    }
}

#[cfg(unix)]
#[test]
fn ticket_keys_that_others_can_get_at_or_that_are_old_are_named() {
    let (site, server) = (Site::new(), Ca::new("ca").server(&[NAME]));
    let load = |mode, days: i32| {
        let mut text = Vec::new();
        let (now, apart) = (SystemTime::now(), DAY * days.unsigned_abs());
        TicketKeyFile::generate(if days < 0 { now + apart } else { now - apart })
            .write_to(&mut text)
            .unwrap();
        let path = site.write("ticket.keys", text).path("ticket.keys");
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
        let port = PortConfig::named("gate").certificate(server.certificate());
        let engine =
            Engine::new(Config::builder().tickets(Tickets::new().keys(&path)).port(port).build().unwrap());
        let (starts, found) =
            (engine.is_ok(), engine.map_or_else(|found| found, |engine| engine.diagnostics()));
        assert!(found.iter().all(|each| each.origin().file() == Some(&*path)), "{found}");
        // `ticket-keys create` overwrites nothing.
        assert!(
            found
                .iter()
                .all(|each| !each.remedy().contains("create") || each.remedy().starts_with("remove it"))
        );
        (starts, Vec::from_iter(found.iter().map(Diagnostic::code)))
    };
    assert_eq!([load(0o600, 0), load(0o440, 62)], [(true, vec![]), (true, vec![])]);
    assert_eq!(load(0o644, 0), (true, vec!["ticket_keys_exposed"]));
    assert_eq!(load(0o666, 0), (false, vec!["ticket_keys_exposed"]));
    assert_eq!(load(0o600, 3 * 365), (true, vec!["ticket_keys_old"]));
    assert_eq!(load(0o600, -20), (true, vec!["ticket_keys_old"]));
}

fn admits(port: &Port, leaf: &Leaf) -> bool {
    port.explain_client(&leaf.chain, SystemTime::now()).is_ok()
}
