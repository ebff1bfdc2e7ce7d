//! `check`, `explain` and `ticket-keys`, and replicas that share ticket keys, through the real binary.

use std::fs;

use handclasp::Version;
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::{Site, connect, inspect};
use serde_json::{Value, json};

#[test]
fn a_key_given_as_an_argument_is_never_printed() {
    let (site, key) = (Site::new(), Ca::new("ca").client("deck").key_pem);
    for command in [&["check", "--key-file"][..], &["ticket-keys", "rotate", "--"], &["pki", "--"]] {
        let (code, out, error) = site.run(&[command, &[&key]].concat());
        assert!(!(out + &error).contains(key.lines().nth(1).unwrap()), "{command:?}");
        assert!(code == 2 && error.contains("put it in a file"), "{error}");
    }
}

#[test]
fn check_gives_every_finding_at_once_and_then_the_policy() {
    let (site, ca) = site();
    site.write("config.yaml", ROUTED);
    let (code, report) = run_json(&site, "check --config config.yaml --json");
    assert_eq!((code, &report["ok"], &report["diagnostics"]), (0, &json!(true), &json!([])));
    assert_eq!(report["ports"][0]["listeners"][0]["certificates"][0]["hostnames"], json!(["*.x.test"]));

    site.write("wild.pem", ca.server(&["*.x.test"]).chain_pem);
    site.write("ca.crt", format!("# ours\n{}", &ca.pem()[..200]));
    let (code, report) = run_json(&site, "check --config config.yaml --json");
    let found = report["diagnostics"].as_array().unwrap();
    let has = |code, file, line| {
        found.iter().any(|it| it["code"] == code && it["file"] == file && it["line"] == line)
    };
    assert!(
        has("no_key", "wild.pem", Value::Null) && has("truncated_file", "ca.crt", json!(2)),
        "{report:#}"
    );
    assert_eq!((code, &report["ports"][0]["client_validation"]["closed"]), (1, &json!(true)));
    let (code, text) = run(&site, "check --config config.yaml");
    assert!(code == 1 && text.contains("error: ca.crt:2: ") && text.contains("REFUSING EVERYONE"), "{text}");

    site.write("config.yaml", "prots: []");
    let (code, report) = run_json(&site, "check --config config.yaml --json");
    assert_eq!((code, &report["diagnostics"][0]["line"], &report["ports"]), (1, &json!(1), &json!([])));
    assert_eq!(run(&site, "check").0, 2);
}

#[test]
fn explain_names_the_certificate_that_a_handshake_gets() {
    let (site, _) = site();
    site.write("config.yaml", ROUTED.replace("client_validation", "#"));
    let server = site.serve(&["--config", "config.yaml"]);
    for (sni, listener, file, how) in [
        ("A.x.test", "web", "wild.pem", "wildcard"),
        ("a.test", "web", "", ""),
        ("c.x.test", "web", "c.pem", "exact"),
        ("deep.a.x.test", "web", "wild.pem", "default"),
        ("b.x.test", "b", "a.pem", "exact"),
    ] {
        let (code, answer) =
            run_json(&site, &format!("explain --config config.yaml --port public --json --sni {sni}"));
        if file.is_empty() {
            assert_eq!((code, &answer["outcome"], &answer["listener"]), (0, &json!("refuse"), &Value::Null));
            continue;
        }
        let certificate = &answer["certificate"];
        assert_eq!(
            [&answer["listener"]["name"], &certificate["file"], &certificate["match"]],
            [listener, file, how]
        );
        let served = connect(&Client::default(), server.address(), sni)
            .unwrap()
            .conn
            .peer_certificates()
            .unwrap()
            .to_vec();
        assert_eq!(served, handclasp::files::read_chain_and_key(site.path(file), site.path(file)).unwrap().0);
    }
    for (host, verdict) in [("c.x.test:443", "serve"), ("b.x.test", "misdirected"), ("y.test", "unknown")] {
        let (_, text) =
            run(&site, &format!("explain --config config.yaml --port public --sni a.x.test --host {host}"));
        assert!(text.contains(&format!("{host}: {verdict}")), "{text}");
    }
    assert_eq!(run(&site, "explain --config config.yaml --port absent").0, 1);
}

