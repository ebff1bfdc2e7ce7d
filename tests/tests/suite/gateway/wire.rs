//! What the Gateway API's conformance suite asserts below HTTP, against `handclasp serve`.

use std::io::{self, ErrorKind, Read};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use handclasp::HostCheck;
use handclasp_tests::client::Offer;
use handclasp_tests::manifest::*;
use handclasp_tests::pki::{ca_params, server_params};
use handclasp_tests::serve::{self, Process, Site, Tls, wait_until};
use handclasp_tests::tools;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection};

use super::*;

/// `handclasp serve` on a folder of manifests, with each of its ports mapped to a free one.
struct Served {
    files: Site,
    process: Process,
    ports: Vec<u16>,
}

impl Served {
    fn start(documents: &[String], ports: &[u16], flags: &[String]) -> Self {
        let files = Site::new();
        files.write("manifests/all.yaml", documents.concat());
        let maps = Vec::from_iter(ports.iter().map(|port| format!("--port-map={port}=0")));
        let fixed = ["--gateway", "manifests", "--bind", "127.0.0.1", "--workers", "1"];
        let process = files
            .serve(&Vec::from_iter(fixed.into_iter().chain(maps.iter().chain(flags).map(String::as_str))));
        Self { files, process, ports: ports.into() }
    }

    fn dial(&self, port: u16, client: &Client, name: &str) -> io::Result<Tls> {
        serve::connect(client, self.address(port), name)
    }

    fn inspect(&self, port: u16, client: &Client, name: &str) -> io::Result<Value> {
        serve::inspect(client, self.address(port), name)
    }

    fn address(&self, port: u16) -> std::net::SocketAddr {
        self.process.addresses()[self.ports.iter().position(|each| *each == port).unwrap()]
    }
}

/// A backend that speaks first, and says who it is and what it saw. The result is a `--resolve` flag.
fn backend(service: &'static str, tls: Option<ServerConfig>) -> String {
    let (listener, tls) = (TcpListener::bind("127.0.0.1:0").unwrap(), tls.map(Arc::new));
    let flag = format!("--resolve=default/{service}:443={}", listener.local_addr().unwrap());
    let greet = move |mut socket: std::net::TcpStream| -> io::Result<()> {
        use io::Write;
        let Some(config) = &tls else { return socket.write_all(service.as_bytes()) };
        let mut connection = ServerConnection::new(config.clone()).unwrap();
        connection.complete_io(&mut socket)?;
        let client = if connection.peer_certificates().is_some() { " with a client certificate" } else { "" };
        let greeting = format!("{service} as {}{client}", connection.server_name().unwrap_or("nobody"));
        connection.writer().write_all(greeting.as_bytes())?;
        connection.send_close_notify();
        connection.complete_io(&mut socket).map(drop)
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|socket| drop(greet(socket))));
    flag
}

fn tls_server(leaf: &Leaf, clients: Option<&Ca>) -> Option<ServerConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |ca| {
        let mut roots = RootCertStore::empty();
        roots.add(ca.own.chain[0].clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let builder = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier);
    Some(builder.with_single_cert(leaf.chain.clone(), leaf.key()).unwrap())
}

fn to(service: &str) -> String {
    format!("{{name: {service}, port: 443}}")
}

/// All that the backend says to a client that says nothing. It is empty if the connection is cut.
fn greeting(served: &Served, port: u16, name: &str) -> String {
    let mut text = String::new();
    let outcome =
        served.dial(port, &Client::default(), name).and_then(|mut stream| stream.read_to_string(&mut text));
    assert!(outcome.as_ref().err().is_none_or(is_cut), "{name}: {outcome:?}");
    text
}

/// An end of file or a reset: not an alert, a timeout or a closed port.
fn is_cut(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}

#[track_caller]
fn assert_cut_in_the_handshake(served: &Served, port: u16, name: &str) {
    let error = served.dial(port, &Client::default(), name).expect_err(name);
    assert!(is_cut(&error), "{name}: {error:?}");
}

