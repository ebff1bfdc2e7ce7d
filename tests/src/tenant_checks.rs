//! What is demanded of a companion on a socket with tenants. The application is that of `http_checks`.

use std::io::Write;

use handclasp::Engine;
use handclasp::config::PortConfig;

use crate::client::Client;
use crate::companion::{Running, ask};
use crate::http_checks::assert_status;
use crate::pki::Ca;
use crate::tenant::{Tenant, front};
use crate::wire::{Tls, dial};
use crate::{config, h2, log};

type Start = fn(&Engine) -> Running;

/// For a way in that sees requests. Each client keeps one connection, and its certificate covers the tenants' hosts.
pub fn each_client_is_served_its_own_host_and_no_other(start: Start) {
    let (a, b) = (Tenant::new("a"), Tenant::new("b"));
    let server = start(&engine(&[&a, &b]));
    for (client, own) in [(a.client(), a.host.as_str()), (b.client(), &b.host), (Client::default(), OWN)] {
        let [mut one, mut two] = ["http/1.1", "h2"].map(|protocol| connect(&server, &client, own, protocol));
        two.write_all(&h2::preface_without_table()).unwrap();
        for (stream, host) in (1..).step_by(2).zip([own, &a.host, &b.host, OWN, own]) {
            let status = if host == own { 200 } else { 421 };
            two.write_all(&h2::get(stream, host)).unwrap();
            assert_eq!(h2::status(&mut two), status, "{host} on a connection for {own}");
            let head = ask(&mut one, host).unwrap();
            assert_status(&head, status);
            if head.to_ascii_lowercase().contains("connection: close") {
                one = connect(&server, &client, own, "http/1.1");
            }
        }
    }
}

/// For a way in that does not. Its log must name what to use `instead`.
pub fn no_one_is_served_once_there_are_tenants(start: Start, instead: &str) {
    log::listen();
    let alone = PortConfig::named("https").alpn(ALPN).certificate(Ca::new("ca").server(&[OWN]).certificate());
    let (a, engine) = (Tenant::new("a"), Engine::new(config([alone])).unwrap());
    let server = start(&engine);
    let mut open = connect(&server, &Client::default(), OWN, "http/1.1");
    assert_status(&ask(&mut open, OWN).unwrap(), 200);

    engine.try_reload(config(ports(&[&a]))).unwrap();
    ask(&mut open, &a.host).unwrap_err();
    for (client, name) in [(a.client(), a.host.as_str()), (Client::default(), OWN)] {
        ask(&mut connect(&server, &client, name, "http/1.1"), name).unwrap_err();
        let mut two = connect(&server, &client, name, "h2");
        let request = [h2::preface(), h2::get(1, name)].concat();
        two.write_all(&request).and_then(|()| h2::next(&mut two, h2::HEADERS)).unwrap_err();
    }
    assert_eq!(log::errors_with(instead), 5);
}

/// Its port `https` serves [`OWN`] itself.
pub fn engine(tenants: &[&Tenant]) -> Engine {
    Engine::new(config(ports(tenants))).unwrap()
}

fn ports(tenants: &[&Tenant]) -> Vec<PortConfig> {
    let tenants = tenants.iter().map(|tenant| tenant.port("https"));
    tenants.chain([front("https")]).map(|port| port.alpn(ALPN)).collect()
}

fn connect(server: &Running, client: &Client, name: &str, protocol: &str) -> Tls {
    let mut client = client.clone();
    client.config.alpn_protocols = vec![protocol.into()];
    dial(server.address, &client, name)
}

pub const OWN: &str = "www.test";
const ALPN: [&str; 3] = ["h2", "http/1.1", "other"];
