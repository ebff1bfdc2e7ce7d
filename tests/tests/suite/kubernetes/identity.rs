//! Mutual TLS as far as the backend, the file of defaults, and a Role in the place of the ClusterRole.

use std::io::Read;
use std::net::TcpListener;
use std::time::{Duration, SystemTime};

use handclasp::Version;
use handclasp_tests::client::Offer;
use handclasp_tests::serve::{PATIENCE, inspect};
use handclasp_tests::wire::loopback;
use serde_json::json;

use super::*;

#[test]
fn the_backend_learns_the_client_until_a_crl_revokes_it_and_no_other_namespace_is_read() {
    let Some(cluster) = Cluster::new() else { return };
    cluster.kubectl(&["delete", "clusterrolebinding", "handclasp"]);
    cluster.kubectl(&[
        "create",
        "rolebinding",
        "handclasp",
        "--clusterrole=handclasp",
        "--serviceaccount=handclasp:handclasp",
    ]);
    let ((ca, leaf, objects), backend) = (materials(), TcpListener::bind(loopback()).unwrap());
    let web = with_options(
        https("web", 443, NAME, "site"),
        &[("backend", "app:443"), ("send-proxy-protocol", "true")],
    );
    cluster.apply(&[
        objects.concat(),
        service("app"),
        ours("edge", &[web], &frontend(&validation(&["cas"], ""), &[])),
    ]);
    cluster.set_endpoints("app", &[(backend.local_addr().unwrap(), json!({"ready": true}))]);
    let replica = cluster.replica(&[
        "--gateway-name=default/edge",
        "--watch-namespace=default",
        "--publish-service=handclasp/handclasp",
    ]);
    let (address, member) = (address(&replica, 443), ca.client("member"));

    let mut open = connect(&Client::default().presenting(&member), address, NAME).unwrap();
    let (mut socket, mut head) = (backend.accept().unwrap().0, [0; 16]);
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.read_exact(&mut head).unwrap();
    let mut header = vec![0; u16::from_be_bytes([head[14], head[15]]).into()];
    socket.read_exact(&mut header).unwrap();
    assert!(header.windows(9).any(|part| part == b"\x22\0\x06member"), "{header:?}");

    let early = ca.crl(&[]);
    cluster.apply(&[config_map_with("cas", &ca, &[("ca.crl", &ca.crl(&[&member]))])]);
    let started = std::time::Instant::now();
    assert!(!matches!(open.read(&mut [0]), Ok(1)) && started.elapsed() < PATIENCE);
    let state = |expected| await_conditions(&cluster, "gateways/edge", "/listeners/0", expected).to_string();
    cluster.apply(&[config_map_with("cas", &ca, &[("ca.crl", &early)])]);
    state("Accepted=True/Accepted ResolvedRefs=False/InvalidCACertificateRef");
    cluster.apply(&[config_map("cas", &ca)]);
    assert!(state("Accepted=False/NoValidCACertificate").contains("has lost its `ca.crl`"));
    let brief = ca.crl_until(&[&member], SystemTime::now() + Duration::from_secs(8));
    cluster.apply(&[config_map_with("cas", &ca, &[("ca.crl", &brief)])]);
    assert!(
        state("Accepted=True/Accepted ResolvedRefs=False/InvalidCACertificateRef").contains("out of date")
    );

    cluster.apply(&[secret("site", &Leaf { key_pem: member.key_pem.clone(), ..ca.server(&[NAME]) })]);
    wait_until("it says that the pair is kept", || {
        state("Programmed=True/Programmed").contains("last good pair")
    });
    assert!(serves(address, NAME, &leaf));
    assert!(!cluster.requests().iter().any(|each| each.ends_with("403")), "{:#?}", cluster.requests());
}

#[test]
fn a_file_gives_the_defaults_and_is_followed() {
    let Some(cluster) = Cluster::new() else { return };
    cluster.apply(&[materials().2.concat(), ours("edge", &[https("web", 443, NAME, "site")], "")]);
    for faulty in ["ports: []", "accept_proxy_protocol: {from: []}"] {
        let (code, _, said) = cluster.site.write("own.yaml", faulty).run(&[
            "serve",
            "--kubernetes",
            "--kubeconfig=kubeconfig",
            "--config=own.yaml",
        ]);
        assert!(code == 1 && said.contains("error: own.yaml"), "{said}");
    }

    cluster.site.write("own.yaml", "tickets: {enabled: false}");
    let replica = cluster.replica(&["--config=own.yaml", "--backend=builtin:inspect", "--drain-timeout=1s"]);
    let (address, client) = (address(&replica, 443), Client::default());
    assert_eq!([(); 2].map(|()| inspect(&client, address, NAME).unwrap()["resumed"].take()), [false, false]);
    let old = || {
        inspect(&Offer { versions: vec![Version::Tls12], ..Offer::default() }.client(), address, NAME).is_ok()
    };
    assert!(old());
    cluster.site.write("own.yaml", "tls: {profile: modern}");
    await_findings(&replica, "the ban on session tickets", true);
    cluster.site.write("own.yaml", "tls: {profile: modern}\ntickets: {enabled: true}");
    wait_until("TLS 1.2 is refused", || !old());
    cluster.site.write("own.yaml", "tls: {profil: modern}");
    await_findings(&replica, "profil`", true);
    assert!(!old() && inspect(&client, address, NAME).is_ok());

    let write = |balancers: &str| {
        _ = cluster
            .site
            .write("own.yaml", format!("tls: {{profile: modern}}\ntickets: {{enabled: false}}\n{balancers}"))
    };
    write("accept_proxy_protocol: {from: [192.0.2.1/32]}");
    wait_until("only the balancer gets in", || inspect(&client, address, NAME).is_err());
    write("");
    await_findings(&replica, "write `accept_proxy_protocol: none`", true);
    assert!(inspect(&client, address, NAME).is_err());
    write("accept_proxy_protocol: none");
    wait_until("clients come directly", || inspect(&client, address, NAME).is_ok());
}