#[test]
fn https_listeners_serve_a_self_signed_pkcs1_certificate_whose_names_do_not_match() {
    let Some(openssl) =
        tools::program_where("openssl", "openssl", "version", |banner| banner.starts_with("OpenSSL 3"))
    else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    for arguments in [
        "genrsa -traditional -out key 2048",
        "req -x509 -key key -out crt -subj /O=test -addext subjectAltName=DNS:*.test,DNS:*.wild.test,URI:*",
    ] {
        let output = Command::new(&openssl).args(arguments.split(' ')).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let [chain_pem, key_pem] =
        ["crt", "key"].map(|name| std::fs::read_to_string(folder.path().join(name)).unwrap());
    assert!(key_pem.contains("BEGIN RSA PRIVATE KEY"));
    let listeners = [https("rest", 443, "", "cert"), https("second", 443, "second.test", "cert")];
    let served = Served::start(
        &[gateway(&listeners, ""), secret("cert", &Leaf { chain_pem, key_pem, ..leaf(&[]) })],
        &[443],
        &[],
    );
    let client = Offer { alpn: vec!["h2", "http/1.1"], ..Offer::default() }.client();
    for (name, listener) in [("first.test", "rest"), ("second.test", "second"), ("unknown.test", "rest")] {
        let seen = served.inspect(443, &client, name).unwrap();
        assert_eq!((seen["listener"].as_str(), seen["alpn"].as_str()), (Some(listener), Some("http/1.1")));
    }
}

#[test]
fn https_listeners_offer_the_alpn_flag_and_use_the_backend_flag_and_tls_listeners_do_neither() {
    let listeners = [https("web", 443, "", "cert"), terminate("tls", 853, "", "cert")];
    let web = backend("web", None).replace("--resolve=default/web:443", "--backend");
    let flags = ["--alpn=h2,http/1.1".into(), web, backend("app", None)];
    let served = Served::start(
        &[gateway(&listeners, ""), tls_route("r", "tls", &["a.test"], &to("app")), cert()],
        &[443, 853],
        &flags,
    );
    let client = Offer { alpn: vec!["http/1.1", "h2"], ..Offer::default() }.client();
    assert_eq!(served.dial(443, &client, "a.test").unwrap().conn.alpn_protocol(), Some(&b"h2"[..]));
    assert_eq!(served.dial(853, &client, "a.test").unwrap().conn.alpn_protocol(), None);
    assert_eq!([443, 853].map(|port| greeting(&served, port, "a.test")), ["web", "app"]);
}

#[test]
fn a_request_for_another_listeners_host_is_misdirected() {
    let hostnames =
        [("rest", ""), ("second", "second.test"), ("wild", "*.wild.test"), ("fourth", "fourth.wild.test")];
    let applied =
        apply(&[gateway(&hostnames.map(|(name, hostname)| https(name, 443, hostname, "cert")), ""), cert()]);
    // The hosts of each row share a listener.
    let rows: [&[&str]; 4] = [
        &["first.test", "unknown.test"],
        &["second.test"],
        &["third.wild.test", "fifth.wild.test"],
        &["fourth.wild.test"],
    ];
    for row in rows {
        for sni in row {
            let pair = connect(&applied.port(443), &Client::default(), sni).unwrap();
            for host in rows.concat() {
                let expected = if row.contains(&host) { HostCheck::Serve } else { HostCheck::Misdirected };
                assert_eq!(pair.session().check_host(host), expected, "{host} on a connection to {sni}");
            }
        }
    }
}

#[test]
fn each_port_validates_against_its_own_ca_in_either_mode() {
    // Only their keys tell the two apart.
    let params = ca_params("clients");
    let cas = [Ca::make(params.clone(), None), Ca::make(params, None)];
    for mode in ["AllowValidOnly", "AllowInsecureFallback"] {
        let mode_field = format!("mode: {mode}");
        let tls = frontend(&validation(&["one"], &mode_field), &[(8443, &validation(&["two"], &mode_field))]);
        let listeners = [https("a", 443, "", "cert"), https("b", 8443, "", "cert")];
        let documents =
            [gateway(&listeners, &tls), config_map("one", &cas[0]), config_map("two", &cas[1]), cert()];
        let served = Served::start(&documents, &[443, 8443], &[]);
        for (port, right, wrong) in [(443, &cas[0], &cas[1]), (8443, &cas[1], &cas[0])] {
            let verdicts = [Some(right.client("a")), Some(wrong.client("a")), None].map(|leaf| {
                let client = Client::default();
                client.present(leaf.as_ref());
                served
                    .inspect(port, &client, "a.test")
                    .map_or("fails".into(), |seen| seen["client"]["status"].clone())
            });
            let expected = if mode == "AllowValidOnly" {
                ["verified", "fails", "fails"]
            } else {
                ["verified", "unverified", "none"]
            };
            assert_eq!(verdicts, expected, "{mode} on {port}");
        }
        let applied = apply(&documents);
        match mode {
            "AllowValidOnly" => {
                assert!(!has_condition(applied.status("edge"), "InsecureFrontendValidationMode"))
            }
            _ => assert_conditions(
                applied.status("edge"),
                "InsecureFrontendValidationMode=True/ConfigurationChanged",
            ),
        }
    }
}

#[test]
fn a_missing_default_ca_fails_https_until_it_arrives_and_a_withdrawn_grant_closes_it_again() {
    let ca = Ca::new("clients");
    let listeners = [https("web", 443, "", "cert"), listener("plain", "HTTP", 80, "", "")];
    let base = gateway(&listeners, &frontend(&validation(&["trust/ca"], ""), &[(80, "")])) + &cert();
    let served = Served::start(&[base], &[443], &[]);
    let client = Client::default().presenting(&ca.client("a"));
    let admitted = || served.inspect(443, &client, "a.test").is_ok();
    assert!(!admitted() && served.inspect(443, &Client::default(), "a.test").is_err());
    served.files.write("manifests/trust/ca.yaml", config_map("trust/ca", &ca));
    served.files.write("manifests/grant.yaml", grant("trust/g", "Gateway", "default", "kind: ConfigMap"));
    wait_until("the CA is used", admitted);
    std::fs::remove_file(served.files.path("manifests/grant.yaml")).unwrap();
    wait_until("the port closes, tickets and all", || !admitted());
}

#[test]
fn a_tenants_port_that_cannot_be_bound_stops_no_one_else() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let own = gateway(&[https("own", 443, "", "cert")], "allowedListeners: {namespaces: {from: Same}}");
    let tenant = listener_set("t", &[https("web", taken.local_addr().unwrap().port(), "t.test", "cert")]);
    let served = Served::start(&[own, cert(), tenant], &[443], &[]);
    served.inspect(443, &Client::default(), "a.test").unwrap();
    served.process.wait_for_log(&format!("cannot listen on {}", taken.local_addr().unwrap()));
}

