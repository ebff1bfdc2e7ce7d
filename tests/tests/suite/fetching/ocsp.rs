//! Staples from `openssl ocsp`. Its own server cannot be held to loopback, so ours passes it each request.

use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use handclasp::config::{Config, PortConfig};
use handclasp::supply::Supplier;
use handclasp::{Engine, Moment, Step};
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::{Ca, DAY, Leaf, client_params, server_params};
use handclasp_tests::tools::program;
use rcgen::{CustomExtension, ExtendedKeyUsagePurpose};

use super::*;

#[test]
fn a_staple_is_verified_before_use_and_withdrawn_with_its_certificate() {
    let Some(rig) = Rig::new() else { return };
    let responder = |name: &str, issuer: &Ca, purpose, life: Duration| {
        let mut params = client_params(name);
        (params.extended_key_usages, params.not_after) = (vec![purpose], params.not_before + life);
        rig.site.write_leaf(name, &issuer.issue(params, &rcgen::KeyPair::generate().unwrap()));
    };
    responder("delegate", &rig.ca, ExtendedKeyUsagePurpose::OcspSigning, 2 * DAY);
    responder("expired", &rig.ca, ExtendedKeyUsagePurpose::OcspSigning, DAY / 2);
    responder("client", &rig.ca, ExtendedKeyUsagePurpose::ClientAuth, 2 * DAY);
    responder("namesake", &Ca::new("issuer"), ExtendedKeyUsagePurpose::OcspSigning, 2 * DAY);
    let server = rig.site.serve_yaml(CONFIG, &ADMIN);
    let status = || {
        let address = server.address().to_string();
        let shown = Command::new(&rig.openssl)
            .args(["s_client", "-status", "-connect", &address])
            .stdin(std::process::Stdio::null())
            .output()
            .unwrap();
        String::from_utf8_lossy(&shown.stdout)
            .lines()
            .find_map(|line| Some(line.trim().strip_prefix("Cert Status: ")?.to_owned()))
    };
    server.wait_for_log("ocsp_not_fetched");
    for signer in ["expired", "client", "namesake"] {
        rig.respond(signer, GOOD);
        refresh(&server, "ocsp", "failed");
        assert_eq!(status(), None, "{signer}");
    }
    server.wait_for_log("by the issuer or by its responder");
    rig.respond("delegate", GOOD);
    refresh(&server, "ocsp", "ok");
    assert_eq!(status().as_deref(), Some("good"));

    let stays = || {
        refresh(&server, "ocsp", "failed");
        assert_eq!(
            (status().as_deref(), server.metric("fetch_failing{kind=\"ocsp\"}")),
            (Some("good"), Some(1.0))
        );
    };
    // The second says `tryLater`.
    for body in [&b""[..], &[0x30, 3, 0x0a, 1, 3], b"<html>", &[0; 40_000]] {
        rig.web.answer("200 OK", "", body);
        stays();
    }
    for (signer, entry) in [("issuer", ""), ("namesake", REVOKED)] {
        rig.respond(signer, entry);
        stays();
    }
    rig.respond("issuer", REVOKED);
    server.signal(Signal::HUP);
    server.wait_for_log("is revoked");
    assert_eq!(status(), None);
}

