//! Trust that is withdrawn goes, whatever else is broken or changing.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use handclasp::config::{Allow, ClientMode, ClientValidation, CrlPolicy};
use handclasp::gateway::{Manifests, Options};
use handclasp::watch::{Reload, Watcher};
use handclasp::{Engine, Version};
use handclasp_tests::client::Client;
use handclasp_tests::manifest::*;
use handclasp_tests::mtls::{Gate, NAME, client};
use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::serve::{Process, Signal, Site, inspect, wait_until};
use handclasp_tests::x509::{Draft, bundle};

#[test]
fn a_manifest_that_never_rests_holds_up_no_other() {
    let cluster = Cluster::new();
    while_changing(
        |count| _ = cluster.site.write("m/busy.yaml", service(&format!("s{count}"))),
        || {
            wait_until("it is seen", || cluster.waiting() == ["busy.yaml"]);
            cluster.site.write("m/cas.yaml", config_map("kept", &cluster.kept));
            wait_until("the CA has gone", || cluster.admits() == [true, false]);
        },
    );
    wait_until("it has come to rest", || cluster.waiting().is_empty());
}

#[test]
fn nor_does_one_that_was_already_changing_or_broken_when_watching_began() {
    let site = Site::new();
    while_changing(
        |count| _ = site.write("m/busy.yaml", service(&format!("s{count}"))),
        || {
            let cluster = Cluster::at(site.clone(), || _ = site.write("m/broken.yaml", "{"));
            site.write("m/cas.yaml", config_map("kept", &cluster.kept));
            wait_until("the CA has gone", || cluster.admits() == [true, false]);
        },
    );
}

#[test]
fn a_folder_that_has_gone_is_not_taken_for_an_empty_one() {
    let cluster = Cluster::new();
    fs::rename(cluster.site.path("m"), cluster.site.path("moved")).unwrap();
    wait_until("it is seen", || cluster.waiting().contains(&"m".into()));
    assert_eq!((cluster.admits(), cluster.engine.generation()), ([true, true], 2));
}

#[test]
fn a_broken_manifest_holds_up_no_other() {
    let second_gateway = api("Gateway", "other", "listeners: []");
    // In the second, the error names no file. In the third it names one that has not changed.
    for (name, broken) in [
        ("edge.yaml", "{".into()),
        ("new.yaml", second_gateway),
        ("a.yaml", secret("cert", &Ca::new("x").server(&[NAME]))),
    ] {
        let cluster = Cluster::new();
        cluster.site.write(&format!("m/{name}"), broken);
        wait_until("it is seen", || cluster.waiting() == [name]);
        assert_eq!(cluster.admits(), [true, true]);
        cluster.site.write("m/cas.yaml", config_map("kept", &cluster.kept));
        wait_until("the CA has gone", || cluster.admits() == [true, false]);
        fs::remove_file(cluster.site.path("m/cert.yaml")).unwrap();
        wait_until("the Secret has gone", || {
            let served = cluster.engine.ports()[0].certificates();
            served.iter().flat_map(|each| each.key_pairs()).all(|pair| pair.chain() != cluster.server.chain)
        });
    }
}

#[test]
fn a_signal_loads_no_file_that_is_still_being_written_nor_one_that_has_lost_its_validation() {
    let (site, ca) = (Site::new(), Ca::new("clients"));
    let half = "ports: [{name: door, listen: '127.0.0.1:0', listeners: [{certificates: [{cert_file: s.pem}], backend: 'builtin:inspect'}]}]\n";
    let rest = "client_validation: {ca_files: [ca.crt]}\n";
    site.write_leaf("s.pem", &ca.server(&[NAME]))
        .write("ca.crt", ca.pem())
        .write("c.yaml", format!("{half}{rest}"));
    let server = site.serve(&["--config=c.yaml", "--no-watch", "--admin=127.0.0.1:0"]);
    let admits_strangers = || inspect(&Client::default(), server.address(), NAME).is_ok();
    server.reload();

    let mut file = fs::File::create(site.path("c.yaml")).unwrap();
    file.write_all(half.as_bytes()).unwrap();
    while_changing(
        |_| (&file).write_all(b"# more to come\n").unwrap(),
        || {
            server.signal(Signal::HUP);
            server.wait_for_log("still changing");
            wait_until("the metric rises", || waiting_seconds(&server) > 0);
            assert!(!admits_strangers());
            (&file).write_all(rest.as_bytes()).unwrap();
        },
    );
    wait_until("it lands with no second signal", || waiting_seconds(&server) == 0);
    assert!(!admits_strangers() && !server.stderr().contains("would be lost"));

    site.write("c.yaml", half);
    server.signal(Signal::HUP);
    let line = server.wait_for_log("client_validation: {mode: none}");
    assert!(line.contains(" error ") && line.contains("door") && !admits_strangers(), "{line}");
    site.write("c.yaml", format!("{half}client_validation: {{mode: none}}\n"));
    server.signal(Signal::HUP);
    wait_until("the words count", admits_strangers);
}

