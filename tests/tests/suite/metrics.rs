//! What the library counts for an embedder, and what `handclasp-prometheus` makes of it.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use handclasp::config::{CertificateConfig, ClientValidation, Config, ConfigBuilder, PortConfig};
use handclasp::testing::Pki;
use handclasp::tokio::TlsAcceptor;
use handclasp::watch::{Detection, Watcher};
use handclasp::{Diagnostic, Engine, RejectionReason};
use handclasp_prometheus::Metrics;
use handclasp_tests::client::Client;
use handclasp_tests::config;
use handclasp_tests::serve::Site;
use handclasp_tests::wire::{PATIENCE, dial, echo_server, loopback, ping};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

fn open_port(pki: &Pki, name: &str) -> PortConfig {
    PortConfig::named(name).certificate(pki.issue("a", &["a.test"]).certificate())
}

fn port(pki: &Pki, name: &str) -> PortConfig {
    open_port(pki, name).client_validation(ClientValidation::require(pki.ca()).crl(pki.crl()))
}

/// Clean, faulty and rejected reloads, and whether the newest configuration is rejected.
fn counts(engine: &Engine) -> ([u64; 3], bool) {
    let loads = engine.loads();
    ([loads.clean, loads.faulty, loads.rejected], loads.config_rejected)
}

fn codes(engine: &Engine) -> Vec<&'static str> {
    engine.loads().diagnostics.iter().map(Diagnostic::code).collect()
}

#[test]
fn each_way_of_reloading_is_counted_once_by_its_result() {
    let (pki, site) = (Pki::new(), Site::new());
    let good = || config([port(&pki, "p")]);
    let absent = CertificateConfig::pair(site.path("absent.crt"), site.path("absent.key"));
    let faulty = || config([port(&pki, "p"), PortConfig::named("q").certificate(absent.clone())]);
    let engine = Engine::new(good()).unwrap();
    assert_eq!((counts(&engine), engine.loads().last_duration), (([0, 0, 0], false), None));

    let _ = (engine.reload(good()), engine.try_reload(good()), engine.reload_files());
    assert_eq!(counts(&engine), ([3, 0, 0], false));
    let found = engine.try_reload(faulty()).unwrap_err();
    assert_eq!((counts(&engine), engine.loads().diagnostics), (([3, 0, 1], true), found));
    let _ = (engine.reload(faulty()), engine.reload_files());
    assert_eq!(counts(&engine), ([3, 2, 1], false));

    let _ = engine.reload(good());
    let _ = engine.reload(config([open_port(&pki, "p")]));
    assert_eq!((counts(&engine), codes(&engine)), (([4, 2, 2], true), vec!["weakened_by_omission"]));
    let _ = engine.reload_files();
    assert_eq!((counts(&engine), codes(&engine)), (([4, 2, 3], true), vec!["weakened_by_omission"]));

    let unreachable = Diagnostic::error("no_database", "it is down", "start it");
    engine.reload_from(Err(unreachable.into()), Instant::now() - Duration::from_secs(1)).unwrap_err();
    assert_eq!((counts(&engine), codes(&engine)), (([4, 2, 4], true), vec!["no_database"]));
    assert!(engine.loads().last_duration >= Some(Duration::from_secs(1)));
    engine.reload_from(Ok(good()), Instant::now()).unwrap();
    assert_eq!((counts(&engine), codes(&engine)), (([5, 2, 4], false), vec![]));
}

#[test]
fn a_watchers_reloads_are_counted_and_a_broken_file_waits() {
    let (site, issued) = (Site::new(), Pki::new().issue("a", &["a.test"]));
    let yaml = "ports: [{listen: '127.0.0.1:0', listeners: [{certificates: [{cert_file: a.pem}]}]}]\n";
    let path =
        site.write("a.pem", issued.cert_pem() + &issued.key_pem()).write("c.yaml", yaml).path("c.yaml");
    let load = move || -> Result<Config, _> { ConfigBuilder::from_yaml_file(&path)?.build() };
    let (engine, (report, reports)) = (Engine::new(load().unwrap()).unwrap(), mpsc::channel());
    let watcher = Watcher::builder(&engine).config([site.path("c.yaml")], load).detection(Detection::Manual);
    let watched = engine.clone();
    let watcher = watcher
        .on_reload(move |reload| drop(report.send((reload.clone(), watched.loads()))))
        .start()
        .unwrap();
    let mut reported = 0;
    for (text, is_broken) in [(yaml, false), ("ports: [", true), (yaml, false)] {
        site.write("c.yaml", text);
        watcher.reload();
        // A file that has only just been written is reported once before it has come to rest.
        let mut next =
            std::iter::repeat_with(|| reports.recv_timeout(PATIENCE).unwrap()).inspect(|_| reported += 1);
        let (reload, loads) = next
            .find(|(reload, _)| {
                reload.config_rejected() == is_broken && reload.waiting().is_empty() != is_broken
            })
            .unwrap();
        assert_eq!((loads.config_rejected, loads.waiting_since.is_some()), (is_broken, is_broken));
        assert_eq!((&loads.diagnostics, loads.diagnostics.has_errors()), (reload.diagnostics(), is_broken));
        assert_eq!(loads.clean + loads.faulty + loads.rejected, reported);
    }
}

