//! CRLs from a URL.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use handclasp::Engine;
use handclasp::config::{ClientValidation, Config, PortConfig};
use handclasp::supply::Supplier;
use handclasp_tests::pki::{Ca, Leaf};

use super::*;

#[test]
fn a_client_revoked_at_the_url_is_refused_at_the_next_refresh_and_after_a_restart_in_an_outage() {
    let rig = Rig::new();
    let (alice, bob) = (rig.ca.client("alice"), rig.ca.client("bob"));
    // No copy and no answer: no one gets in, until there is one.
    let (code, said, _) =
        rig.site.write("handclasp.yaml", &rig.config).run(&["check", "--config=handclasp.yaml"]);
    assert!(
        code == 0 && said.contains("until this has been fetched") && rig.web.requests().is_empty(),
        "{said}"
    );
    let server = rig.serve();
    assert!(server.wait_for_log("crl_not_fetched").contains("503") && !admits(&server, &alice));
    // Made when it is asked for, so that it is fresh however late that is. The next is fetched at half its life.
    let ca = rig.ca.clone();
    rig.web.handle(move |_, _, out| {
        let crl = ca.crl_until(&[], SystemTime::now() + Duration::from_secs(20));
        out.write_all(&response("200 OK", "", crl.as_bytes()))
    });
    wait_until("the port opens", || admits(&server, &alice));

    let returning = Client::default().presenting(&alice);
    assert!(inspect(&returning, server.address(), NAME).is_ok());
    under_load(
        || inspect(&Client::default().presenting(&bob), server.address(), NAME).map(drop),
        || {
            rig.web.answer("200 OK", "", rig.ca.crl(&[&alice]));
            wait_until("she is refused, with no signal", || !admits(&server, &alice));
        },
    );
    assert!(inspect(&returning, server.address(), NAME).is_err(), "nor does her ticket help");
    refresh(&server, "crl", "ok");
    drop(server);

    rig.web.answer("500 Internal Server Error", "", "");
    let server = rig.serve();
    assert_eq!([&alice, &bob].map(|client| admits(&server, client)), [false, true]);
    server.await_metric("fetch_failing{kind=\"crl\"}", 1);
    rig.site.write("alice.crt", &alice.chain_pem);
    assert!(
        rig.site
            .run(&["explain", "--config=handclasp.yaml", "--client-cert-file=alice.crt"])
            .1
            .contains("revoked")
    );
}

#[test]
fn a_bad_answer_changes_nothing_but_a_diagnostic_and_a_metric() {
    let (rig, elsewhere) = (Rig::new(), Web::start(None));
    let (alice, bob, other) = (rig.ca.client("alice"), rig.ca.client("bob"), Ca::new("other"));
    rig.site.write("ca.crt", [rig.ca.pem(), other.pem()].concat());
    let (older, good) = (rig.ca.crl(&[]), rig.ca.crl(&[&alice]) + &other.crl(&[]));
    rig.web.answer("200 OK", "", &good);
    let server = rig.serve();
    let copy = files_below(&rig.site.path("handclasp-state"))
        .into_iter()
        .find(|file| file.ends_with("latest.crl"))
        .unwrap();
    let saved = fs::read(&copy).unwrap();

    let ok = |body: &str| response("200 OK", "", body.as_bytes());
    let moved = |to: &str| response("302 Found", &format!("Location: {to}\r\n"), b"");
    for (answer, expected) in [
        (ok(""), "empty"),
        (ok(&older), "replaced by an older one"),
        (ok("<html>Sign in to the network</html>"), "crl"),
        (ok(&Ca::new("clients").crl(&[])), "does not verify"),
        (ok(&other.crl(&[]).repeat(257)), "more than 256 CRLs"),
        (ok(&(good.clone() + &Ca::new("stranger").crl(&[]))), "came over plain HTTP"),
        (ok(&good)[..200].to_vec(), "cannot fetch it"),
        (response("200 OK", "", &vec![0; (64 << 20) + 1]), "more than 67108864 bytes"),
        (response("304 Not Modified", "", b""), "304"),
        (moved("/again"), "more than 3 times"),
        (moved(&format!("http://localhost:{}/", elsewhere.address.port())), "only the configured host"),
    ] {
        rig.web.handle(move |_, _, out| out.write_all(&answer));
        refresh(&server, "crl", "failed");
        wait_until(expected, || server.admin_get("/status").1.contains(expected));
        assert_eq!([&alice, &bob].map(|client| admits(&server, client)), [false, true], "{expected}");
        assert_eq!(
            (fs::read(&copy).unwrap(), server.metric("fetch_failing{kind=\"crl\"}")),
            (saved.clone(), Some(1.0))
        );
    }
    assert!(elsewhere.requests().is_empty());

    let next = rig.ca.crl(&[&alice, &bob]) + &other.crl(&[]);
    rig.web.handle(move |head, _, out| {
        out.write_all(&if head.starts_with("get /new/ca.crl") { ok(&next) } else { moved("new/ca.crl") })
    });
    refresh(&server, "crl", "ok");
    assert!(!admits(&server, &bob));
    server.await_metric("diagnostics{severity=\"error\"}", 0);
}

