//! A client with another server's ticket sends early data, which we skip.

use std::io::Write;
use std::sync::Arc;

use handclasp::config::{ClientValidation, Config, PortConfig, Tickets};
use handclasp::{Engine, FailureKind, Group, Moment, Port};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::pair::{Meeting, Pair, Refused, deliver, take_output};
use handclasp_tests::pki::Ca;
use rustls::{ServerConfig, ServerConnection};

#[test]
fn it_is_skipped_however_it_is_cut_and_after_a_retry_too() {
    let ca = Ca::new("clients");
    let retried = Offer::groups(&[Group::X25519, Group::X25519MlKem768]);
    for (offer, retry, tickets) in
        [(Offer::default(), false, true), (retried, true, true), (Offer::default(), false, false)]
    {
        let port = port(ClientValidation::require(ca.source()), tickets);
        let shapes =
            [(5_445, 16_384, usize::MAX), (16_384, 16_384, 1), (16_384, 100, 61), (60_000, 16_384, 1400)];
        for (size, record, segment) in shapes {
            let mut client = offer.client().presenting(&ca.client("deck"));
            // Its certificate then takes several records, none of which may be taken for early data.
            client.config.max_fragment_size = Some(record + 5);
            let mut pair = meet(&port, client, size, segment).unwrap();
            assert!(!pair.client.is_early_data_accepted());
            assert_eq!((pair.session().hello_retry(), pair.session().client().status()), (retry, "verified"));
            assert_eq!(pair.upload(b"only this", 100), b"only this");
        }
    }
}

#[test]
fn more_than_64_kib_ends_the_handshake() {
    for offer in [Offer::default(), Offer::groups(&[Group::X25519, Group::X25519MlKem768])] {
        let refused =
            meet(&port(ClientValidation::default(), true), offer.client(), 66_000, 4096).unwrap_err();
        assert_eq!(refused.failure.kind(), FailureKind::Protocol);
    }
}

fn port(clients: ClientValidation, tickets: bool) -> Port {
    let certificate = Ca::new("ca").server(&["a.test"]).certificate();
    let port = PortConfig::named("p").client_validation(clients).certificate(certificate);
    let config = Config::builder().tickets(Tickets::new().enabled(tickets)).port(port).build().unwrap();
    Engine::new(config).unwrap().ports().remove(0)
}

/// Gets `client` a ticket from a server that takes early data, and has it send us `size` bytes of that.
fn meet(port: &Port, mut client: Client, size: usize, segment: usize) -> Result<Pair, Refused> {
    client.config.enable_early_data = true;
    let leaf = Ca::new("other").server(&["a.test"]);
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    // Or the client would remember another group than its first.
    provider.kx_groups = client.config.crypto_provider().kx_groups[..1].to_vec();
    let builder =
        ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_no_client_auth().with_single_cert(leaf.chain.clone(), leaf.key()).unwrap();
    config.max_early_data_size = 1 << 20;
    let (mut other, mut visit) = (ServerConnection::new(Arc::new(config)).unwrap(), client.start("a.test"));
    for _ in 0..2 {
        let mut answer = Vec::new();
        other.read_tls(&mut &take_output(&mut visit)[..]).unwrap();
        other.process_new_packets().unwrap();
        other.write_tls(&mut answer).unwrap();
        deliver(&mut visit, &answer, &mut Vec::new()).unwrap();
    }

    let mut meeting = Meeting::new(port, &client, "a.test", Moment::now());
    meeting.client.early_data().expect("the ticket allows it").write_all(&vec![7; size]).unwrap();
    meeting.segment = segment;
    meeting.finish()
}
