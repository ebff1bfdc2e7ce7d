//! Which port a name leads to.

use std::net::SocketAddr;
use std::ops::ControlFlow;

use handclasp::config::{
    CertificateConfig, ClientMode, ClientValidation, Config, ListenerConfig, ListenerMode, PortConfig,
    ProxyProtocol,
};
use handclasp::{Engine, FailureKind, Group, Moment, Profile, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::config;
use handclasp_tests::mtls::outcome;
use handclasp_tests::pair::{Meeting, connect};
use handclasp_tests::tenant::{Tenant, delegating, front};

use super::{EDGE, Edge, NONE, errors, says, start};

#[test]
fn both_the_front_and_the_tenant_must_ask_for_it() {
    let a = Tenant::new("a");
    let unwilling = PortConfig::named(EDGE).certificate(a.server.certificate());
    let engine = Engine::new(config([unwilling, a.port(EDGE)])).unwrap();
    assert_eq!(errors(&engine.diagnostics()), ["a: no_front"]);
    assert!(engine.port("a").is_none());

    let ordinary = PortConfig::named("a").listener(a.listener());
    let engine = Engine::new(config([front(EDGE), ordinary.clone()])).unwrap();
    assert_eq!(says(&engine, &a.client(), &a.host), "refused unknown_name");
    assert_eq!(errors(&engine.put_port(ordinary)), ["a: not_a_tenant"]);
    assert_eq!(errors(&engine.put_port(a.port(EDGE))), ["a: duplicate_port_name"]);
    assert!(!engine.remove_port("a") && !engine.remove_port(EDGE) && engine.ports().len() == 2);
}

#[test]
fn a_listener_that_delegates_serves_nothing_itself() {
    let with_own = delegating("*.saas.test").certificate(CertificateConfig::combined("site.pem"));
    let found = Config::builder().port(PortConfig::named(EDGE).listener(with_own)).build().unwrap_err();
    assert_eq!(errors(&found), ["edge: invalid_tenant"]);
}

#[test]
fn a_tenant_has_only_delegated_names_and_no_socket_and_no_tenants() {
    let (edge, c) = (Edge::new(), Tenant::new("c"));
    let named = |hostname: &str| c.listener().hostname(hostname.parse().unwrap());
    let balancers = ProxyProtocol::from_networks(["10.0.0.1"]).unwrap();
    let cases = [
        (c.bare(EDGE).listener(named("www.test")), "name_not_delegated"),
        (c.bare(EDGE).listener(named("saas.test")), "name_not_delegated"),
        (c.bare(EDGE).listener(named("*.test")), "name_not_delegated"),
        (c.port(EDGE).certificate(c.server.certificate()), "name_not_delegated"),
        (c.port(EDGE).listener(delegating("*.c.saas.test")), "name_not_delegated"),
        (c.port("a"), "no_front"),
        (c.port("c"), "no_front"),
        (c.port(EDGE).listen("127.0.0.1:0".parse().unwrap()), "invalid_tenant"),
        (c.port(EDGE).accept_proxy_protocol(balancers), "invalid_tenant"),
        (c.bare(EDGE), "no_listeners"),
        (c.port(EDGE).listener(named("A.saas.test.")), "overlapping_tenants"),
        (c.port(EDGE).listener(named("*.saas.test")), "overlapping_tenants"),
    ];
    for (tenant, code) in cases {
        assert_eq!(edge.put(tenant.clone()), [format!("c: {code}")]);
        assert_eq!(edge.reload([tenant, edge.a.port(EDGE), edge.b.port(EDGE)]), [format!("c: {code}")]);
        assert_eq!(edge.says(&c.client(), &c.host), "refused unknown_name");
        assert_eq!(edge.says(&edge.a.client(), &edge.a.host), "verified");
    }
}

#[test]
fn a_wildcard_overlaps_all_below_it_and_nothing_beside_it() {
    let (edge, c, d) = (Edge::new(), Tenant::new("c"), Tenant::new("d"));
    let with = |tenant: &Tenant, hostname: &str| {
        tenant.bare(EDGE).listener(tenant.listener().hostname(hostname.parse().unwrap()))
    };
    assert_eq!(edge.put(with(&c, "*.c.saas.test")), NONE);
    for (hostname, overlaps) in [
        ("x.c.saas.test", true),
        ("x.y.c.saas.test", true),
        ("*.y.c.saas.test", true),
        ("*.c.saas.test", true),
        ("c.saas.test", false),
        ("x.cc.saas.test", false),
        ("*.c-c.saas.test", false),
        ("*.a.saas.test", false),
    ] {
        assert_eq!(
            edge.put(with(&d, hostname)).contains(&"d: overlapping_tenants".into()),
            overlaps,
            "{hostname}"
        );
    }
    assert_eq!(edge.session(&Client::default(), "x.y.c.saas.test").port().name(), "c");
}

#[test]
fn a_name_that_two_newcomers_ask_for_goes_to_neither_whatever_their_order() {
    let (a, b, c) = (Tenant::new("a"), Tenant::new("b"), Tenant::new("c"));
    let ports = [a.port(EDGE), b.port(EDGE).listener(a.listener()), c.port(EDGE)];
    for ports in [ports.to_vec(), ports.into_iter().rev().collect()] {
        let engine = start(ports);
        assert_eq!(errors(&engine.diagnostics()), ["a: overlapping_tenants", "b: overlapping_tenants"]);
        assert_eq!(says(&engine, &b.client(), &a.host), "refused unknown_name");
        assert_eq!(says(&engine, &c.client(), &c.host), "verified");
    }
}

#[test]
fn two_tenants_can_swap_names_in_one_reload() {
    let edge = Edge::new();
    let Edge { a, b, .. } = &edge;
    let taking = |tenant: &Tenant, other: &Tenant| {
        tenant
            .bare(EDGE)
            .client_validation(ClientValidation::require(tenant.ca.source()))
            .listener(other.listener())
    };
    assert_eq!(edge.reload([taking(a, b), taking(b, a)]), NONE);
    assert_eq!([edge.says(&a.client(), &b.host), edge.says(&b.client(), &a.host)], ["verified"; 2]);
    assert_eq!(edge.says(&a.client(), &a.host), "refused unknown_issuer");
}

#[test]
fn a_tenant_s_wildcard_covers_none_of_the_front_s_own_names() {
    let a = Tenant::new("a");
    let engine = Engine::new(config([
        front(EDGE).listener(a.listener().hostname("admin.x.saas.test".parse().unwrap()))
    ]))
    .unwrap();
    let put = |hostname: &str| {
        errors(&engine.put_port(a.bare(EDGE).listener(a.listener().hostname(hostname.parse().unwrap()))))
    };
    assert_eq!(
        ["*.saas.test", "*.x.saas.test", "admin.x.saas.test"].map(put),
        [["a: name_not_delegated"]; 3]
    );
    assert_eq!(["x.saas.test", "*.y.saas.test", "*.admin.x.saas.test"].map(put), [NONE; 3]);
}

#[test]
fn the_front_s_balancers_are_not_bypassed_by_way_of_another_port() {
    let (a, now) = (Tenant::new("a"), Moment::now());
    let behind = |port: PortConfig, network| {
        port.accept_proxy_protocol(ProxyProtocol::from_networks([network]).unwrap())
    };
    let others = [
        PortConfig::named("bare").listener(a.listener()),
        behind(PortConfig::named("lax").listener(a.listener()), "0.0.0.0/0"),
    ];
    let engine =
        Engine::new(config([behind(front(EDGE), "10.0.0.0/8"), a.port(EDGE)].into_iter().chain(others)))
            .unwrap();
    let (port, stranger) = (|name| engine.port(name).unwrap(), "192.0.2.1:1".parse::<SocketAddr>().unwrap());
    let read_on = |name| match port(name).read_proxy_header(stranger, now).unwrap() {
        ControlFlow::Break(remote) => remote,
        ControlFlow::Continue(reader) => reader
            .receive(&mut &b"PROXY TCP4 10.0.0.1 10.0.0.2 1 443\r\n"[..], now)
            .unwrap()
            .break_value()
            .unwrap(),
    };
    for (name, remote) in [(EDGE, read_on("bare")), (EDGE, read_on("lax")), ("a", stranger.into())] {
        let mut hello = handclasp_tests::pair::take_output(&mut a.client().start(&a.host));
        let failure =
            port(name).handshake(remote, now).receive(&mut hello, now, &mut Vec::new()).unwrap_err();
        assert_eq!(failure.kind(), FailureKind::UntrustedProxy);
    }
}

#[test]
fn without_sni_no_tenant_is_reached() {
    let a = Tenant::new("a");
    let any_name = PortConfig::named(EDGE).listener(ListenerConfig::new().mode(ListenerMode::Delegate));
    let engine = Engine::new(config([any_name, a.port(EDGE)])).unwrap();
    assert_eq!(says(&engine, &a.client(), &a.host), "verified");
    assert_eq!(says(&engine, &a.client(), "127.0.0.1"), "refused unknown_name");
}

#[test]
fn a_delegated_name_never_falls_to_a_broader_listener() {
    let (edge, anyone) = (Edge::new(), Client::default());
    assert_eq!(edge.says(&anyone, "www.test"), "none");
    assert_eq!(edge.says(&anyone, "never.saas.test"), "refused unknown_name");
    edge.engine.remove_port("a");
    assert_eq!(edge.reload([]), NONE);
    for engine in [&edge.engine, &start([])] {
        assert_eq!(
            [&edge.a, &edge.b].map(|tenant| says(engine, &anyone, &tenant.host)),
            ["refused unknown_name"; 2]
        );
    }

    // Nor by a file that stops before the listener that delegates, even after one that has lost the broader one too.
    let own = PortConfig::named(EDGE).certificate(edge.a.server.certificate());
    let narrow = PortConfig::named(EDGE).listener(edge.a.listener().hostname("w.test".parse().unwrap()));
    assert_eq!(errors(&edge.engine.reload(config([own.clone()]))), ["edge: weakened_by_omission"]);
    assert_eq!(errors(&edge.engine.reload(config([narrow]))), NONE);
    assert_eq!(errors(&edge.engine.reload(config([own.clone()]))), ["edge: weakened_by_omission"]);
    assert_eq!(edge.says(&anyone, &edge.a.host), "refused unknown_name");
    let closed = own.clone().listener(delegating("*.saas.test").mode(ListenerMode::Close));
    assert_eq!([closed, own].map(|port| errors(&edge.engine.reload(config([port])))), [NONE; 2]);
}

#[test]
fn a_name_that_moves_during_a_handshake_admits_no_one() {
    type Move = fn(&Edge);
    let to_another: Move = |edge| {
        edge.engine.remove_port("a");
        assert_eq!(edge.put(edge.a.port(EDGE).name("heir")), NONE);
    };
    let to_a_namesake: Move = |edge| {
        edge.engine.remove_port("a");
        assert_eq!(edge.put(edge.a.port(EDGE)), NONE);
    };
    let to_the_front: Move = |edge| {
        let wide = edge.a.port(EDGE).listener(edge.a.listener().hostname("*.a.saas.test".parse().unwrap()));
        let own = front(EDGE).listener(edge.a.listener().hostname("x.a.saas.test".parse().unwrap()));
        let own = own.client_validation(ClientValidation::default());
        assert_eq!(errors(&edge.engine.reload(config([own, wide]))), ["a: name_not_delegated"]);
    };
    for (change, host) in
        [(to_another, "a.saas.test"), (to_a_namesake, "a.saas.test"), (to_the_front, "x.a.saas.test")]
    {
        // At the pause, after our first flight, and after a retry.
        for (offer, is_at_pause) in [
            (Offer::default(), true),
            (Offer::only(Version::Tls12), false),
            (Offer::groups(&[Group::X25519, Group::X25519MlKem768]), false),
        ] {
            let edge = Edge::new();
            assert_eq!(
                edge.put(
                    edge.a.port(EDGE).listener(edge.a.listener().hostname("*.a.saas.test".parse().unwrap()))
                ),
                NONE
            );
            let meeting =
                Meeting::new(&edge.port(), &offer.client().presenting(&edge.a.member), host, Moment::now());
            let greeted = meeting.greet(|_| {
                if is_at_pause {
                    change(&edge)
                }
            });
            let result = greeted.inspect(|_| change(&edge)).and_then(Meeting::finish);
            assert_eq!(outcome(&result), "refused policy_changed", "{host}");
        }
    }
}

#[test]
fn a_name_that_becomes_a_tenant_s_during_the_front_s_handshake_admits_no_one() {
    let a = Tenant::new("a");
    let engine = Engine::new(config([PortConfig::named(EDGE).certificate(a.server.certificate())])).unwrap();
    let meeting =
        Meeting::new(&engine.ports()[0], &Client::default(), &a.host, Moment::now()).greet(|_| {}).unwrap();
    assert!(engine.reload(config([front(EDGE), a.port(EDGE)])).is_empty());
    assert_eq!(outcome(&meeting.finish()), "refused policy_changed");
}

#[test]
fn a_second_hello_must_repeat_the_name() {
    let edge = Edge::new();
    let client = Offer::groups(&[Group::X25519, Group::X25519MlKem768]).client().presenting(&edge.b.member);
    let (mut tls, now, mut out) = (client.start(&edge.a.host), Moment::now(), Vec::new());
    let first = edge.port().handshake(None, now).receive(
        &mut handclasp_tests::pair::take_output(&mut tls),
        now,
        &mut out,
    );
    let handclasp::Step::Hello(hello) = first.unwrap() else { panic!("no hello") };
    let handshake = hello.accept(now, &mut out).unwrap();
    handclasp_tests::pair::deliver(&mut tls, &out, &mut Vec::new()).unwrap();

    let mut second = handclasp_tests::pair::take_output(&mut tls);
    let at = second.windows(edge.a.host.len()).position(|each| each == edge.a.host.as_bytes()).unwrap();
    second[at] = b'b';
    let failure = handshake.receive(&mut second, now, &mut out).unwrap_err();
    assert_eq!((failure.kind(), failure.port().name()), (FailureKind::Protocol, "a"));
}

#[test]
fn a_tenant_takes_the_profile_and_alpn_of_its_front_unless_it_has_its_own() {
    let (a, b) = (Tenant::new("a"), Tenant::new("b"));
    let open = ClientValidation::new(ClientMode::None);
    let own = b.port(EDGE).client_validation(open).profile(Profile::intermediate()).alpn(["own"]);
    let engine =
        Engine::new(config([front(EDGE).profile(Profile::modern()).alpn(["h2"]), a.port(EDGE), own]))
            .unwrap();
    let old = Offer { alpn: vec!["h2", "own"], ..Offer::only(Version::Tls12) };
    assert_eq!(says(&engine, &old.client().presenting(&a.member), &a.host), "refused no_common_version");
    let new = Offer { versions: vec![Version::Tls13], ..old.clone() };
    for (offer, tenant, alpn) in [(new, &a, "h2"), (old, &b, "own")] {
        let pair =
            connect(&engine.ports()[0], &offer.client().presenting(&tenant.member), &tenant.host).unwrap();
        assert_eq!(pair.session().alpn(), Some(alpn.as_bytes()));
    }
}
