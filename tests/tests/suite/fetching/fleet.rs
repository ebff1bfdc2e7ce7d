//! Replicas that share their ACME state, with a CA that reaches only one of them.

use std::net::TcpStream;
use std::process::Command;

use handclasp_tests::pki::Ca;
use handclasp_tests::postgres::Postgres;
use handclasp_tests::serve::get;
use serde_json::json;

use super::*;
use crate::example_runner::Example;

struct Fleet {
    pebble: Pebble,
    challenge: &'static str,
}

impl Fleet {
    fn new(challenge: &'static str) -> Option<Self> {
        let pebble = Pebble::start(&json!({}))?;
        pebble.site.write_leaf("other.pem", &Ca::new("other").server(&["other.test"]));
        Some(Self { pebble, challenge })
    }

    /// The replica called `reached` is the one that the CA reaches.
    fn write(&self, replica: &str, wants_it: bool) {
        let (validated, anywhere) = (self.pebble.validated().to_string(), "127.0.0.1:0");
        let own = if replica == "reached" { &validated } else { anywhere };
        let (tls, settings) = match self.challenge {
            "http-01" => (anywhere, format!(", challenge: http-01, http_listen: '{own}'")),
            _ => (own, String::new()),
        };
        let config = config(&self.pebble, "", "")
            .replace(&validated, tls)
            .replace("state}", &format!("state{settings}}}"));
        let entry = format!("acme: [{NAME}]");
        self.pebble.site.write(
            &format!("{replica}.yaml"),
            config.replace(&entry, if wants_it { &entry } else { "cert_file: other.pem" }),
        );
    }

    fn start(&self, replica: &str, wants_it: bool) -> Process {
        self.write(replica, wants_it);
        self.pebble.site.serve(&[&format!("--config={replica}.yaml"), ADMIN[0], ADMIN[1]])
    }

    fn lease(&self) -> Option<String> {
        fs::read_to_string(stored(&self.pebble, &format!("{NAME}.json"))?).ok()
    }

    fn await_challenge(&self) {
        wait_until("a challenge is pending", || {
            self.lease().is_some_and(|lease| lease.contains("key_authorization"))
        });
    }

    /// All of them end with one certificate, from one order.
    fn assert_agrees(&self, reached: &Process, others: &[&Process]) {
        let first = await_at(others[0].address());
        self.write("reached", true);
        others.iter().chain([&reached]).for_each(|replica| assert_eq!(await_at(replica.address()), first));
        wait_until("the lease is given back", || self.lease().is_none());
        assert_eq!((self.pebble.orders(), self.pebble.counts()), (1, (1, 1)));
    }
}

#[track_caller]
fn await_at(address: SocketAddr) -> CertificateDer<'static> {
    let is_issued = |leaf: &CertificateDer<'_>| leaf.windows(6).any(|part| part == b"Pebble");
    wait_until("it serves what was issued", || served_at(address, NAME).is_some_and(|leaf| is_issued(&leaf)));
    served_at(address, NAME).unwrap()
}

#[test]
fn three_replicas_serve_one_certificate_though_the_ca_reaches_only_one_that_did_not_order() {
    for fleet in ["tls-alpn-01", "http-01"].into_iter().filter_map(Fleet::new) {
        let reached = fleet.start("reached", false);
        let others = ["a", "b"].map(|replica| fleet.start(replica, true));
        fleet.assert_agrees(&reached, &others.each_ref());
        assert!(others.iter().all(|replica| fetches(replica, "acme", "failed") == 0.0));
    }
}

#[test]
fn another_takes_up_the_order_of_one_that_is_killed() {
    let Some(fleet) = Fleet::new("tls-alpn-01") else { return };
    let (reached, holder) = (fleet.start("reached", false), fleet.start("a", true));
    fleet.await_challenge();
    drop(holder);
    fleet.assert_agrees(&reached, &[&fleet.start("b", true)]);
}

#[test]
fn one_that_is_stopped_is_overtaken_and_undoes_nothing_when_it_goes_on() {
    let Some(fleet) = Fleet::new("http-01") else { return };
    let (reached, holder) = (fleet.start("reached", false), fleet.start("a", true));
    fleet.await_challenge();
    holder.signal(Signal::STOP);
    let other = fleet.start("b", true);
    await_at(other.address());
    holder.signal(Signal::CONT);
    fleet.assert_agrees(&reached, &[&other, &holder]);
    assert_eq!((stored(&fleet.pebble, "order.json"), fetches(&holder, "acme", "failed")), (None, 0.0));
}

#[test]
fn one_that_shuts_down_gives_its_lease_back() {
    let Some(fleet) = Fleet::new("tls-alpn-01") else { return };
    let mut holder = fleet.start("a", true);
    fleet.await_challenge();
    holder.signal(Signal::TERM);
    assert!(holder.wait().success() && fleet.lease().is_none());
}