#[test]
fn refusals_are_counted_by_reason_and_the_counts_of_ports_add_up() {
    let pki = Pki::new();
    let (friend, leaver) = (pki.issue("friend", &[]), pki.issue("leaver", &[]));
    pki.revoke(&leaver);
    let ports = Engine::new(config([port(&pki, "p"), port(&pki, "q")])).unwrap().ports();
    for (port, client) in
        [(0, None), (0, Some(&friend)), (0, Some(&leaver)), (1, Some(&leaver)), (1, Some(&friend))]
    {
        let _ = pki.connect(&ports[port], "a.test", client);
    }
    let mut sum = ports[0].stats();
    sum += &ports[1].stats();
    let rejected = RejectionReason::ALL.iter().map(|reason| (reason.name(), sum.rejected(*reason)));
    assert_eq!(
        Vec::from_iter(rejected.filter(|(_, count)| *count > 0)),
        [("no_certificate", 1), ("revoked", 2)]
    );
    assert_eq!([sum.established().next().unwrap().count, sum.latency().last().unwrap().count], [2, 2]);
}

fn assert_has(page: &str, lines: &[&str]) {
    let missing = lines.iter().filter(|line| !page.contains(&format!("\nhandclasp_{line}\n")));
    assert_eq!(Vec::from_iter(missing), [&""; 0], "{page}");
}

#[test]
fn one_call_gives_what_the_alerts_and_the_dashboard_ask_of_an_engine() {
    let pki = Pki::new();
    let engine = Engine::new(config([port(&pki, "p")])).unwrap();
    for client in [None, Some(&pki.issue("friend", &[]))] {
        let _ = pki.connect(&engine.ports()[0], "a.test", client);
    }
    let _ = engine.reload(config([open_port(&pki, "p")]));
    let page = Metrics::new(&engine).text();
    assert_has(
        &page,
        &[
            r#"client_rejections_total{port="p",reason="no_certificate"} 1"#,
            r#"handshake_duration_seconds_bucket{port="p",le="+Inf"} 1"#,
            r#"reloads_total{result="rejected"} 1"#,
            r#"diagnostics{severity="error"} 1"#,
            "config_rejected 1",
        ],
    );

    let names = |text: &str| {
        let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        BTreeSet::from_iter(words.filter_map(|word| word.strip_prefix("handclasp_")).map(str::to_owned))
    };
    let asked = names(concat!(
        include_str!("../../../deploy/prometheus/alerts.yaml"),
        include_str!("../../../deploy/grafana/dashboard.json")
    ));
    let served = names(&Vec::from_iter(page.lines().filter(|line| !line.starts_with('#'))).join("\n"));
    let of_others =
        ["access_log_lines_lost_total", "fetch_failing", "kubernetes_connected", "log_lines_skipped_total"];
    assert_eq!(
        Vec::from_iter(asked.difference(&served).filter(|name| !name.starts_with("backend_"))),
        of_others
    );
}

#[test]
fn they_join_a_registry_and_follow_the_engine() {
    let pki = Pki::new();
    let (engine, mut registry) = (Engine::new(config([open_port(&pki, "p")])).unwrap(), Registry::default());
    registry.register("requests", "The program's own", Counter::<u64>::default());
    Metrics::new(&engine).register(&mut registry);
    engine.try_reload(config([open_port(&pki, "p"), open_port(&pki, "later")])).unwrap();
    let mut page = String::new();
    prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
    assert_has(&page, &[r#"reloads_total{result="ok"} 1"#, r#"tls_connections{port="later"} 0"#]);
    assert!(page.contains("\nrequests_total 0\n"), "{page}");
}

#[tokio::test(start_paused = true)]
async fn the_connections_of_all_drivers_add_up_even_once_a_driver_has_gone() {
    let engine = Engine::new(config([open_port(&Pki::new(), "p").listen(loopback())])).unwrap();
    let (server, address) = echo_server(&engine, 1);
    let mut client = dial(address, &Client::default(), "a.test");
    ping(&mut client).unwrap();
    let counted = |lines: &[&str]| assert_has(&Metrics::new(&engine).text(), lines);
    counted(&["connections 1", r#"connections_accepted_total{worker="0"} 1"#]);
    drop(server);
    for _ in 0..20 {
        let (near, _silent) = tokio::io::duplex(64);
        TlsAcceptor::new(&engine, "p").unwrap().accept(near, None).await.unwrap_err();
    }
    for _ in 0..2 {
        let accepted = r#"connections_accepted_total{worker="0"} 21"#;
        counted(&["connections 0", accepted, r#"connections_cut_total{reason="shutdown"} 1"#]);
    }
}
