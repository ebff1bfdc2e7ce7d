//! Whether a request's Host belongs on the connection that carries it.

use handclasp::HostCheck::{Misdirected, Serve, Unknown};
use handclasp::config::{Config, ListenerConfig, ListenerMode, PortConfig};
use handclasp::{Engine, Session};
use handclasp_tests::client::Client;
use handclasp_tests::pair::connect;
use handclasp_tests::pki::Ca;

/// An empty name is the listener with no hostname.
fn listener(hostname: &str) -> ListenerConfig {
    let listener =
        ListenerConfig::new().certificate(Ca::new("ca").server(&["*.org", "*.wildcard.org"]).certificate());
    if hostname.is_empty() { listener } else { listener.hostname(hostname.parse().unwrap()) }
}

fn config(listeners: impl IntoIterator<Item = ListenerConfig>) -> Config {
    handclasp_tests::config([listeners.into_iter().fold(PortConfig::named("p"), PortConfig::listener)])
}

fn session(engine: &Engine, sni: &str) -> Session {
    connect(&engine.ports()[0], &Client::default(), sni).unwrap().session().clone()
}

/// The cases of the Gateway API's conformance test for misdirected requests.
#[test]
fn the_gateway_api_cases_get_their_status() {
    let hostnames = ["", "second-example.org", "*.wildcard.org", "fourth-example.wildcard.org"];
    let engine = Engine::new(config(hostnames.map(listener))).unwrap();
    for (sni, host, expected) in [
        ("example.org", "example.org", 200),
        ("example.org", "second-example.org", 421),
        ("example.org", "unknown-example.org", 404),
        ("second-example.org", "second-example.org", 200),
        ("second-example.org", "example.org", 421),
        ("second-example.org", "unknown-example.org", 421),
        ("third-example.wildcard.org", "third-example.wildcard.org", 200),
        ("third-example.wildcard.org", "fith-example.wildcard.org", 200),
        ("third-example.wildcard.org", "fourth-example.wildcard.org", 421),
        ("third-example.wildcard.org", "second-example.org", 421),
        ("third-example.wildcard.org", "unknown-example.org", 421),
        ("fourth-example.wildcard.org", "fourth-example.wildcard.org", 200),
        ("fourth-example.wildcard.org", "fith-example.wildcard.org", 421),
        ("unknown-example.org", "example.org", 200),
        ("unknown-example.org", "unknown-example.org", 404),
    ] {
        let session = session(&engine, sni);
        // Routing is the proxy's part: the listener with no hostname has a route for example.org alone.
        let routed = session.listener().hostname().is_some() || host == "example.org";
        let status = match session.check_host(host) {
            Serve if routed => 200,
            Serve => 404,
            Misdirected => 421,
            Unknown => panic!("the listener with no hostname takes {host}"),
        };
        assert_eq!(status, expected, "{sni} {host}");
    }
}

#[test]
fn a_host_is_read_as_the_handshake_reads_a_name() {
    let engine = Engine::new(config(["*.x.test", "b.x.test"].map(listener))).unwrap();
    let session = session(&engine, "a.x.test");
    for host in ["c.x.test", "deep.c.x.test", "C.X.test.:8443", "c.x.test:"] {
        assert_eq!(session.check_host(host), Serve, "{host}");
    }
    for host in ["b.x.test", "B.x.test", "b.x.test.", "b.x.test.:443"] {
        assert_eq!(session.check_host(host), Misdirected, "{host}");
    }
    let malformed = [
        "",
        "*.x.test",
        "u@c.x.test",
        "c.x.test/",
        "c.x.test:x",
        "c.x.test:1:2",
        "[c.x.test]",
        " b.x.test",
        "%62.x.test",
        "b.x.test..",
    ];
    for host in ["x.test", "other.test", "127.0.0.1", "[::1]:443"].into_iter().chain(malformed) {
        assert_eq!(session.check_host(host), Unknown, "{host}");
    }
    assert_eq!(session.check_host(b"\xff.x.test"), Unknown);
}

#[test]
fn an_address_belongs_to_the_listener_with_no_hostname() {
    let engine = Engine::new(config(["", "a.test"].map(listener))).unwrap();
    for host in ["127.0.0.1", "127.0.0.1:8443", "[::1]", "[::1]:8443"] {
        assert_eq!(
            ["127.0.0.1", "a.test"].map(|sni| session(&engine, sni).check_host(host)),
            [Serve, Misdirected]
        );
    }
}

#[test]
fn the_answer_follows_reloads() {
    let engine = Engine::new(config([listener("*.x.test")])).unwrap();
    let session = session(&engine, "a.x.test");
    let after = |listeners: Vec<ListenerConfig>| {
        assert!(!engine.reload(config(listeners)).has_errors());
        ["a.x.test", "b.x.test"].map(|host| session.check_host(host))
    };
    assert_eq!(after(vec![listener("b.x.test"), listener("*.x.test").name("renamed")]), [Serve, Misdirected]);
    assert_eq!(after(vec![listener("b.x.test")]), [Unknown, Misdirected]);
    let closed = ListenerConfig::new().hostname("*.x.test".parse().unwrap()).mode(ListenerMode::Close);
    assert_eq!(after(vec![closed, listener("")]), [Misdirected, Misdirected]);
}
