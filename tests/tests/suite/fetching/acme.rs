//! Ordering, renewing and keeping certificates.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use handclasp_tests::client::Offer;
use handclasp_tests::pki::{Ca, DAY};
use handclasp_tests::tools::program;
use serde_json::json;

use super::*;

#[test]
fn the_readmes_lines_get_a_certificate_that_curl_verifies_and_a_restart_orders_nothing() {
    let (Some(mut pebble), Some(curl)) = (Pebble::start(&json!({})), program("curl")) else { return };
    let shown =
        include_str!("../../../../README.md").split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(shown.lines().count() <= 10 && shown.contains("acme:"), "{shown}");
    let config = shown
        .replace(
            "https://acme-v02.api.letsencrypt.org/directory",
            &format!("{}\n  ca_file: test-ca.crt", pebble.directory_url()),
        )
        .replace("0.0.0.0:443", &pebble.validated().to_string())
        .replace("127.0.0.1:8080", "builtin:ok");
    let (site, address) = (pebble.site.clone(), pebble.validated());
    let (code, said, _) = site.write("handclasp.yaml", &config).run(&["check", "--config=handclasp.yaml"]);
    assert!(
        code == 0 && said.contains("no certificate has been issued") && !site.path("state").exists(),
        "{said}"
    );

    let server = site.serve_yaml(&config, &ADMIN);
    let first = await_certificate(&pebble, NAME, None);
    let mut command = Command::new(curl);
    command.args(["--silent", "--show-error", "--noproxy", "*", "--cacert"]).arg(site.path("root.crt"));
    let output = command
        .args(["--connect-to", &format!("::{address}"), &format!("https://{NAME}/")])
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), "ok", "{output:?}");
    server.await_metric("diagnostics{severity=\"warning\"}", 0);
    for file in files_below(&site.path("state")) {
        let modes = Vec::from_iter(
            file.ancestors().take_while(|each| each.starts_with(site.path("state"))).map(mode),
        );
        assert!(modes[0] == 0o600 && modes[1..].iter().all(|mode| *mode == 0o700), "{file:?}: {modes:?}");
    }

    drop(server);
    let server = site.serve_yaml(&config, &ADMIN);
    assert_eq!(served(&pebble, NAME), Some(first.clone()), "from its first connection");
    assert!(!site.run(&["check", "--config=handclasp.yaml"]).1.contains("warning:"));

    // While a new name cannot be had, the old one is still served.
    assert_eq!(pebble.counts(), (1, 1));
    pebble.stop();
    site.write("handclasp.yaml", config.replace(&format!("[{NAME}"), &format!("[{NAME}, shop.example.org")));
    assert!(server.wait_for_log("acme_failed").contains("the last certificate is still served"));
    assert_eq!(
        (server.metric("fetch_failing{kind=\"acme\"}"), served(&pebble, NAME)),
        (Some(1.0), Some(first.clone()))
    );
    // This CA has never heard of the account.
    pebble.restart();
    server.signal(Signal::HUP);
    await_certificate(&pebble, "shop.example.org", Some(&first));
    server.await_metric("fetch_failing{kind=\"acme\"}", 0);
    server.await_metric("diagnostics{severity=\"error\"}", 0);
}

#[test]
fn it_renews_under_load_on_a_port_that_requires_client_certificates() {
    let Some(pebble) = Pebble::start(&json!({"certificateValidityPeriod": 15})) else { return };
    let clients = Ca::new("clients");
    pebble.site.write("clients.crt", clients.pem());
    let server =
        pebble.site.serve_yaml(&config(&pebble, "", "client_validation: {ca_files: clients.crt}"), &ADMIN);
    let (first, member) = (await_certificate(&pebble, NAME, None), clients.client("member"));
    under_load(
        || inspect(&Client::default().presenting(&member), pebble.validated(), NAME).map(drop),
        || {
            let second = await_certificate(&pebble, NAME, Some(&first));
            await_certificate(&pebble, NAME, Some(&second));
        },
    );
    assert!(inspect(&Client::default(), pebble.validated(), NAME).is_err());
    assert!(server.metric("handshakes_total{port=\"p\",result=\"acme_challenge\"}") >= Some(3.0));
    assert_eq!(fetches(&server, "acme", "failed"), 0.0, "{}", server.stderr());
}