#[test]
fn a_crl_that_the_url_drops_still_revokes_after_a_restart_and_holds_up_no_other() {
    // Another CA, and another key of the same name.
    for other in [Ca::new("other"), Ca::new("clients")] {
        let rig = Rig::new();
        let clients =
            [rig.ca.client("alice"), rig.ca.client("bob"), other.client("carol"), other.client("dave")];
        let admitted = |server: &Process| clients.each_ref().map(|client| admits(server, client));
        rig.site.write("ca.crt", [rig.ca.pem(), other.pem()].concat());
        let older = rig.ca.crl(&[]);
        rig.web.answer("200 OK", "", rig.ca.crl(&[&clients[0]]));
        let server = rig.serve();
        rig.web.answer("200 OK", "", other.crl(&[&clients[2]]));
        refresh(&server, "crl", "failed");
        server.wait_for_log("is gone");
        assert_eq!(admitted(&server), [false, true, false, true]);
        // A port with a new list of CRLs has no history.
        rig.site.write("more.crl", other.crl(&[&clients[2], &clients[3]]));
        rig.site
            .write("handclasp.yaml", rig.config.replace("  crl_urls", "  crl_files: more.crl\n  crl_urls"));
        wait_until("the new list applies", || !admits(&server, &clients[3]));
        assert_eq!(admitted(&server), [false, true, false, false]);
        drop(server);

        rig.web.answer("200 OK", "", &older);
        let server = rig.serve();
        server.wait_for_log("replaced by an older one");
        assert_eq!(admitted(&server), [false, true, false, true]);
        drop(server);

        rig.site.write("ca.crt", rig.ca.pem());
        let server = rig.serve();
        assert_eq!(admitted(&server), [false, true, false, false], "one CA's going costs the other nothing");
        rig.web.answer("200 OK", "", other.crl(&[]) + &rig.ca.crl(&[&clients[0], &clients[1]]));
        server.signal(Signal::HUP);
        wait_until("the good half of an answer counts", || !admits(&server, &clients[1]));
        refresh(&server, "crl", "failed");
        drop(server);

        rig.site.write("ca.crt", [rig.ca.pem(), other.pem()].concat());
        rig.web.answer("500 Internal Server Error", "", "");
        assert_eq!(admitted(&rig.serve()), [false, false, false, true], "a CA that is back has its CRL back");
    }
}

#[test]
fn a_port_that_knows_the_issuer_judges_for_all() {
    let (ours, theirs, url) = (Ca::new("ours"), Ca::new("theirs"), "https://ca.test/crl");
    let port = |name, ca: &Ca| {
        let port = PortConfig::named(name).certificate(ca.server(&[NAME]).certificate());
        port.client_validation(ClientValidation::require(ca.source()).crl_url(url))
    };
    let with = |port| Config::builder().state_dir("unused").port(port);
    let engine = Engine::new(with(port("a", &theirs)).port(port("b", &ours)).build().unwrap()).unwrap();
    let (supplier, older, newer) =
        (Supplier::new(&engine), ours.crl(&[]), ours.crl(&[&ours.client("alice")]));
    supplier.crl(url, newer.as_bytes()).unwrap();
    let mut saved = supplier.saved_crls(url);
    supplier.crl(url, newer.repeat(3).as_bytes()).unwrap();
    assert_eq!(supplier.crl(url, older.as_bytes()).unwrap_err().code(), "crl_rolled_back");
    supplier.restore_crls(url, older.as_bytes()).unwrap();
    assert_eq!(supplier.saved_crls(url), saved);

    let alone = Engine::new(with(port("b", &ours)).build().unwrap()).unwrap();
    *saved.last_mut().unwrap() ^= 1;
    assert_eq!(Supplier::new(&alone).restore_crls(url, &saved), Ok(false));
    assert!(alone.ports()[0].trust().is_closed());
}

#[test]
fn a_forged_first_answer_does_not_open_the_port() {
    let rig = Rig::new();
    rig.web.answer("200 OK", "", Ca::new("stranger").crl(&[]));
    let server = rig.serve();
    server.wait_for_log("came over plain HTTP");
    assert!(!admits(&server, &rig.ca.client("alice")));
}

