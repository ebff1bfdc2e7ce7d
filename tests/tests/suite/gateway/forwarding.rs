//! A listener's own backend, and its PROXY header.

use handclasp_tests::manifest::*;

use super::*;

const PROXY: (&str, &str) = ("send-proxy-protocol", "true");

/// Where the clients of `name` go, and whether a header goes first.
fn way(applied: &Applied, port: u16, name: &str) -> String {
    let listener = applied.port(port).listener_for(Some(&name.parse().unwrap())).unwrap();
    let backend = &listener.backends()[0];
    let [header, tls] = [(listener.sends_proxy_protocol(), " proxy"), (backend.tls().is_some(), " tls")]
        .map(|(is, word)| if is { word } else { "" });
    format!("{}{header}{tls}", backend.address())
}

#[test]
fn each_listener_leads_to_the_service_that_it_names_in_its_own_namespace() {
    let own = |name: &str, secret| {
        with_options(https(name, 443, &format!("{name}.test"), secret), &[("backend", "app:443")])
    };
    let applied = apply(&[
        gateway(
            &[
                with_options(https("web", 443, "web.test", "cert"), &[("backend", " web:443 "), PROXY]),
                https("shared", 443, "shared.test", "cert"),
                own("app", "cert"),
                with_options(terminate("db", 444, "", "cert"), &[("backend", "web:443"), PROXY]),
            ],
            "allowedListeners: {namespaces: {from: All}}",
        ),
        listener_set("shop/set", &[own("shop", "own")]),
        tls_route("db", "db", &["db.test"], "{name: db, port: 443}"),
        backend_policy(
            "app",
            "name: app",
            "validation: {hostname: app.test, wellKnownCACertificates: System}",
        ),
        [
            cert(),
            secret("shop/own", &leaf(&["shop.test"])),
            ["web", "app", "db", "shop/app"].map(service).concat(),
        ]
        .concat(),
    ]);
    for (port, name, expected) in [
        (443, "web.test", "web.default.svc:443 proxy"),
        (443, "shared.test", "builtin:inspect"),
        (443, "app.test", "app.default.svc:443 tls"),
        (443, "shop.test", "app.shop.svc:443"),
        (444, "db.test", "db.default.svc:443 proxy"),
        (444, "other.test", "web.default.svc:443 proxy"),
    ] {
        assert_eq!(way(&applied, port, name), expected);
    }
    assert_conditions(applied.listener("web"), HEALTHY);
}

#[test]
fn a_slip_closes_its_listener_and_never_falls_to_the_shared_backend() {
    let refused = "Accepted=False/UnsupportedValue";
    for (option, expected) in [
        (("backend", "absent:443"), "ResolvedRefs=False/BackendNotFound"),
        (("backend", "app:80"), "ResolvedRefs=False/BackendNotFound"),
        (("backend", "app"), refused),
        (("backend", "other/app:443"), refused),
        (("backends", "app:443"), refused),
        (("send-proxy-protocol", "v2"), refused),
    ] {
        let listeners =
            [with_options(https("web", 443, "a.test", "cert"), &[option]), https("rest", 443, "", "cert")];
        let applied = apply(&[gateway(&listeners, ""), cert(), service("app")]);
        assert_conditions(applied.listener("web"), &format!("{expected} Programmed=False/Invalid"));
        applied.assert_closes(443, "a.test");
        assert_eq!(way(&applied, 443, "b.test"), "builtin:inspect");
    }
}

#[test]
fn no_listener_lets_clients_write_their_own_header() {
    let run = |ours: &[(&str, &str)], theirs: &[(&str, &str)]| {
        let edge = gateway(
            &[with_options(https("web", 443, "a.test", "cert"), ours), passthrough("other", 853, "")],
            "allowedListeners: {namespaces: {from: All}}",
        );
        let set = listener_set("set", &[with_options(https("own", 443, "b.test", "cert"), theirs)]);
        let applied = in_cluster(
            &[edge, set, cert(), service("app")],
            Options::new().backend("127.0.0.1:80".parse().unwrap()),
        );
        ["web", "set/own"]
            .map(|name| conditions(applied.listener(name)).contains(&"Accepted=True/Accepted".into()))
    };
    let app = ("backend", "app:443");
    assert_eq!(run(&[PROXY], &[]), [true, false]);
    assert_eq!(run(&[PROXY, app], &[app]), [true, false]);
    assert_eq!(run(&[PROXY], &[app]), [true, true]);
    assert_eq!(run(&[], &[PROXY]), [true, false], "a tenant cannot close the Gateway's own");
    assert_eq!(run(&[PROXY], &[PROXY]), [true, true]);
    for slip in [("send-proxy-protocol", "maybe"), ("send-proxy-protocl", "true")] {
        assert_eq!(run(&[slip], &[]), [false, false], "a slip opens no way in");
    }
    assert_eq!(
        run(&[PROXY, ("backend", "app")], &[]),
        [false, true],
        "a broken backend is not the shared one"
    );
}