#[test]
fn the_next_set_takes_over_a_name_when_the_winner_goes() {
    let set = |name: &str, year| created_in(year, listener_set(name, &[https("web", 443, "t.test", "cert")]));
    let base =
        gateway(&[https("own", 443, "", "cert")], "allowedListeners: {namespaces: {from: Same}}") + &cert();
    let served = Served::start(&[base.clone(), set("old", 2020), set("new", 2021)], &[443], &[]);
    let listener = || served.inspect(443, &Client::default(), "t.test").unwrap()["listener"].clone();
    assert_eq!(listener(), "default/old/web");
    served.files.write("manifests/all.yaml", &(base + &set("new", 2021)));
    wait_until("the newer set serves", || listener() == "default/new/web");
}

#[test]
fn one_port_passes_one_name_through_and_terminates_another() {
    let (own, behind) = (leaf(&["ends.test"]), leaf(&["through.test"]));
    let listeners =
        [passthrough("through", 8883, "through.test"), terminate("ends", 8883, "ends.test", "own")];
    let routes = tls_route("a", "through", &["through.test"], &to("secure"))
        + &tls_route("b", "ends", &["ends.test"], &to("plain"));
    let flags = [backend("secure", tls_server(&behind, None)), backend("plain", None)];
    let served = Served::start(&[gateway(&listeners, ""), routes, secret("own", &own)], &[8883], &flags);
    for (name, leaf, expected) in
        [("through.test", &behind, "secure as through.test"), ("ends.test", &own, "plain")]
    {
        assert_eq!(greeting(&served, 8883, name), expected);
        assert!(
            served.dial(8883, &Client::default(), name).unwrap().conn.peer_certificates()
                == Some(&leaf.chain)
        );
    }
    ["other.test", NO_SNI].into_iter().for_each(|name| assert_cut_in_the_handshake(&served, 8883, name));
}

#[test]
fn route_hostnames_are_narrowed_by_the_listeners_and_the_most_specific_wins() {
    let listeners = [
        passthrough("exact", 1, "abc.x.test"),
        passthrough("narrow", 2, "*.x.test"),
        passthrough("wide", 3, "*.test"),
        passthrough("any", 4, ""),
        passthrough("outer", 5, "*.test"),
        passthrough("inner", 5, "*.x.test"),
    ];
    let routes = [
        tls_route("r1", "exact", &["*.x.test"], &to("wild")),
        tls_route("r2", "narrow", &["*.test"], &to("wild")),
        tls_route("r3", "wide", &["*.x.test"], &to("wild")),
        tls_route("r4", "any", &["*.test"], &to("wild")),
        tls_route("r5", "outer", &["*.test", "abc.x.test"], &to("wild")),
        ["narrow", "wide", "any"]
            .map(|on| created_in(2020, tls_route(on, on, &["abc.x.test"], &to("exact"))))
            .concat(),
        created_in(2021, tls_route("a-newer", "any", &["abc.x.test"], &to("wild"))),
    ];
    let flags = ["exact", "wild"].map(|service| backend(service, tls_server(&leaf(&["a.test"]), None)));
    let served = Served::start(&[gateway(&listeners, ""), routes.concat()], &[1, 2, 3, 4, 5], &flags);
    let names = ["abc.x.test", "a.b.x.test", "y.test", "y.example"];
    let table = [
        ["wild", "", "", ""],
        ["exact", "wild", "", ""],
        ["exact", "wild", "", ""],
        ["exact", "wild", "wild", ""],
        ["", "", "wild", ""],
    ];
    for (port, row) in (1..).zip(table) {
        for (name, service) in names.into_iter().zip(row) {
            match service {
                "" => assert_cut_in_the_handshake(&served, port, name),
                _ => assert_eq!(greeting(&served, port, name), format!("{service} as {name}"), "port {port}"),
            }
        }
    }
}

