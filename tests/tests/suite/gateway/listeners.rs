use handclasp_tests::manifest::*;

use super::*;

#[test]
fn the_listener_chooses_the_certificate_even_if_no_san_matches() {
    let [exact, wild, rest] = ["x.test", "y.test", "z.test"].map(|name| leaf(&[name]));
    let listeners = [
        https("rest", 443, "", "rest"),
        https("wild", 443, "*.a.test", "wild"),
        https("exact", 443, "b.a.test", "exact"),
    ];
    let applied = apply(&[
        gateway(&listeners, ""),
        secret("exact", &exact),
        secret("wild", &wild),
        secret("rest", &rest),
    ]);
    for (name, leaf) in [("b.a.test", &exact), ("c.b.a.test", &wild), ("a.test", &rest), (NO_SNI, &rest)] {
        applied.assert_serves(443, name, leaf);
    }
    assert_conditions(
        applied.status("edge"),
        "Accepted=True/Accepted Programmed=True/Programmed ResolvedRefs=True/ResolvedRefs",
    );
    assert_conditions(applied.listener("exact"), HEALTHY);
    assert_eq!((applied.count("http_routing_not_done"), applied.diagnostics.has_errors()), (1, false));
}

#[test]
fn of_several_references_the_longest_match_is_served_and_a_bad_one_fails_alone() {
    let [wild, exact] = ["*.a.test", "b.a.test"].map(|name| leaf(&[name]));
    let web = listener(
        "web",
        "HTTPS",
        443,
        "",
        "tls: {certificateRefs: [{name: gone}, {name: wild}, {name: exact}]}",
    );
    let applied = apply(&[gateway(&[web], ""), secret("wild", &wild), secret("exact", &exact)]);
    applied.assert_serves(443, "b.a.test", &exact);
    applied.assert_serves(443, "c.a.test", &wild);
    assert_conditions(
        applied.listener("web"),
        "Programmed=True/Programmed ResolvedRefs=False/InvalidCertificateRef",
    );
}

#[test]
fn a_listener_with_an_invalid_certificate_keeps_its_names_from_a_broader_one() {
    let good = leaf(&["a.test"]);
    let mismatched = Leaf { key_pem: leaf(&[]).key_pem, ..good.clone() };
    let references = [
        "name: missing",
        "name: good, group: other.test",
        "name: good, kind: ConfigMap",
        "name: malformed",
        "name: not-base64",
        "name: keyless",
        "name: mismatched",
    ];
    for reference in references {
        let bad =
            listener("bad", "HTTPS", 443, "a.test", &format!("tls: {{certificateRefs: [{{{reference}}}]}}"));
        let applied = apply(&[
            gateway(&[bad, https("rest", 443, "", "good")], ""),
            secret("good", &good),
            secret("mismatched", &mismatched),
            object("v1", "Secret", "malformed", "data: {tls.crt: SGVsbG8=, tls.key: SGVsbG8=}"),
            object("v1", "Secret", "not-base64", "data: {tls.crt: '!', tls.key: '!'}"),
            secret("keyless", &good).replace("tls.key", "key"),
        ]);
        assert_conditions(
            applied.listener("bad"),
            "ResolvedRefs=False/InvalidCertificateRef Programmed=False/Invalid",
        );
        assert_conditions(
            applied.status("edge"),
            "Accepted=True/ListenersNotValid ResolvedRefs=False/ListenersNotResolved",
        );
        assert_eq!(applied.listener("bad")["supportedKinds"].as_array().map(Vec::len), Some(0));
        applied.assert_closes(443, "a.test");
        applied.assert_serves(443, "b.test", &good);
        assert!(applied.diagnostics.has_errors());
    }
}

#[test]
fn a_secret_in_another_namespace_needs_a_grant_that_fits_in_every_field() {
    let leaf = leaf(&["a.test"]);
    let with = |more: String| apply(&[gateway(&[https("web", 443, "", "certs/a")], ""), more]);
    let exact = grant("certs/g", "Gateway", "default", "kind: Secret, name: a");
    for fitting in [exact.clone(), grant("certs/g", "Gateway", "default", "kind: Secret")] {
        let applied = with(fitting + &secret("certs/a", &leaf));
        assert_conditions(applied.listener("web"), HEALTHY);
        applied.assert_serves(443, "a.test", &leaf);
    }
    let unfit = [
        String::new(),
        grant("default/g", "Gateway", "default", "kind: Secret"),
        grant("certs/g", "ListenerSet", "default", "kind: Secret"),
        grant("certs/g", "Gateway", "other", "kind: Secret"),
        grant("certs/g", "Gateway", "default", "kind: ConfigMap"),
        grant("certs/g", "Gateway", "default", "kind: Secret, name: b"),
        grant("certs/g", "Gateway", "default", "kind: Secret, name: [b]"),
        grant("certs/g", "Gateway", "default", "kind: Secret, names: [b]"),
        grant("certs/g", "Gateway", "default", "kind: Secret, name: null"),
        exact.replace("group: ''", "group: other.test"),
        exact.replace("group: gateway.networking.k8s.io", "group: other.test"),
    ];
    // The reason is the same whether or not the Secret exists.
    for (grant, secret) in
        unfit.iter().flat_map(|grant| [(grant, secret("certs/a", &leaf)), (grant, String::new())])
    {
        let applied = with(secret + grant);
        assert_conditions(applied.listener("web"), "ResolvedRefs=False/RefNotPermitted");
        applied.assert_closes(443, "a.test");
    }
}