#[test]
fn requests_are_conditional_and_a_slow_server_holds_nothing_up() {
    let rig = Rig::new();
    let (crl, alice) = (rig.ca.crl(&[]), rig.ca.client("alice"));
    rig.web.answer("200 OK", "ETag: \"one\"\r\n", &crl);
    let mut server = rig.serve();
    let (earlier, later) = ("Thu, 01 Jan 2026 00:00:00 GMT", "Thu, 01 Jan 2026 00:00:01 GMT");
    for (status, headers, sent) in [
        ("304 Not Modified", String::new(), "if-none-match: \"one\""),
        ("200 OK", format!("Last-Modified: {earlier}\r\nDate: {later}\r\n"), "if-none-match: \"one\""),
        (
            "200 OK",
            format!("Last-Modified: {later}\r\nDate: {later}\r\n"),
            "if-modified-since: thu, 01 jan 2026 00:00:00 gmt",
        ),
        ("200 OK", "ETag: *\r\n".into(), ""),
        ("200 OK", "ETag: \"one\", \"two\"\r\n".into(), ""),
        (
            "200 OK",
            "Last-Modified: Fri, 01 Jan 2100 00:00:00 GMT\r\nDate: Sat, 02 Jan 2100 00:00:00 GMT\r\n".into(),
            "",
        ),
        ("200 OK", String::new(), ""),
    ] {
        rig.web.answer(status, &headers, if status == "200 OK" { &crl } else { "" });
        refresh(&server, "crl", "ok");
        let head = rig.web.requests().pop().unwrap();
        assert_eq!(head.lines().find(|line| line.starts_with("if-")).unwrap_or_default(), sent);
    }

    let (before, (_held, hold)) = (rig.web.requests().len(), std::sync::mpsc::channel::<()>());
    let hold = std::sync::Mutex::new(hold);
    rig.web.handle(move |_, _, out| {
        out.write_all(b"HTTP/1.1 200 OK\r\n\r\n").inspect(|()| while hold.lock().unwrap().recv().is_ok() {})
    });
    server.signal(Signal::HUP);
    wait_until("it asks", || rig.web.requests().len() > before);
    assert!(admits(&server, &alice));
    server.reload();
    assert!(
        server.wait_for_log("it took more than 30 seconds").contains("crl_not_fetched")
            && admits(&server, &alice)
    );
    server.signal(Signal::TERM);
    assert!(server.wait().success());
}

#[test]
fn a_reload_may_add_a_url_and_none_is_taken_from_a_client() {
    let (rig, theirs) = (Rig::new(), Web::start(None));
    let mut params = handclasp_tests::pki::client_params("alice");
    params.crl_distribution_points =
        vec![rcgen::CrlDistributionPoint { uris: vec![format!("http://{}/", theirs.address)] }];
    let alice = rig.ca.issue(params, &rcgen::KeyPair::generate().unwrap());
    rig.web.answer("200 OK", "", rig.ca.crl(&[&alice]));
    let server = rig.site.serve_yaml(&rig.config.replace("crl_urls: [", "crl_urls: [] # "), &ADMIN);
    assert!(admits(&server, &alice));
    rig.site.write("handclasp.yaml", &rig.config);
    server.await_metric("fetches_total{kind=\"crl\",result=\"ok\"}", 1);
    assert!(
        !admits(&server, &alice) && admits(&server, &rig.ca.client("bob")) && theirs.requests().is_empty()
    );

    for url in ["ldap://ca.test/crl", "ca.crl", "http://user:hunter2@ca.test/"] {
        let config = rig.config.replace("crl_urls: [", &format!("crl_urls: ['{url}', "));
        let (code, said, _) = rig.site.write("bad.yaml", config).run(&["check", "--config=bad.yaml"]);
        assert!(
            code == 1 && said.contains("not an http or https URL") && !said.contains("hunter2"),
            "{said}"
        );
    }
}

#[test]
fn a_batching_supplier_puts_all_in_force_in_one_load() {
    let (site, web, cas) = (Site::new(), Web::start(None), many_cas(5));
    let (engine, urls) = engine_with_urls(&site, &cas, |_| &web);
    let (supplier, before) = (Supplier::new(&engine).batching(), engine.generation());
    for (url, ca) in urls.iter().zip(&cas) {
        supplier.crl(url, ca.crl(&[]).as_bytes()).unwrap();
    }
    assert!(engine.ports()[0].trust().is_closed());
    assert_eq!([supplier.publish(), supplier.publish()], [true, false]);
    assert_eq!((engine.generation() - before, engine.ports()[0].trust().crls().len()), (1, 5));
}