#[test]
fn backends_share_by_weight_and_a_bad_ones_share_is_cut() {
    let shares = "{name: a, port: 443, weight: 2}, {name: b, port: 443}, {name: idle, port: 443, weight: 0}, {name: gone, port: 443}";
    let routes = [
        tls_route("shared", "", &["a.test"], shares),
        tls_route("absent", "", &["absent.test"], &to("gone")),
        tls_route("kind", "", &["kind.test"], "{group: other.test, kind: Bucket, name: a, port: 443}"),
    ];
    let flags = ["a", "b", "idle"].map(|service| backend(service, tls_server(&leaf(&["a.test"]), None)));
    let served =
        Served::start(&[gateway(&[passthrough("tls", 443, "")], ""), routes.concat()], &[443], &flags);
    ["absent.test", "kind.test"].into_iter().for_each(|name| assert_cut_in_the_handshake(&served, 443, name));
    let seen = Vec::from_iter((0..400).map(|_| greeting(&served, 443, "a.test")));
    // 55 is over five standard deviations, should the choice be random.
    for (greeting, expected, slack) in
        [("a as a.test", 200, 55), ("b as a.test", 100, 55), ("", 100, 55), ("idle as a.test", 0, 0)]
    {
        let count = seen.iter().filter(|each| *each == greeting).count();
        assert!(count.abs_diff(expected) <= slack, "{count} of `{greeting}`");
    }
}

#[test]
fn a_policy_re_encrypts_only_to_the_right_name_san_and_ca_and_presents_the_gateways_certificate() {
    let (ca, clients) = (Ca::new("backends"), Ca::new("gateways"));
    let mut params = server_params(&["app.test"]);
    params.subject_alt_names.push(rcgen::SanType::URI("spiffe://x.test/app".try_into().unwrap()));
    let behind = ca.issue(params, &rcgen::KeyPair::generate().unwrap());
    let san = |sni: &str, san: &str| format!("hostname: {sni}, subjectAltNames: [{{{san}}}]");
    let cases = [
        ("name", "ca", "hostname: app.test".into(), "app.test"),
        ("wrong-name", "ca", "hostname: other.test".into(), ""),
        ("wrong-ca", "clients", "hostname: app.test".into(), ""),
        ("missing-ca", "missing", "hostname: app.test".into(), ""),
        ("dns-san", "ca", san("other.test", "type: Hostname, hostname: app.test"), "other.test"),
        ("uri-san", "ca", san("other.test", "type: URI, uri: 'spiffe://x.test/app'"), "other.test"),
        ("wrong-dns-san", "ca", san("app.test", "type: Hostname, hostname: other.test"), ""),
        ("wrong-uri-san", "ca", san("app.test", "type: URI, uri: 'spiffe://x.test/other'"), ""),
    ];
    let mut documents = vec![
        gateway(&[terminate("tls", 443, "", "cert")], "tls: {backend: {clientCertificateRef: {name: me}}}"),
        config_map("ca", &ca)
            + &config_map("clients", &clients)
            + &secret("me", &clients.client("edge"))
            + &cert(),
    ];
    for (service, ca, rest, _) in &cases {
        documents.push(tls_route(service, "", &[&format!("{service}.test")], &to(service)));
        documents.push(backend_policy(service, &format!("name: {service}"), &validation(&[ca], rest)));
    }
    let flags = cases.each_ref().map(|(service, ..)| backend(service, tls_server(&behind, Some(&clients))));
    let served = Served::start(&documents, &[443], &flags);
    for (service, _, _, sni) in cases {
        let expected = if sni.is_empty() {
            String::new()
        } else {
            format!("{service} as {sni} with a client certificate")
        };
        assert_eq!(greeting(&served, 443, &format!("{service}.test")), expected);
    }
}