#[test]
fn inside_a_gateway_no_conflicting_listener_wins() {
    let conflicting = [
        https("one", 443, "a.test", "cert"),
        https("two", 443, "a.test", "cert"),
        https("https", 444, "a.test", "cert"),
        passthrough("tls", 444, "b.test"),
        https("beside-tcp", 445, "a.test", "cert"),
        listener("tcp", "TCP", 445, "", ""),
    ];
    assert_conditions(
        apply(&[gateway(&conflicting, ""), cert()]).status("edge"),
        "Accepted=False/ListenersNotValid Programmed=False/Invalid",
    );

    let others = [https("wild", 443, "*.test", "cert"), listener("quic", "UDP", 443, "", "")];
    let applied = apply(&[gateway(&[&conflicting[..], &others].concat(), ""), cert()]);
    for name in ["one", "two"] {
        assert_conditions(
            applied.listener(name),
            "Conflicted=True/HostnameConflict Accepted=False/HostnameConflict",
        );
    }
    for name in ["https", "tls", "beside-tcp", "tcp"] {
        assert_conditions(
            applied.listener(name),
            "Conflicted=True/ProtocolConflict Accepted=False/ProtocolConflict",
        );
    }
    assert_conditions(applied.listener("wild"), HEALTHY);
    assert_conditions(
        applied.listener("quic"),
        "Accepted=False/UnsupportedProtocol Programmed=False/Invalid",
    );
    assert_conditions(applied.status("edge"), "Accepted=True/ListenersNotValid Programmed=True/Programmed");
    [443, 444, 445].into_iter().for_each(|port| applied.assert_closes(port, "a.test"));
    assert_eq!(applied.count("listeners_not_opened"), 1);
}

#[test]
fn a_listener_that_the_api_would_reject_does_not_serve() {
    let tls = |body: &str| listener("bad", "HTTPS", 443, "a.test", body);
    let refs = "certificateRefs: [{name: cert}]";
    let reserving = [
        https("bad", 443, "A.test", "cert"),
        https("bad", 443, "a.test.", "cert"),
        tls(""),
        tls("tls: {}"),
        tls("tls: {options: {vendor.test/cert: x}}"),
        tls("tls: {mode: Passthrough}"),
        tls(&format!("tls: {{mode: terminate, {refs}}}")),
        tls(&format!("tls: {{{refs}, clientValidation: {{}}}}")),
        tls(&format!("tls: {{{refs}, routeOverride: {{certificate: Allow}}}}")),
        tls("tls: {certificateRefs: [{name: cert, namepsace: other}]}"),
    ];
    for bad in reserving {
        let applied = apply(&[gateway(&[bad, https("rest", 443, "", "cert")], ""), cert()]);
        assert_conditions(
            applied.listener("bad"),
            "Accepted=False/UnsupportedValue Programmed=False/Invalid",
        );
        assert_conditions(applied.listener("rest"), HEALTHY);
        applied.assert_closes(443, "a.test");
    }
    let nameless = ["*", "f*.test", "10.0.0.1"].map(|hostname| https("bad", 443, hostname, "cert"));
    for bad in
        nameless.into_iter().chain([https("bad", 0, "", "cert"), listener("bad", "HTTP", 80, "", "tls: {}")])
    {
        let applied = apply(&[gateway(&[bad], ""), cert()]);
        assert_conditions(applied.listener("bad"), "Accepted=False/UnsupportedValue");
        assert!(applied.engine.ports().is_empty());
    }
    let applied = apply(&[gateway(&[listener("bad", "SCTP", 1, "", "")], "")]);
    assert_conditions(applied.listener("bad"), "Accepted=False/UnsupportedProtocol");
    let twins = apply(&[gateway(&[https("twin", 1, "", "cert"), https("twin", 2, "", "cert")], ""), cert()]);
    assert_conditions(twins.status("edge"), "Accepted=False/ListenersNotValid");
}

#[test]
fn overlaps_are_flagged_on_both_listeners_and_nowhere_else() {
    let listeners = [
        https("host-a", 1, "a.x.test", "one"),
        https("host-b", 1, "*.x.test", "two"),
        https("apart", 1, "a.y.test", "deep"),
        https("cert-a", 2, "a.x.test", "exact"),
        https("cert-b", 2, "b.y.test", "wild"),
        https("two-labels", 2, "c.y.test", "deep"),
        https("both-a", 3, "a.x.test", "exact"),
        https("both-b", 3, "", "wild"),
        https("alone", 4, "a.x.test", "wild"),
    ];
    let names = [
        ("one", "one.test"),
        ("two", "two.test"),
        ("exact", "a.x.test"),
        ("wild", "*.x.test"),
        ("deep", "a.b.x.test"),
    ];
    let applied =
        apply(&[gateway(&listeners, ""), names.map(|(name, san)| secret(name, &leaf(&[san]))).concat()]);
    for name in ["host-a", "host-b"] {
        assert_conditions(
            applied.listener(name),
            &format!("{HEALTHY} OverlappingTLSConfig=True/OverlappingHostnames"),
        );
    }
    for name in ["cert-a", "cert-b", "both-a", "both-b"] {
        assert_conditions(
            applied.listener(name),
            &format!("{HEALTHY} OverlappingTLSConfig=True/OverlappingCertificates"),
        );
    }
    for name in ["apart", "two-labels", "alone"] {
        assert!(!has_condition(applied.listener(name), "OverlappingTLSConfig"), "{name}");
    }
    assert!(!applied.diagnostics.has_errors());
}