#[test]
fn many_urls_share_their_loads_and_a_stalled_server_holds_up_only_its_own() {
    let (site, stalled, quick, cas) = (Site::new(), Web::start(None), Web::start(None), many_cas(130));
    let crls = Vec::from_iter(cas.iter().map(|ca| ca.crl(&[])));
    let answer = move |head: &str, _: &[u8], out: &mut dyn std::io::Write| {
        let number: usize = head.split(['/', ' ']).nth(2).unwrap().parse().unwrap();
        out.write_all(&response("200 OK", "", crls[number].as_bytes()))
    };
    quick.handle(answer.clone());
    let release = Arc::new(std::sync::OnceLock::new());
    let released = release.clone();
    stalled.handle(move |head, body, out| {
        released.wait();
        answer(head, body, out)
    });
    let start = || engine_with_urls(&site, &cas, |number| if number < 70 { &stalled } else { &quick }).0;
    let engine = start();
    let in_force = || engine.ports()[0].trust().crls().len();
    std::thread::scope(|scope| {
        let fetcher = scope.spawn(|| handclasp_acme::Fetcher::builder(&engine).start().unwrap());
        wait_until("the quick ones are in", || in_force() == 60 && stalled.requests().len() >= 8);
        assert_eq!(stalled.requests().len(), 8);
        release.set(()).unwrap();
        let fetcher = fetcher.join().unwrap();
        wait_until("all are saved", || fetcher.stats().counts()[1].succeeded == 130);
    });
    assert!(in_force() == 130 && engine.generation() < 65, "{} loads", engine.generation());

    let restarted = start();
    let before = restarted.generation();
    assert!(handclasp_acme::restore(&restarted).is_empty());
    assert_eq!((restarted.generation() - before, restarted.ports()[0].trust().crls().len()), (1, 130));
}

#[test]
fn a_callback_that_panics_stops_no_later_fetch() {
    let (site, web, cas) = (Site::new(), Web::start(None), many_cas(1));
    web.answer("200 OK", "", cas[0].crl(&[]));
    let (engine, _) = engine_with_urls(&site, &cas, |_| &web);
    let builder = handclasp_acme::Fetcher::builder(&engine).on_update(|| panic!("the embedder's"));
    let fetcher = builder.start().unwrap();
    wait_until("the first is in", || fetcher.stats().counts()[1].succeeded == 1);
    web.answer("200 OK", "", cas[0].crl(&[&cas[0].client("alice")]));
    wait_until("the next is in force", || {
        fetcher.refresh();
        engine.ports()[0].trust().crls().iter().any(|crl| crl.entry_count() == 1)
    });
}

fn many_cas(count: usize) -> Vec<Ca> {
    (0..count).map(|number| Ca::new(&format!("ca {number}"))).collect()
}

/// One port, with a URL for each CA that ends in its number.
fn engine_with_urls<'a>(site: &Site, cas: &[Ca], web: impl Fn(usize) -> &'a Web) -> (Engine, Vec<String>) {
    let urls =
        Vec::from_iter((0..cas.len()).map(|number| format!("http://{}/{number}", web(number).address)));
    let validation = ClientValidation::new(handclasp::config::ClientMode::Require);
    let validation =
        cas.iter().zip(&urls).fold(validation, |own, (ca, url)| own.ca(ca.source()).crl_url(url));
    let port = PortConfig::named("api").certificate(cas[0].server(&[NAME]).certificate());
    let config = Config::builder().state_dir(site.path("state")).port(port.client_validation(validation));
    (Engine::new(config.build().unwrap()).unwrap(), urls)
}

#[test]
fn a_url_as_a_windows_ca_writes_it_is_fetched() {
    let mut rig = Rig::new();
    rig.config = rig.config.replace("/ca.crl", "/CertEnroll/Société Issuing CA(1)%2B.crl ");
    rig.web.answer("200 OK", "", rig.ca.crl(&[]));
    let server = rig.serve();
    wait_until("the port opens", || admits(&server, &rig.ca.client("alice")));
    assert_eq!(
        rig.web.requests()[0].split(' ').nth(1),
        Some("/certenroll/soci%c3%a9t%c3%a9%20issuing%20ca(1)%2b.crl")
    );
}

struct Rig {
    site: Site,
    ca: Arc<Ca>,
    web: Web,
    config: String,
}

impl Rig {
    fn new() -> Self {
        let (site, ca, web) = (Site::new(), Ca::new("clients"), Web::start(None));
        site.write("ca.crt", ca.pem()).write_leaf("server.pem", &ca.server(&[NAME]));
        let config = format!(
            "client_validation:\n  ca_files: ca.crt\n  crl_urls: ['http://{}/ca.crl']\n\
             ports: [{{listen: '127.0.0.1:0', listeners: [{{certificates: [{{cert_file: server.pem}}]}}]}}]",
            web.address
        );
        Self { site, ca: ca.into(), web, config }
    }

    fn serve(&self) -> Process {
        self.site.serve_yaml(&self.config, &ADMIN)
    }
}

fn admits(server: &Process, client: &Leaf) -> bool {
    inspect(&Client::default().presenting(client), server.address(), NAME).is_ok()
}
