//! Certificates for names that clients ask for.

use handclasp::Engine;
use handclasp::config::{AcmeConfig, Config, ListenerConfig, PortConfig};
use handclasp_acme::Fetcher;
use handclasp_tests::wire::Echo;
use serde_json::json;

use super::*;
use crate::example_runner::Example;

#[test]
fn the_example_orders_at_a_customers_first_handshake_and_for_no_one_else() {
    let Some(pebble) = Pebble::start(&json!({})) else { return };
    pebble.site.write("domains.txt", "shop.example.org\n");
    let template = Example::command("custom_domains", &pebble.site.path(""), &[]);
    let mut command = std::process::Command::new(template.get_program());
    command.current_dir(pebble.site.path("")).stdout(std::process::Stdio::piped());
    command.args([&pebble.validated().to_string(), &pebble.directory_url(), "test-ca.crt"]);
    let example = Example::spawn(command);
    let greeting = |name| std::io::read_to_string(connect(&Client::default(), example.address, name)?);
    assert!(greeting("stranger.example.org").is_err());
    wait_until("the customer is served", || {
        greeting("shop.example.org").is_ok_and(|text| text == "hello, shop.example.org\n")
    });
    assert_eq!(pebble.counts(), (1, 1));
}

#[tokio::test]
async fn one_order_serves_all_who_wait_and_the_rate_limit_counts_only_orders() {
    let Some(pebble) = Pebble::start(&json!({})) else { return };
    let mut acme = AcmeConfig::new(pebble.directory_url());
    (acme.accept_terms, acme.ca_file) = (true, Some(pebble.site.path("test-ca.crt")));
    let port = PortConfig::new(pebble.validated()).listener(ListenerConfig::new().on_demand(true));
    let engine = Engine::new(
        Config::builder().acme(acme).state_dir(pebble.site.path("state")).port(port).build().unwrap(),
    )
    .unwrap();
    let _server = handclasp::server::Server::builder(&engine).workers(1).start(|_| Echo).unwrap();
    let start = |limit| {
        Fetcher::builder(&engine)
            .on_demand(limit, |name| std::future::ready(name.as_str() != "no.test"))
            .start()
            .unwrap()
    };
    let get = async |fetcher: &Fetcher, name: &str| {
        fetcher
            .certificate(&name.parse().unwrap())
            .await
            .map(|pair| pair.fingerprint())
            .map_err(|fault| fault.code())
    };

    let fetcher = start(2);
    let (first, again, denied) =
        tokio::join!(get(&fetcher, "a.test"), get(&fetcher, "a.test"), get(&fetcher, "no.test"));
    assert_eq!((first.is_ok(), again, denied), (true, first, Err("not_allowed")));
    assert!(get(&fetcher, "b.test").await.is_ok());
    assert_eq!((get(&fetcher, "c.test").await, get(&fetcher, "a.test").await), (Err("rate_limited"), first));
    drop(fetcher);
    assert_eq!(get(&start(2), "c.test").await, Err("rate_limited"), "the count is that of all replicas");
    assert_eq!(get(&start(0), "a.test").await, first, "from the state folder");
    assert_eq!(pebble.counts(), (2, 1));
    assert!(
        !files_below(&pebble.site.path("state"))
            .iter()
            .any(|file| ["no.test", "c.test"].iter().any(|name| file.parent().unwrap().ends_with(name)))
    );
}
