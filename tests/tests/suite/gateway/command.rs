//! `check` and `explain` on manifests.

use handclasp_tests::manifest::*;
use handclasp_tests::serve::Site;

use super::*;

#[test]
fn check_lists_each_objects_status_and_exits_1_on_a_fault() {
    let site = Site::new();
    let listeners = [
        https("web", 443, "a.test", "cert"),
        https("more", 443, "b.test", "cert"),
        passthrough("db", 5432, ""),
    ];
    site.write(
        "edge.yaml",
        gateway(&listeners, "") + &tls_route("route", "db", &["db.test"], "{name: db, port: 5432}"),
    );
    site.write("cert.yaml", cert());
    let check = |more: &[&str]| {
        let (code, out, _) =
            site.run(&[&["check", "--json", "--gateway", "edge.yaml", "cert.yaml"], more].concat());
        (code, serde_json::from_str::<Value>(&out).unwrap())
    };
    let (code, report) = check(&[]);
    let [gateway, route] = &report["objects"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!((code, &gateway["kind"], &route["metadata"]["name"]), (1, &"Gateway".into(), &"route".into()));
    assert_conditions(&gateway["status"]["listeners"][0], HEALTHY);
    assert_conditions(&route["status"]["parents"][0], "ResolvedRefs=False/BackendNotFound");

    let (code, report) = check(&["--resolve", "default/db:5432=127.0.0.1:1"]);
    assert_eq!((code, report.to_string().matches("no HTTP is routed").count()), (0, 1));
    let (code, report) = check(&["--port-map", "443=5432"]);
    assert_eq!((code, report["objects"].as_array().unwrap().len()), (1, 2));
}

#[test]
fn explain_knows_a_mapped_port_by_the_gateways_number() {
    let site = Site::new();
    site.write(
        "all.yaml",
        gateway(&[https("web", 443, "*.a.test", "cert"), https("broken", 443, "b.a.test", "gone")], "")
            + &cert(),
    );
    for (sni, name, mode) in [("c.a.test", "web", "terminate"), ("b.a.test", "broken", "close")] {
        let (_, out, _) = site.run(&[
            "explain",
            "--gateway",
            "all.yaml",
            "--port-map",
            "443=8443",
            "--port",
            "443",
            "--sni",
            sni,
            "--json",
        ]);
        let answer: Value = serde_json::from_str(&out).unwrap();
        assert_eq!([&answer["listener"]["name"], &answer["listener"]["mode"]], [name, mode]);
    }
}

#[test]
fn a_flag_that_would_do_nothing_or_is_malformed_is_a_usage_error() {
    for flags in [
        "--config c.yaml --backend builtin:ok",
        "--config c.yaml --port-map 443=8443",
        "--config c.yaml --refuse-weaker-tls",
        "--cert-file a.pem --bind 127.0.0.1",
        "--gateway g.yaml --client-ca-file ca.pem",
        "--gateway g.yaml --port-map 443:8443",
        "--gateway g.yaml --resolve db=127.0.0.1:1",
    ] {
        assert_eq!(
            Site::new().run(&Vec::from_iter(["check"].into_iter().chain(flags.split(' ')))).0,
            2,
            "{flags}"
        );
    }
}

#[test]
fn slips_that_would_pass_unseen_are_pointed_out() {
    let (site, ca) = (Site::new(), Ca::new("clients"));
    let edge = gateway(&[https("web", 443, "a.test", "misspelt")], &frontend(&validation(&["cas"], ""), &[]));
    site.write("all.yaml", edge + &config_map("cas", &ca) + &api("TlsRoute", "route", ""));
    let flags = ["--gateway", "all.yaml", "--resolve", "shop/db:5432=127.0.0.1:1", "--json"];
    let report: Value = site.run(&[&["check"], &flags[..]].concat()).1.parse().unwrap();
    let codes = Vec::from_iter(report["diagnostics"].as_array().unwrap().iter().map(|each| &each["code"]));
    assert!(
        ["misspelt_kind", "resolve_without_effect"].iter().all(|code| codes.iter().any(|each| each == code)),
        "{codes:?}"
    );

    let answer: Value = site.run(&[&["explain", "--sni", "a.test"], &flags[..]].concat()).1.parse().unwrap();
    assert_eq!([&answer["outcome"], &answer["port"]["client_validation"]["mode"]], ["refuse", "require"]);
}

#[test]
fn a_controller_signs_statuses_with_its_own_name() {
    let mut manifests = Manifests::new();
    let documents = gateway(&[passthrough("db", 443, "")], "") + &tls_route("route", "db", &["db.test"], "");
    manifests.add(documents, "test.yaml").unwrap();
    let translation = manifests.translate(&Options::new().controller_name("example.net/edge")).unwrap();
    let route: Value = translation.statuses[1].to_json().parse().unwrap();
    assert_eq!(route["status"]["parents"][0]["controllerName"], "example.net/edge");
}