#[test]
fn no_route_lets_clients_write_their_own_header() {
    for (options, expected) in
        [(&[][..], "Accepted=False/UnsupportedValue"), (&[PROXY], "Accepted=True/Accepted")]
    {
        let listeners = [
            with_options(https("web", 443, "a.test", "cert"), &[PROXY, ("backend", "app:443")]),
            with_options(terminate("tls", 853, "", "cert"), options),
        ];
        let route = tls_route("route", "tls", &["b.test"], "{name: app, port: 443}");
        let applied = in_cluster(&[gateway(&listeners, ""), route, cert(), service("app")], Options::new());
        assert_conditions(&applied.status("route")["parents"][0], expected);
    }
}

#[test]
fn a_service_that_gets_the_header_only_through_a_route_has_no_bare_way_in_either() {
    let run = |options: &[(&str, &str)], hostname| {
        let listeners = [
            with_options(https("web", 443, "a.test", "cert"), &[("backend", "app:443")]),
            terminate("bare", 853, "", "cert"),
            with_options(terminate("sends", 854, "b.test", "cert"), options),
        ];
        let route = |name, hostname| tls_route(name, name, &[hostname], "{name: app, port: 443}");
        let objects = [
            gateway(&listeners, ""),
            route("bare", "b.test"),
            route("sends", hostname),
            cert(),
            service("app"),
        ];
        let applied = in_cluster(&objects, Options::new());
        let of_route = |name| &applied.status(name)["parents"][0];
        [applied.listener("web"), of_route("bare"), of_route("sends")]
            .map(|status| conditions(status).contains(&"Accepted=True/Accepted".into()))
    };
    assert_eq!(run(&[PROXY], "b.test"), [false, false, true]);
    assert_eq!(run(&[], "b.test"), [true, true, true]);
    assert_eq!(run(&[PROXY], "c.test"), [true, true, false], "a route that does not attach closes nothing");
}

#[test]
fn a_fault_on_the_way_with_the_header_opens_no_way_without() {
    let app = object(
        "v1",
        "Service",
        "app",
        "spec: {ports: [{name: a, port: 443, targetPort: 8080}, {name: b, port: 8080}, {name: c, port: 81}]}",
    );
    let is_open = |sender: &[String], port: u16| {
        let listeners = [
            terminate("bare", 853, "", "cert"),
            with_options(terminate("sends", 854, "", "cert"), &[PROXY]),
            https("web", 443, "a.test", "cert"),
        ];
        let bare = tls_route("bare", "bare", &["b.test"], &format!("{{name: app, port: {port}}}"));
        let edge = gateway(&listeners, "allowedListeners: {namespaces: {from: All}}");
        let applied = in_cluster(&[&[edge, bare, cert(), app.clone()], sender].concat(), Options::new());
        conditions(&applied.status("bare")["parents"][0]).contains(&"Accepted=True/Accepted".into())
    };
    let route = |backends| tls_route("sends", "sends", &["b.test"], backends);
    let displaced = with_options(https("own", 443, "a.test", "cert"), &[PROXY, ("backend", "app:443")]);
    assert!(is_open(&[], 443));
    for sender in [
        route("{name: app, port: 443}"),
        route("{name: app, port: 443, weight: 0}"),
        route("{name: app, port: 443, weight: heavy}"),
        listener_set("set", &[displaced]),
    ] {
        let open = [443, 8080, 81].map(|port| is_open(std::slice::from_ref(&sender), port));
        assert_eq!(open, [false, false, true], "{sender}");
    }
}

#[test]
fn a_route_that_multiplies_past_its_namespace_s_room_is_refused_alone() {
    let listeners = Vec::from_iter((0..64).map(|at| terminate(&format!("l{at}"), 1000 + at, "", "cert")));
    let names = Vec::from_iter((0..1000).map(|at| format!("{at}.test")));
    let (names, backends) =
        (Vec::from_iter(names.iter().map(String::as_str)), ["{name: app, port: 443}"; 16]);
    let large = tls_route("large", "", &names, &backends.join(", "));
    let small = tls_route("small", "l0", &["a.test"], backends[0]);
    let applied =
        in_cluster(&[gateway(&listeners, ""), large, small, cert(), service("app")], Options::new());
    assert_conditions(&applied.status("large")["parents"][0], "Accepted=False/UnsupportedValue");
    assert_conditions(&applied.status("small")["parents"][0], "Accepted=True/Accepted");
}

#[test]
fn a_route_says_when_it_is_left_off_a_listener_without_the_header() {
    for (options, is_whole) in [(&[][..], false), (&[PROXY], true)] {
        let listeners = [
            with_options(terminate("one", 853, "", "cert"), options),
            with_options(terminate("two", 854, "", "cert"), &[PROXY]),
        ];
        let route = tls_route("route", "", &["b.test"], "{name: app, port: 443}");
        let applied = in_cluster(&[gateway(&listeners, ""), route, cert(), service("app")], Options::new());
        let found = conditions(&applied.status("route")["parents"][0]);
        assert!(found.contains(&"Accepted=True/Accepted".into()), "{found:?}");
        assert_eq!(
            found.iter().all(|each| !each.contains("AllHostnamesServed=False")),
            is_whole,
            "{found:?}"
        );
    }
}