#[test]
fn ticket_keys_are_private_and_never_lost() {
    let (site, _) = site();
    let read = || fs::read_to_string(site.path("keys")).unwrap();
    assert_eq!(run(&site, "ticket-keys rotate keys").0, 1);
    assert_eq!(run(&site, "ticket-keys create keys").0, 0);
    let first = read();
    assert_eq!((run(&site, "ticket-keys create keys").0, read()), (1, first.clone()));
    assert_eq!(run(&site, "ticket-keys rotate keys").0, 0);
    assert!(read() != first && first.lines().all(|line| read().contains(line.rsplit(' ').next().unwrap())));
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(site.path("keys")).unwrap()) & 0o777,
        0o600
    );
    site.write("keys", "something else");
    assert_eq!((run(&site, "ticket-keys rotate keys").0, &*read()), (1, "something else"));
}

#[test]
fn replicas_resume_each_others_sessions_only_under_one_name_and_policy() {
    let (site, _) = site();
    run(&site, "ticket-keys create old.keys");
    run(&site, "ticket-keys create foreign.keys");
    fs::copy(site.path("old.keys"), site.path("new.keys")).unwrap();
    run(&site, "ticket-keys rotate new.keys");
    let replica = |id: &str, keys: &str, name: &str, policy: &str| {
        let port = format!(
            "{{listen: '127.0.0.1:0', name: {name}, listeners: [{{certificates: [{{cert_file: a.pem}}]}}]}}"
        );
        site.write(id, format!("tickets: {{key_file: {keys}}}\nports: [{port}]\n{policy}"));
        (site.serve(&["--workers", "1", "--config", id]), id.to_owned())
    };
    let first = replica("first", "old.keys", "public", "");
    for (other, resumes) in [
        (replica("same", "old.keys", "public", ""), true),
        (replica("rotated", "new.keys", "public", ""), true),
        (replica("foreign", "foreign.keys", "public", ""), false),
        (replica("renamed", "old.keys", "private", ""), false),
        (replica("groups", "old.keys", "public", "tls: {groups: [X25519MLKEM768, X25519]}"), false),
        (
            replica("mode", "old.keys", "public", "client_validation: {mode: optional, ca_files: [ca.crt]}"),
            false,
        ),
    ] {
        for version in [Version::Tls13, Version::Tls12] {
            for (from, to) in [(&first, &other), (&other, &first)] {
                let client = Offer::only(version).client();
                inspect(&client, from.0.address(), "a.test").unwrap();
                let resumed = inspect(&client, to.0.address(), "a.test").unwrap()["resumed"].take();
                assert_eq!(resumed, resumes, "{} to {}, {version:?}", from.1, to.1);
            }
        }
    }
}

/// A folder with a CA and three pairs.
fn site() -> (Site, Ca) {
    let (site, ca) = (Site::new(), Ca::new("ca"));
    site.write("ca.crt", ca.pem());
    for (file, name) in [("a.pem", "a.test"), ("c.pem", "c.x.test"), ("wild.pem", "*.x.test")] {
        site.write_leaf(file, &ca.server(&[name]));
    }
    (site, ca)
}

/// The exit code and standard output.
fn run(site: &Site, line: &str) -> (i32, String) {
    let (code, output, _) = site.run(&Vec::from_iter(line.split(' ')));
    (code, output)
}

fn run_json(site: &Site, line: &str) -> (i32, Value) {
    let (code, output) = run(site, line);
    (code, serde_json::from_str(&output).unwrap())
}

const ROUTED: &str = "
client_validation: {ca_files: [ca.crt]}
ports:
  - listen: 127.0.0.1:0
    name: public
    listeners:
      - {name: web, hostname: '*.x.test', certificates: [{cert_file: wild.pem}, {cert_file: c.pem}]}
      - {name: b, hostname: b.x.test, certificates: [{cert_file: a.pem, hostnames: [b.x.test]}]}
";