#[test]
fn a_kill_at_any_point_loses_no_account_and_no_key() {
    let Some(pebble) = Pebble::start(&bound_accounts()) else { return };
    let config = config(&pebble, ", eab_key_id: ours, eab_key_file: eab.key", "");
    pebble.site.write("eab.key", format!("\u{feff}\r\n{MAC_KEY}=\r\n"));
    let has = |name: &str| files_below(&pebble.site.path("state")).iter().any(|file| file.ends_with(name));
    let points: [&dyn Fn() -> bool; 4] = [
        &|| has("account.json"),
        &|| pebble.counts().1 > 0,
        &|| has("order.json") || has("certificate.pem"),
        &|| pebble.counts().0 > 0,
    ];
    for reached in points {
        let _server = pebble.site.serve_yaml(&config, &ADMIN);
        wait_until("the next point is reached", reached);
    }
    let _server = pebble.site.serve_yaml(&config, &ADMIN);
    await_certificate(&pebble, NAME, None);
    assert_eq!(pebble.counts(), (1, 1));
}

#[test]
fn processes_that_share_the_folder_order_once() {
    let Some(pebble) = Pebble::start(&json!({})) else { return };
    // Held as by a third process, so that both want the name at once.
    let seed = pebble.site.serve_yaml(&config(&pebble, "", ""), &ADMIN);
    await_certificate(&pebble, NAME, None);
    drop(seed);
    let stored = files_below(&pebble.site.path("state"))
        .into_iter()
        .find(|file| file.ends_with("certificate.pem"))
        .unwrap();
    let (pem, lock) = (fs::read(&stored).unwrap(), fs::File::open(stored.with_file_name("lock")).unwrap());
    fs::write(&stored, "damaged").unwrap();
    lock.lock().unwrap();
    let elsewhere = config(&pebble, "", "").replace(&pebble.validated().to_string(), "127.0.0.1:0");
    let servers = [(); 2].map(|()| pebble.site.serve_yaml(&elsewhere, &ADMIN));
    servers.iter().for_each(|server| drop(server.wait_for_log("certificate.pem")));
    fs::write(&stored, pem).unwrap();
    drop(lock);
    for server in &servers {
        wait_until("it serves what the other stored", || {
            connect(&Client::default(), server.address(), NAME).is_ok()
        });
    }
    assert_eq!(pebble.counts(), (1, 1));
}

#[test]
fn a_refusal_names_its_cause_and_remedy() {
    let Some(pebble) = Pebble::start(&bound_accounts()) else { return };
    pebble
        .site
        .write("eab.key", MAC_KEY)
        .write("wrong.key", MAC_KEY.replace('z', "y"))
        .write("later/handclasp-state-version", "handclasp-state v2\n");
    let bound = |file| config(&pebble, &format!(", eab_key_id: ours, eab_key_file: {file}"), "");
    for (config, expected) in [
        (config(&pebble, "", ""), "set `eab_key_id` and `eab_key_file`"),
        (bound("wrong.key"), "external account binding"),
        (bound("absent.key"), "absent.key"),
        (bound("eab.key").replace("ca_file: test-ca.crt, ", ""), "check `directory`, `ca_file`"),
        (bound("eab.key").replace("state_dir: state", "state_dir: later"), "the folder is left alone"),
        (
            bound("eab.key").replace(&pebble.validated().to_string(), "127.0.0.1:0"),
            "reaches this server on port 443",
        ),
    ] {
        let server = pebble.site.serve_yaml(&config, &ADMIN);
        server.await_metric("fetch_failing{kind=\"acme\"}", 1);
        wait_until(expected, || server.stderr().to_lowercase().contains(&expected.to_lowercase()));
    }
    assert_eq!((pebble.counts().0, files_below(&pebble.site.path("later")).len()), (0, 1));

    for (from, to, expected) in [
        ("accept_terms: true, ", "", "terms of service"),
        (NAME, "'*.example.org'", "write `challenge: dns-01`"),
        (NAME, "192.0.2.1", "IP address"),
        ("https://", "http://", "not an https URL"),
        ("\nacme:", "\nx-acme:", "no CA is named"),
        ("[{acme", "[{cert_file: a.pem, acme", "has no files"),
        ("[{acme", &format!("[{{acme: [{NAME}, b.test]}}, {{acme"), "kept under its first name"),
    ] {
        let (code, said, _) = pebble
            .site
            .write("bad.yaml", config(&pebble, "", "").replace(from, to))
            .run(&["check", "--config=bad.yaml"]);
        assert!(code == 1 && said.contains(expected), "{to}: {said}");
    }
}