#[test]
fn the_word_none_withdraws_the_last_pin_or_ca_and_an_empty_file_says_so() {
    let (site, own) = (Site::new(), Draft::leaf("CN=laptop").self_signed());
    let ca = Draft::ca("CN=ca").self_signed();
    type Add = fn(ClientValidation, std::path::PathBuf) -> ClientValidation;
    let issued = Draft::leaf("CN=deck").by(&ca);
    for (add, listed, leaf) in
        [(ClientValidation::pinned as Add, &own, &own), (ClientValidation::ca, &ca, &issued)]
    {
        site.write("trusted", bundle(&[listed]));
        let gate = Gate::new(add(ClientValidation::new(ClientMode::Require), site.path("trusted")));
        let after = |content: &str| {
            site.write("trusted", content);
            (gate.engine.reload_files().to_string(), gate.says(&client(Version::Tls13, &leaf.sent_with(&[]))))
        };
        for emptied in ["", "# no one\n", "none of these\n"] {
            let (found, verdict) = after(emptied);
            assert!(
                found.contains("write the word `none`") && verdict == "refused unknown_issuer",
                "{found}"
            );
        }
        for none in ["none", "\u{feff}# left in May\r\n\r\n None \r\n"] {
            assert_eq!(after(none), (String::new(), "refused unknown_issuer".into()));
        }
    }
}

#[test]
fn a_bad_crl_holds_up_no_other_in_its_file_and_is_reported_as_waiting() {
    let (site, ca, other) = (Site::new(), Ca::new("ca"), Ca::new("other"));
    let leaf = ca.client("deck");
    site.write("crls", ca.crl(&[]) + &other.crl(&[]));
    let gate = Gate::new(ClientValidation::require(ca.source()).ca(other.source()).crl(site.path("crls")));
    let (sender, reloads) = mpsc::channel();
    let watcher = Watcher::builder(&gate.engine).on_reload(move |reload| drop(sender.send(reload.clone())));
    let _watcher = watcher.start().unwrap();
    site.write("crls", ca.crl(&[&leaf]) + &Ca::new("other").crl(&[]));
    wait_until("the reload", || {
        reloads.try_recv().is_ok_and(|reload| reload.waiting() == [site.path("crls")])
    });
    assert_eq!(gate.says(&client(Version::Tls13, &leaf)), "refused revoked");
}

#[test]
fn close_untrusted_lapses_exactly_those_whom_a_change_shuts_out() {
    let (ca, other) = (Ca::new("ca"), Ca::new("other"));
    let trusting = |ca: &Ca| ClientValidation::require(ca.source()).close_untrusted(true);
    let gate = Gate::new(trusting(&ca));
    let pair =
        gate.meet(&client(Version::Tls13, &ca.intermediate("middle").client("deck"))).finish().unwrap();
    for (validation, expected) in [
        (trusting(&ca).ca(other.source()), None),
        (trusting(&other), Some("unknown_issuer")),
        (trusting(&other).close_untrusted(false).close_lapsed(true), None),
        (trusting(&ca).allow(Allow::new().subject("CN=deck")), None),
        (trusting(&ca).allow(Allow::new().subject("CN=hook")), Some("not_allowed")),
        (trusting(&ca).max_lifetime(Duration::from_secs(1)), Some("lifetime_too_long")),
        (trusting(&ca).missing_crl(CrlPolicy::Refuse), None),
    ] {
        gate.set(validation);
        for _ in 0..2 {
            assert_eq!(pair.session().lapsed(SystemTime::now()).map(|why| why.reason().name()), expected);
        }
    }
}

/// A Gateway with two client CAs, followed as an embedder would.
struct Cluster {
    site: Site,
    engine: Engine,
    server: Leaf,
    kept: Ca,
    clients: [Leaf; 2],
    last: Arc<Mutex<Option<Reload>>>,
    _watcher: Watcher,
}

impl Cluster {
    fn new() -> Self {
        let cluster = Self::at(Site::new(), || {});
        wait_until("the first look", || cluster.engine.generation() > 1);
        cluster
    }

    fn at(site: Site, before_watching: impl FnOnce()) -> Self {
        let (kept, dropped) = (Ca::new("kept"), Ca::new("dropped"));
        let (server, validating) =
            (kept.server(&[NAME]), frontend(&validation(&["kept", "dropped"], ""), &[]));
        site.write("m/edge.yaml", gateway(&[https("web", 443, "", "cert")], &validating))
            .write("m/cert.yaml", secret("cert", &server))
            .write("m/cas.yaml", config_map("kept", &kept) + &config_map("dropped", &dropped));
        let folder = site.path("m");
        let load = move || {
            let mut manifests = Manifests::new();
            manifests.add_path(&folder)?;
            manifests.translate(&Options::new())?.config.build()
        };
        let (engine, last) = (Engine::new(load().unwrap()).unwrap(), Arc::<Mutex<_>>::default());
        before_watching();
        let (builder, shared) = (Watcher::builder(&engine).config([site.path("m")], load), last.clone());
        let _watcher =
            builder.on_reload(move |reload| *shared.lock().unwrap() = Some(reload.clone())).start().unwrap();
        Self {
            clients: [&kept, &dropped].map(|ca| ca.client("deck")),
            site,
            engine,
            server,
            kept,
            last,
            _watcher,
        }
    }

    fn admits(&self) -> [bool; 2] {
        let port = self.engine.ports().remove(0);
        self.clients.each_ref().map(|leaf| port.explain_client(&leaf.chain, SystemTime::now()).is_ok())
    }

    fn waiting(&self) -> Vec<String> {
        let last = self.last.lock().unwrap();
        last.iter()
            .flat_map(Reload::waiting)
            .map(|path| path.file_name().unwrap().display().to_string())
            .collect()
    }
}

/// Runs `test` while another thread keeps calling `change`.
fn while_changing(change: impl Fn(u32) + Sync, test: impl FnOnce()) {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for count in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
                change(count);
                thread::sleep(Duration::from_millis(2));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(test));
        done.store(true, Ordering::Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
}

fn waiting_seconds(server: &Process) -> u64 {
    let metrics = server.admin_get("/metrics").1;
    let line = metrics.lines().find(|line| line.starts_with("handclasp_reload_waiting_seconds")).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}
