//! TLS towards a backend. Another `serve` plays the backend where its report of the handshake is wanted.

use std::sync::Arc;
use std::thread;

use handclasp_tests::client::Offer;
use handclasp_tests::pki::{Leaf, server_params};
use handclasp_tests::serve::inspect;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use super::*;

/// A backend that serves `leaf`, takes the first group that it is offered a share of, and knows our CA's clients.
fn inner(site: &Site, leaf: &Leaf) -> Process {
    let top = "tls: {groups: [[X25519MLKEM768, secp384r1, X25519]]}\n\
               client_validation: {mode: optional, ca_files: [ca.crt]}";
    let config = yaml(top, "alpn: [h2, http/1.1]", "").replace("server.pem", "inner.pem");
    site.write_leaf("inner.pem", leaf).write("inner.yaml", config).serve(&["--config", "inner.yaml"])
}

fn towards(backend: SocketAddr, keys: &str) -> String {
    format!("backend: '{backend}', backend_tls: {{{keys}}}")
}

#[test]
fn the_port_profile_and_alpn_apply_and_the_certificate_and_cas_rotate() {
    let (site, ca) = site();
    let backend = inner(site.write_leaf("me.pem", &ca.client("first")), &ca.server(&["hook.test"]));
    let keys = towards(backend.address(), "ca_file: trusted.crt, server_name: hook.test, cert_file: me.pem");
    let config = yaml("tls: {groups: [X25519, secp384r1]}", "alpn: [http/1.1]", &keys);
    let server = site.write("trusted.crt", ca.pem()).serve_yaml(&config, &[]);
    let client = Offer { alpn: vec!["h2", "http/1.1"], ..Offer::default() }.client();
    let seen = || inspect(&client, server.address(), NAME);
    let first = seen().unwrap();
    let facts = json!([first["sni"], first["group"], first["alpn"], first["client"]["subject"]]);
    assert_eq!(facts, json!(["hook.test", "X25519", "http/1.1", "CN=first"]));
    assert_eq!(seen().unwrap()["resumed"], true);

    site.write_leaf("me.pem", &ca.client("second"));
    wait_until("the new certificate is presented", || seen().unwrap()["client"]["subject"] == "CN=second");
    site.write("trusted.crt", Ca::new("other").pem());
    wait_until("the backend is no longer trusted, tickets or not", || seen().is_err());
    assert!(server.wait_for_log("backend failed").contains("UnknownIssuer"));
}

#[test]
fn listed_names_replace_the_server_name_as_proof() {
    let (site, ca) = site();
    let mut params = server_params(&["hook.test", "*.pods.test"]);
    params.subject_alt_names.push(rcgen::SanType::URI("spiffe://x/hook".try_into().unwrap()));
    let backend = inner(&site, &ca.issue(params, &rcgen::KeyPair::generate().unwrap()));
    let server = site.write("other.crt", Ca::new("other").pem()).serve_yaml(&yaml("", "", ""), &[]);
    for (keys, admitted) in [
        ("ca_file: ca.crt, server_name: hook.test", true),
        ("ca_file: ca.crt, server_name: wrong.test", false),
        ("ca_file: ca.crt", false),
        ("ca_file: ca.crt, server_name: wrong.test, dns_names: [x.test, one.pods.test]", true),
        ("ca_file: ca.crt, server_name: wrong.test, uris: ['spiffe://x/hook']", true),
        ("ca_file: ca.crt, server_name: hook.test, dns_names: [x.test]", false),
        ("ca_file: ca.crt, server_name: hook.test, uris: ['spiffe://x/hoo']", false),
        ("ca_file: other.crt, server_name: hook.test, uris: ['spiffe://x/hook']", false),
        ("ca_file: absent.crt, server_name: hook.test", false),
        ("system_roots: true, server_name: hook.test", false),
    ] {
        site.write("handclasp.yaml", yaml("", "", &towards(backend.address(), keys)));
        server.reload();
        assert_eq!(inspect(&Client::default(), server.address(), NAME).is_ok(), admitted, "{keys}");
    }

    let mut command = site.command(&["serve", "--config", "handclasp.yaml"]);
    command.env("SSL_CERT_FILE", site.path("ca.crt"));
    let with_our_root = site.spawn(command).listening();
    assert_eq!(inspect(&Client::default(), with_our_root.address(), NAME).unwrap()["sni"], "hook.test");
}

#[test]
fn data_and_endings_pass_through_both_legs() {
    let ((site, ca), backend) = (site(), Backend::new());
    let keys = towards(backend.address(), "ca_file: ca.crt, server_name: hook.test");
    let (server, leaf) = (site.serve_yaml(&yaml("", "", &keys), &[]), ca.server(&["hook.test"]));
    let size = 6 << 20;
    for (version, record_size, clean) in [
        (&rustls::version::TLS13, None, true),
        (&rustls::version::TLS13, None, false),
        (&rustls::version::TLS13, Some(512), true),
        (&rustls::version::TLS12, Some(1000), true),
    ] {
        let mut config =
            ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_protocol_versions(&[version])
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(leaf.chain.clone(), leaf.key())
                .unwrap();
        config.max_fragment_size = record_size;
        let mut tls = open(&server);
        let mut upstream =
            StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), backend.accept());
        let replying = thread::spawn(move || {
            upstream.write_all(b"hel").unwrap();
            if *version == rustls::version::TLS13 {
                upstream.conn.refresh_traffic_keys().unwrap();
            }
            upstream.write_all(b"lo").unwrap();
            assert!(rest(&mut upstream) == (pattern(size), Ok(())));
            upstream.write_all(&pattern(size)).unwrap();
            if clean {
                upstream.conn.send_close_notify();
            }
            upstream.flush().unwrap();
        });
        expect(&mut tls, "hello");
        tls.write_all(&pattern(size)).unwrap();
        close(&mut tls);
        let (reply, end) = rest(&mut tls);
        replying.join().unwrap();
        assert!(reply == pattern(size));
        assert_eq!(end, if clean { Ok(()) } else { Err(ErrorKind::UnexpectedEof) });
    }
}