/// Pebble offers no renewal information and no rate limit, so a directory of ours adds them.
#[test]
fn it_renews_when_the_ca_says_and_waits_as_long_as_the_ca_asks() {
    let Some(pebble) = Pebble::start(&json!({})) else { return };
    let front = Web::start(Some(&pebble.ca.server(&["127.0.0.1"])));
    let offer = |is_limited: bool, start: SystemTime| {
        let mut directory = pebble.directory();
        directory["renewalInfo"] = format!("https://{}/advice", front.address).into();
        if is_limited {
            directory["newOrder"] = format!("https://{}/order", front.address).into();
        }
        let [start, end] =
            [start, start + DAY].map(|time| humantime::format_rfc3339_seconds(time).to_string());
        front.handle(move |head, _, out| {
            out.write_all(&match head.split(' ').nth(1).unwrap() {
                "/dir" => response("200 OK", "", directory.to_string().as_bytes()),
                "/order" => response(
                    "429 Too Many Requests",
                    "Retry-After: 12\r\n",
                    br#"{"type": "urn:ietf:params:acme:error:rateLimited"}"#,
                ),
                _ => response(
                    "200 OK",
                    "Retry-After: 18446744073709551615\r\n",
                    json!({"suggestedWindow": {"start": start, "end": end}}).to_string().as_bytes(),
                ),
            })
        });
    };
    let asked = |path: &str| front.requests().iter().filter(|head| head.contains(path)).count();
    let config =
        config(&pebble, "", "").replace(&pebble.directory_url(), &format!("https://{}/dir", front.address));
    offer(false, SystemTime::now() + DAY);
    let server = pebble.site.serve_yaml(&config, &ADMIN);
    let first = await_certificate(&pebble, NAME, None);
    wait_until("it asks when to renew", || asked("/advice/") == 1);
    drop(server);

    // It has five years left, but the window has passed, as when a CA is about to revoke.
    offer(true, SystemTime::now() - 2 * DAY);
    let started = Instant::now();
    let server = pebble.site.serve_yaml(&config, &ADMIN);
    server.wait_for_log("it is ordered again when the CA allows");
    offer(false, SystemTime::now() - 2 * DAY);
    server.signal(Signal::HUP);
    await_certificate(&pebble, NAME, Some(&first));
    assert!(started.elapsed() >= Duration::from_secs(12));
    wait_until("it asks about the new one", || asked("/advice/") == 3);
    server.reload();
    assert_eq!(
        (asked("/order"), pebble.counts().0),
        (1, 2),
        "a window that has always passed is no reason to order in a loop"
    );
}

#[test]
fn a_stored_certificate_for_other_names_does_not_displace_a_good_one() {
    let Some(pebble) = Pebble::start(&json!({})) else { return };
    let server = pebble.site.serve_yaml(&config(&pebble, "", ""), &ADMIN);
    let first = await_certificate(&pebble, NAME, None);
    let stored =
        files_below(&pebble.site.path("state")).into_iter().find(|file| file.ends_with("certificate.pem"));
    pebble.site.write_leaf("other.pem", &Ca::new("ca").server(&["other.example.org"]));
    fs::rename(pebble.site.path("other.pem"), stored.unwrap()).unwrap();
    (0..3).for_each(|_| server.reload());
    assert_eq!((served(&pebble, NAME), pebble.counts()), (Some(first), (1, 1)));
}

#[test]
fn a_post_quantum_port_is_validated_by_a_ca_that_is_not_and_still_refuses_such_clients() {
    let Some(pebble) = Pebble::start(&json!({})) else { return };
    let _server = pebble.site.serve_yaml(&config(&pebble, "", "tls: {profile: post-quantum}"), &ADMIN);
    await_certificate(&pebble, NAME, None);
    let classical = Offer { groups: vec![handclasp::Group::X25519], ..Offer::default() }.client();
    assert!(connect(&classical, pebble.validated(), NAME).is_err());
}

fn bound_accounts() -> serde_json::Value {
    json!({"externalAccountBindingRequired": true, "externalAccountMACKeys": {"ours": MAC_KEY}})
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

/// Made up, for a CA that lives as long as one test.
const MAC_KEY: &str = "zzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzz-_zw";
