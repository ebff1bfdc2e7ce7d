//! The PROXY protocol with HAProxy on the other end.

use std::os::fd::OwnedFd;
use std::process::Command;

use handclasp::Version;
use handclasp_tests::client::Offer;
use handclasp_tests::serve::inspect;
use handclasp_tests::tools;

use super::*;

/// HAProxy with one `listen` section, in which `fd@0` is a loopback socket at the address given.
fn haproxy(site: &Site, section: &str) -> Option<(Process, SocketAddr)> {
    let mut command = Command::new(tools::program_where("haproxy", "HAProxy", "-v", |_| true)?);
    let timeouts = "timeout connect 1m\n timeout client 1m\n timeout server 1m";
    site.write(
        "haproxy.cfg",
        format!("global\n nbthread 1\n maxconn 100\nlisten test\n {timeouts}\n{section}\n"),
    );
    let socket = Backend::new();
    let address = socket.address();
    command.args(["-db", "-f"]).arg(site.path("haproxy.cfg"));
    Some((site.spawn_reading(command, OwnedFd::from(socket.0)), address))
}

#[test]
fn in_front_of_two_replicas_it_passes_the_address_and_tickets_resume() {
    let (site, _) = site();
    assert_eq!(site.run(&["ticket-keys", "create", "ticket.keys"]).0, 0);
    let replicas = ["one", "two"].map(|name| {
        let top = "tickets: {key_file: ticket.keys}";
        let config = yaml(top, "accept_proxy_protocol: {from: [127.0.0.1/32]}", "");
        site.write(name, config).serve(&[&WITH_ADMIN[..], &["--config", name]].concat())
    });
    for header in ["send-proxy-v2", "send-proxy"] {
        let [one, two] = replicas.each_ref().map(Process::address);
        let servers = format!("server one {one} {header}\n server two {two} {header}");
        let section = format!("mode tcp\n bind fd@0\n balance roundrobin\n {servers}");
        let Some((_balancer, address)) = haproxy(&site, &section) else { return };
        let client = Client::default();
        for turn in 0..4 {
            let mut tls = connect(&client, address, NAME).unwrap();
            let answer: serde_json::Value = serde_json::from_str(&get(&mut tls, "/").unwrap().1).unwrap();
            assert_eq!(answer["peer"], tls.sock.local_addr().unwrap().to_string());
            assert_eq!(answer["resumed"], turn > 0);
        }
    }
    for replica in &replicas {
        replica.await_metric(r#"handshake_duration_seconds_count{port="p"}"#, 4);
        inspect(&Client::default(), replica.address(), NAME).expect_err("the header is required");
    }
}

/// HAProxy's own reading of the header, as far as it has fetches for it.
#[test]
fn behind_us_it_reads_the_header() {
    let (site, _) = site();
    let answer = "%[src]:%[src_port] %[dst]:%[dst_port] %[fc_pp_authority]";
    let section = format!(
        "mode http\n bind fd@0 accept-proxy\n http-request return status 200 content-type text/plain lf-string '{answer}'"
    );
    let Some((_backend, address)) = haproxy(&site, &section) else { return };
    let keys = format!("backend: '{address}', send_proxy_protocol: true");
    let server = site.serve_yaml(&yaml("", "", &keys), &[]);
    let mut tls = open(&server);
    let expected = format!("{} {} {NAME}", tls.sock.local_addr().unwrap(), server.address());
    assert_eq!(get(&mut tls, "/").unwrap(), (200, expected));
}

/// HAProxy terminates the same clients, and its header is the reference for ours.
#[test]
fn our_tls_values_are_those_that_it_sends() {
    let ((site, ca), backend) = (site(), Backend::new());
    let (pem, ca_file) = (site.path("server.pem"), site.path("ca.crt"));
    let section = format!(
        "mode tcp\n bind fd@0 ssl crt {} ca-file {} verify optional alpn h2\n \
         server b {} send-proxy-v2-ssl-cn proxy-v2-options ssl-cipher,authority",
        pem.display(),
        ca_file.display(),
        backend.address()
    );
    let Some((_reference, theirs)) = haproxy(&site, &section) else { return };
    let keys = format!("{}, send_proxy_protocol: true", backend.key());
    let server = site.serve_yaml(&yaml(VALIDATION, "alpn: [h2]", &keys), &[]);
    let leaf = ca.client("deck");
    for version in [Version::Tls13, Version::Tls12] {
        let [ours, theirs] = [server.address(), theirs].map(|address| {
            let mut offer = Offer { alpn: vec!["h2"], ..Offer::only(version) };
            offer.ciphers.retain(|cipher| cipher.name().contains("128"));
            let client = offer.client().presenting(&leaf);
            [(); 2].map(|()| {
                let mut values = tlvs(&client, address, &backend);
                values.retain(|(kind, _)| ![0x26, 0xE1].contains(kind));
                values
            })
        });
        assert_eq!(ours, theirs, "{version:?}, full and then resumed");
    }
}

#[test]
fn only_a_verified_client_is_named() {
    let ((site, ca), backend) = (site(), Backend::new());
    let keys = format!("{}, send_proxy_protocol: true", backend.key());
    let server = site.serve_yaml(&yaml(VALIDATION, "", &keys), &[]);
    let mut params = handclasp_tests::pki::client_params("deck");
    params.subject_alt_names.push(rcgen::SanType::URI("spiffe://x/deck".try_into().unwrap()));
    let workload = ca.issue(params, &rcgen::KeyPair::generate().unwrap());
    for (leaf, flags_and_verify, named) in [
        (None, [1, 0, 0, 0, 1], &[][..]),
        (Some(Ca::new("other").client("deck")), [7, 0, 0, 0, 1], &[]),
        (Some(ca.client("admin\0.evil")), [7, 0, 0, 0, 0], &[0xE1]),
        (Some(workload), [7, 0, 0, 0, 0], &[0x22, 0xE1, 0xE2]),
    ] {
        let client = Client::default();
        client.present(leaf.as_ref());
        let values = tlvs(&client, server.address(), &backend);
        assert!(values.contains(&(0x20, flags_and_verify.into())), "{values:?}");
        assert!(values.contains(&(0x26, b"X25519MLKEM768".into())));
        let kinds = values.iter().map(|(kind, _)| *kind).filter(|kind| [0x22, 0xE1, 0xE2].contains(kind));
        assert_eq!(Vec::from_iter(kinds), named);
        assert_eq!(values.contains(&(0xE2, b"spiffe://x/deck".into())), named.contains(&0xE2));
    }
}

/// The TLVs that the backend gets for one connection, sorted, with those inside the TLS value among them.
fn tlvs(client: &Client, proxy: SocketAddr, backend: &Backend) -> Vec<(u8, Vec<u8>)> {
    let mut tls = connect(client, proxy, NAME).unwrap();
    tls.write_all(b"data").unwrap();
    let (mut upstream, mut fixed) = (backend.accept(), [0; 16]);
    upstream.read_exact(&mut fixed).unwrap();
    let mut header = vec![0; u16::from_be_bytes([fixed[14], fixed[15]]).into()];
    upstream.read_exact(&mut header).unwrap();
    expect(&mut upstream, "data");
    drop(upstream);
    assert_eq!(rest(&mut tls).1, Ok(()));
    close(&mut tls);

    let (mut values, mut rest) = (Vec::new(), &header[12..]);
    while let [kind, high, low, tail @ ..] = rest {
        let length = if *kind == 0x20 { 5 } else { u16::from_be_bytes([*high, *low]).into() };
        values.push((*kind, tail[..length].to_vec()));
        rest = &tail[length..];
    }
    values.sort();
    values
}

const VALIDATION: &str = "client_validation: {mode: insecure-fallback, ca_files: [ca.crt]}";
