//! A server whose own certificate stands where its CA belongs, wherever we are the client.

use std::process::Command;
use std::time::{Duration, SystemTime};

use handclasp_tests::client::Client;
use handclasp_tests::pki::{Ca, DAY};
use handclasp_tests::serve::{Site, inspect, wait_until};
use handclasp_tests::tools::openssl_with_ml_kem;
use handclasp_upstream::Verifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::UnixTime;

#[test]
fn it_must_be_the_very_certificate_and_have_the_name_the_dates_and_the_purpose() {
    let Some(site) = keyed() else { return };
    let verdict = |trusted: &str, shown: &str, name: &str, now: SystemTime| {
        let [trusted, shown] =
            [trusted, shown].map(|file| handclasp::files::read_chain(site.path(file)).unwrap());
        let now = UnixTime::since_unix_epoch(now.duration_since(SystemTime::UNIX_EPOCH).unwrap());
        let verdict =
            Verifier::new(trusted).verify_server_cert(&shown[0], &[], &name.try_into().unwrap(), &[], now);
        verdict.map_or_else(|error| format!("{error:?}"), |_| "ok".into())
    };
    let now = SystemTime::now() + Duration::from_secs(3600);
    let named = "/CN=cn.test -addext subjectAltName=DNS:*.a.test,IP:127.0.0.1";
    for (subject, name, when, expected) in [
        (named, "x.a.test", now, "ok"),
        (named, "127.0.0.1", now, "ok"),
        (named, "a.test", now, "NotValidForName"),
        (named, "x.y.a.test", now, "NotValidForName"),
        (named, "127.0.0.2", now, "NotValidForName"),
        (named, "cn.test", now, "NotValidForName"),
        (named, "x.a.test", now + 30 * DAY, "Expired"),
        (named, "x.a.test", now - DAY, "NotValidYet"),
        ("/CN=cn.test", "CN.test", now, "ok"),
        ("/CN=cn.test", "other.test", now, "NotValidForName"),
        ("/CN=127.0.0.1", "127.0.0.1", now, "ok"),
        ("/CN=cn.test -addext extendedKeyUsage=clientAuth", "cn.test", now, "InvalidPurpose"),
        ("/CN=cn.test -addext extendedKeyUsage=clientAuth,serverAuth", "cn.test", now, "ok"),
        ("/CN=cn.test -addext 1.2.3.4=critical,ASN1:NULL", "cn.test", now, "UnsupportedCriticalExtension"),
    ] {
        openssl(&site, &format!("req -x509 -key key -days 30 -subj {subject} -out crt"));
        let verdict = verdict("crt", "crt", name, when);
        assert!(verdict.contains(expected), "{subject} {name}: {verdict}");
    }
    // One has the same name and key, and the other is a CA that it has issued.
    for (file, options) in [("crt", ""), ("twin", ""), ("child", "-CA crt -CAkey key")] {
        openssl(&site, &format!("req -x509 -key key -days 30 -subj {named} {options} -out {file}"));
        assert_eq!(verdict("crt", file, "x.a.test", now) == "ok", file == "crt", "{file}");
    }
}