#[test]
fn a_refusal_holds_back_every_replica_until_a_sighup_and_all_then_get_the_certificate() {
    let Some(fleet) = Fleet::new("tls-alpn-01") else { return };
    fleet.start("a", true).wait_for_log("port 443");
    // As after hours of refusals.
    let path = stored(&fleet.pebble, "refusal.json").unwrap();
    let mut refusal: serde_json::Value = fs::read_to_string(&path).unwrap().parse().unwrap();
    refusal["own"]["secs"] = 3600.into();
    fs::write(path, refusal.to_string()).unwrap();
    let orders = fleet.pebble.orders();

    let replicas = ["a", "b", "reached"].map(|replica| fleet.start(replica, true));
    replicas.iter().for_each(|replica| replica.await_metric("fetch_failing{kind=\"acme\"}", 1));
    assert_eq!(fleet.pebble.orders(), orders);
    replicas[0].signal(Signal::HUP);
    for replica in &replicas {
        await_at(replica.address());
        replica.await_metric("fetch_failing{kind=\"acme\"}", 0);
    }
    assert_eq!((fleet.pebble.orders(), stored(&fleet.pebble, "refusal.json")), (orders + 1, None));
}

#[test]
fn certificates_that_share_a_name_take_turns() {
    let Some(pebble) = Pebble::start(&json!({})) else { return };
    let both = format!("{{acme: [a.test, {NAME}]}}, {{acme: [b.test, {NAME}]}}");
    let server = pebble
        .site
        .serve_yaml(&config(&pebble, "", "").replace(&format!("{{acme: [{NAME}]}}"), &both), &ADMIN);
    wait_until("both are issued", || fetches(&server, "acme", "ok") == 2.0);
    assert_eq!((pebble.orders(), fetches(&server, "acme", "failed")), (2, 0.0));
}

#[test]
fn port_80_follows_the_configuration_and_answers_only_what_is_pending() {
    let Some(fleet) = Fleet::new("http-01") else { return };
    let (address, reached) = (fleet.pebble.validated(), fleet.start("reached", false));
    let holder = fleet.start("a", true);
    fleet.await_challenge();
    holder.signal(Signal::STOP);
    let lease: serde_json::Value = fleet.lease().unwrap().parse().unwrap();
    let proof = lease["challenges"][0]["key_authorization"].as_str().unwrap();
    let path = format!("/.well-known/acme-challenge/{}", proof.split('.').next().unwrap());
    let ask = |host: &str, path: &str| {
        let mut socket = TcpStream::connect(address).unwrap();
        std::io::Write::write_all(
            &mut socket,
            format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes(),
        )
        .unwrap();
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        std::io::read_to_string(socket).unwrap()
    };
    wait_until("it is answered", || ask("WWW.example.org:80", &path).ends_with(proof));
    assert!(
        [ask("other.test", &path), ask(NAME, &path[..path.len() - 1])]
            .iter()
            .all(|said| said.contains(" 404 "))
    );
    wait_until("the lease of the dead is over", || ask(NAME, &path).contains(" 404 "));

    let config = fs::read_to_string(fleet.pebble.site.path("reached.yaml")).unwrap();
    fleet.pebble.site.write("reached.yaml", config.replace("http-01", "tls-alpn-01"));
    wait_until("it is closed", || TcpStream::connect(address).is_err());
    reached.wait_for_log("`http_listen` has no effect");
    fleet.write("reached", false);
    wait_until("it is open", || {
        TcpStream::connect(address).is_ok_and(|mut socket| get(&mut socket, "/").is_ok())
    });
}

#[test]
fn replicas_that_share_only_postgresql_order_once_and_outlast_its_restart() {
    let (Some(fleet), Some(mut database)) = (Fleet::new("tls-alpn-01"), Postgres::start()) else { return };
    let connection = database.connection_string();
    let start = |replica: &str, wants_it| {
        fleet.write(replica, wants_it);
        let mut command = Command::new(Example::program("postgres"));
        command.current_dir(fleet.pebble.site.path("")).args([&format!("{replica}.yaml"), &connection]);
        fleet.pebble.site.spawn(command).listening()
    };
    let reached = start("reached", false);
    database.stop();
    reached.wait_for_log("cannot use the storage");
    database.restart();
    let others = ["a", "b"].map(|replica| start(replica, true));
    let first = await_at(others[0].address());
    assert_eq!(await_at(others[1].address()), first);
    drop(reached);
    assert_eq!(served_at(start("reached", true).address(), NAME), Some(first), "from its first connection");
    assert_eq!((fleet.pebble.orders(), fleet.pebble.counts()), (1, (1, 1)));
    assert!(!fleet.pebble.site.path("state").exists());
}