#[test]
fn it_is_asked_for_again_at_half_its_life_and_dropped_at_its_end() {
    let Some(rig) = Rig::new() else { return };
    let port = PortConfig::named("p").certificate(rig.leaf.certificate().ocsp_fetch(true));
    let engine = Engine::new(Config::builder().port(port).build().unwrap()).unwrap();
    let (supplier, pair) = (Supplier::new(&engine), rig.leaf.key_pair());
    let request = supplier.ocsp_request(&pair).unwrap().1;
    let answer = |life| rig.openssl_answer("issuer", GOOD, life, &request);
    let older = answer("-nmin 1");
    let (made, end) = supplier.staple(&pair, &older).unwrap();
    assert_eq!(end.duration_since(made).unwrap(), Duration::from_secs(60));
    // The first flight of TLS 1.2 is in the clear.
    let is_stapled = |after: u64, response: &[u8]| {
        let client = handclasp_tests::mtls::client(handclasp::Version::Tls12, None);
        let (now, mut out) = (Moment::now() + Duration::from_secs(after), Vec::new());
        let step = engine.ports()[0].handshake(None, now).receive(
            &mut take_output(&mut client.start(NAME)),
            now,
            &mut out,
        );
        let Ok(Step::Hello(hello)) = step else { panic!("{step:?}") };
        drop(hello.accept(now, &mut out).unwrap());
        out.windows(response.len()).any(|part| part == response)
    };
    assert_eq!([0, 61].map(|after| is_stapled(after, &older)), [true, false]);
    // No signature covers the outside, so anyone on the way can add to it.
    let length = u16::from_be_bytes([older[2], older[3]]) + 2;
    let padded = [&older[..2], &length.to_be_bytes(), &older[4..], &[5, 0]].concat();
    assert_eq!(supplier.staple(&pair, &padded).unwrap_err().code(), "bad_ocsp");
    let issuer = rig.leaf.key_pair().chain()[1].to_vec();
    let (at, mut garbled) =
        (older.windows(issuer.len()).position(|part| part == issuer).unwrap(), older.clone());
    garbled[at + 4] = 0x31;
    assert_eq!(supplier.staple(&pair, &garbled).unwrap_err().code(), "bad_ocsp");
    let mut altered = older.clone();
    *altered.last_mut().unwrap() ^= 1;
    supplier.staple(&pair, &altered).unwrap();
    assert!(is_stapled(0, &older));

    // OpenSSL dates it by `time()`, which on Linux is up to a timer tick behind our clock.
    let mut undated = Vec::new();
    wait_until("an answer is dated later", || {
        undated = answer("");
        supplier.staple(&pair, &undated).unwrap().0 > made
    });
    assert!(supplier.staple(&pair, &older).unwrap_err().message().contains("older than the last"));
    assert_eq!([3500, 3700].map(|after| is_stapled(after, &undated)), [true, false]);

    rig.respond("issuer", GOOD);
    let (started, _fetcher) = (SystemTime::now(), handclasp_acme::Fetcher::builder(&engine).start().unwrap());
    wait_until("it asks again", || rig.web.requests().len() == 2);
    assert!(started.elapsed().unwrap() > Duration::from_secs(20), "its life is a minute");

    let alone = Leaf { chain_pem: rig.leaf.chain_pem.replace(rig.ca.pem(), ""), ..rig.leaf.clone() };
    for (leaf, expected) in
        [(alone, "its issuer is not in the chain"), (rig.ca.server(&[NAME]), "names no OCSP responder")]
    {
        assert!(supplier.ocsp_request(&leaf.key_pair()).unwrap_err().message().contains(expected));
    }
}

#[test]
fn it_asks_by_get_and_posts_only_if_that_is_not_understood() {
    for (path, understood, expected) in [
        ("/", true, &["get /me"][..]),
        ("/my ca", true, &["get /my%20ca/me"]),
        ("/?ca=1", true, &["post /?ca=1 "]),
        ("/", false, &["get /me", "post / "]),
    ] {
        let Some(rig) = Rig::at(path) else { return };
        let responder = Mutex::new(rig.clone());
        rig.web.handle(move |head, body, out| {
            let answer =
                responder.lock().unwrap().openssl_answer("issuer", GOOD, "-ndays 1", &request_in(head, body));
            let status = if understood || !body.is_empty() { "200 OK" } else { "405 Method Not Allowed" };
            out.write_all(&response(status, "", &answer))
        });
        let server = rig.site.serve_yaml(CONFIG, &ADMIN);
        wait_until("it has a staple", || fetches(&server, "ocsp", "ok") == 1.0);
        let asked = rig.web.requests();
        let is_expected = asked.iter().zip(expected).all(|(head, start)| head.starts_with(start));
        assert!(is_expected && asked.len() == expected.len(), "{asked:?}");
    }
}

#[test]
fn a_responder_that_is_busy_is_named_and_waited_for() {
    for (status, body, says) in
        [("503 Service Unavailable", &[][..], "503"), ("200 OK", &[0x30, 3, 0x0a, 1, 3], "`tryLater`")]
    {
        let Some(rig) = Rig::new() else { return };
        rig.web.answer(status, "Retry-After: 3\r\n", body);
        let (started, server) = (std::time::Instant::now(), rig.site.serve_yaml(CONFIG, &ADMIN));
        let logged = server.wait_for_log("ocsp_not_fetched");
        assert!(logged.contains(says) && !logged.contains("openssl ocsp"), "{logged}");
        wait_until("it asks again", || rig.web.requests().len() >= 2);
        assert!(started.elapsed() >= Duration::from_secs(3), "{:?}", rig.web.requests());
    }
}