#[test]
fn a_backend_is_reached_and_loaded_in_every_version() {
    let Some(site) = keyed() else { return };
    site.write_leaf("front.pem", &Ca::new("ca").server(&["a.test"]));
    for (make, tls) in [
        ("-addext subjectAltName=DNS:app.test", "{}"),
        ("-x509v1", "{}"),
        ("-x509v1", "{max_version: '1.2', groups: [X25519]}"),
    ] {
        site.write("cnf", "[req]\ndistinguished_name=req\n");
        let bare = if make == "-x509v1" { "-config cnf" } else { "" };
        openssl(&site, &format!("req {bare} -x509 -key key -days 30 -subj /CN=app.test {make} -out crt"));
        let inner = format!("tls: {tls}\n{}", yaml("cert_file: crt, key_file: key", ""));
        let backend = site.write("inner.yaml", inner).serve(&["--config", "inner.yaml"]);
        let address = backend.address().to_string();
        for (name, is_served) in [("app.test", true), ("other.test", false)] {
            let keys = format!(
                "backend: '{address}', backend_tls: {{ca_file: crt, server_name: {name}, cert_file: crt, key_file: key}}"
            );
            let front = site.serve_yaml(&yaml("cert_file: front.pem", &keys), &[]);
            let seen = inspect(&Client::default(), front.address(), "a.test");
            assert_eq!(
                seen.is_ok_and(|seen| seen["sni"] == name),
                is_served,
                "{make} {tls}: {}",
                front.stderr()
            );
            let (code, _, said) = site.run(&["load", &address, "--ca-file=crt", "--sni", name, "--count=1"]);
            assert_eq!(code == 0, is_served, "{make} {tls}: {said}");
        }
    }
}

#[test]
fn a_crl_and_an_acme_directory_are_fetched_from_it() {
    let Some(site) = keyed() else { return };
    openssl(&site, "req -x509 -key key -days 30 -subj /CN=ca -addext subjectAltName=IP:127.0.0.1 -out crt");
    let (ca, web) = (Ca::new("clients"), handclasp_tests::web::Web::start(None));
    let inner = yaml("cert_file: crt, key_file: key", &format!("backend: '{}'", web.address));
    let tls = site.write("ca.crt", ca.pem()).write("inner.yaml", inner).serve(&["--config", "inner.yaml"]);
    let config = format!(
        "state_dir: state\nacme: {{directory: 'https://{0}/directory', ca_file: crt, accept_terms: true}}\n\
         client_validation: {{ca_files: ca.crt, crl_urls: ['https://{0}/ca.crl']}}\n{1}",
        tls.address(),
        yaml("acme: [a.test]", "")
    );
    let mut command = site.write("handclasp.yaml", config).command(&["serve", "--config", "handclasp.yaml"]);
    command.env("SSL_CERT_FILE", site.path("crt"));
    let mut server = site.spawn(command);
    wait_until("both requests get through", || {
        server.assert_running();
        ["get /directory ", "get /ca.crl "]
            .iter()
            .all(|line| web.requests().iter().any(|it| it.starts_with(line)))
    });
}

#[test]
fn check_finds_a_backend_for_which_nothing_is_trusted() {
    let (site, ca) = (Site::new(), Ca::new("ca"));
    let config = yaml("cert_file: a.pem", "backend: 'app.test:443', backend_tls: {system_roots: true}");
    site.write_leaf("a.pem", &ca.server(&["a.test"])).write("handclasp.yaml", config);
    for (roots, passes) in [("", false), (ca.pem(), true)] {
        let mut command = site.write("roots", roots).command(&["check", "--config", "handclasp.yaml"]);
        let output =
            command.env("SSL_CERT_FILE", site.path("roots")).env_remove("SSL_CERT_DIR").output().unwrap();
        let is_named = String::from_utf8_lossy(&output.stdout).contains("there is no usable CA");
        assert_eq!((output.status.success(), is_named), (passes, !passes), "{output:?}");
    }
}

fn yaml(certificate: &str, more: &str) -> String {
    format!(
        "ports: [{{listen: '127.0.0.1:0', listeners: [{{certificates: [{{{certificate}}}], {more}}}]}}]\n"
    )
}

/// A folder with a `key`.
fn keyed() -> Option<Site> {
    let site = openssl_with_ml_kem().map(|_| Site::new())?;
    openssl(&site, "ecparam -genkey -name prime256v1 -out key");
    Some(site)
}

fn openssl(site: &Site, arguments: &str) {
    let mut command = Command::new(openssl_with_ml_kem().unwrap());
    let output = command.args(arguments.split_whitespace()).current_dir(site.path("")).output().unwrap();
    assert!(output.status.success(), "{arguments}: {output:?}");
}