#[test]
fn a_certificate_with_no_responder_is_a_warning_and_no_failing_fetch() {
    let site = Site::new();
    site.write_leaf("server.pem", &Ca::new("root").intermediate("issuer").server(&[NAME]));
    let (code, said, _) = site.write("handclasp.yaml", CONFIG).run(&["check", "--config=handclasp.yaml"]);
    assert!(code == 0 && said.contains("names no OCSP responder"), "{said}");
    let server = site.serve_yaml(CONFIG, &ADMIN);
    server.reload();
    server.await_metric("diagnostics{severity=\"warning\"}", 1);
    assert_eq!(server.metric("diagnostics{severity=\"error\"}"), Some(0.0));
    assert_eq!(server.admin_get("/status").1.parse::<serde_json::Value>().unwrap()["ok"], true);
}

/// The request in the body, or else at the end of the URL.
fn request_in(head: &str, body: &[u8]) -> Vec<u8> {
    let last = head.split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
    match body {
        [] => {
            BASE64_STANDARD.decode(last.replace("%2B", "+").replace("%2F", "/").replace("%3D", "=")).unwrap()
        }
        _ => body.into(),
    }
}

#[derive(Clone)]
struct Rig {
    site: Site,
    ca: std::sync::Arc<Ca>,
    leaf: Leaf,
    web: Web,
    openssl: PathBuf,
}

impl Rig {
    fn new() -> Option<Self> {
        Self::at("/")
    }

    fn at(path: &str) -> Option<Self> {
        let (site, ca, web) = (Site::new(), Ca::new("root").intermediate("issuer"), Web::start(None));
        let (url, mut params) = (format!("http://{}{path}", web.address), server_params(&[NAME]));
        let length = url.len() as u8;
        let access = [
            &[0x30, length + 14, 0x30, length + 12, 6, 8, 0x2b, 6, 1, 5, 5, 7, 0x30, 1, 0x86, length],
            url.as_bytes(),
        ]
        .concat();
        params.custom_extensions =
            vec![CustomExtension::from_oid_content(&[1, 3, 6, 1, 5, 5, 7, 1, 1], access)];
        params.serial_number = Some(0xf00d.into());
        let leaf = ca.issue(params, &rcgen::KeyPair::generate().unwrap());
        site.write_leaf("server.pem", &leaf).write_leaf("issuer", &ca.own);
        Some(Self { site, ca: ca.into(), leaf, web, openssl: program("openssl")? })
    }

    fn respond(&self, signer: &'static str, entry: &'static str) {
        let rig = Mutex::new(self.clone());
        self.web.handle(move |head, body, out| {
            let request = &request_in(head, body);
            out.write_all(&response(
                "200 OK",
                "",
                &rig.lock().unwrap().openssl_answer(signer, entry, "-nmin 1", request),
            ))
        });
    }

    fn openssl_answer(&self, signer: &str, entry: &str, life: &str, request: &[u8]) -> Vec<u8> {
        let scratch = Site::new();
        scratch.write("index", entry).write("request", request);
        let mut command = Command::new(&self.openssl);
        command
            .current_dir(scratch.path(""))
            .args("ocsp -index index -reqin request -respout answer".split(' '));
        command
            .args(life.split_whitespace())
            .arg("-CA")
            .arg(self.site.path("issuer"))
            .arg("-rsigner")
            .arg(self.site.path(signer));
        let output = command.output().unwrap();
        fs::read(scratch.path("answer")).unwrap_or_else(|_| panic!("{output:?}"))
    }
}

const CONFIG: &str = "ports: [{listen: '127.0.0.1:0', listeners: [{certificates: [{cert_file: server.pem, ocsp_fetch: true}]}]}]";
const GOOD: &str = "V\t491231235959Z\t\tF00D\tunknown\t/CN=server\n";
const REVOKED: &str = "R\t491231235959Z\t260101000000Z\tF00D\tunknown\t/CN=server\n";
