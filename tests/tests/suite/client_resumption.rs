//! Resuming never gets what a full handshake would not get now, and nothing else ends resumption.

use std::time::{Duration, SystemTime};

use handclasp::config::{
    Allow, ClientMode, ClientValidation, Config, CrlPolicy, ListenerConfig, PortConfig, Source, Tickets,
};
use handclasp::files::TicketKeyFile;
use handclasp::{Cipher, Group, Profile, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::config;
use handclasp_tests::mtls::{Gate, NAME, client, crl, expiring, outcome, port_config};
use handclasp_tests::pair::connect;
use handclasp_tests::pki::{Ca, DAY, Leaf, ca_params, client_params};

const MINUTE: Duration = Duration::from_secs(60);

/// A client that holds a ticket, and has shown that its tickets work.
fn returning<'a>(gate: &Gate, version: Version, leaf: impl Into<Option<&'a Leaf>>) -> Client {
    let client = client(version, leaf);
    let first = gate.says(&client);
    assert_eq!(gate.says(&client), format!("resumed {first}"));
    client
}

fn optional(ca: &Ca) -> ClientValidation {
    ClientValidation::new(ClientMode::Optional).ca(ca.source())
}

#[test]
fn a_ticket_is_good_only_on_the_port_that_issued_it() {
    let ca = Ca::new("ca");
    let gate = Gate::new(ClientValidation::default());
    gate.reload(config([
        port_config("gate", &gate.server, ClientValidation::default()),
        port_config("twin", &gate.server, ClientValidation::default()),
        port_config("strict", &gate.server, ClientValidation::require(ca.source())),
    ]));
    for &version in Version::ALL {
        for (port, expected) in [("twin", "none"), ("strict", "refused no_certificate")] {
            let client = returning(&gate, version, None);
            assert_eq!(outcome(&connect(&gate.engine.port(port).unwrap(), &client, NAME)), expected);
        }
    }
}

#[test]
fn a_ticket_is_good_only_on_the_listener_that_issued_it() {
    for &version in Version::ALL {
        let gate = Gate::new(ClientValidation::default());
        let client = returning(&gate, version, None);
        let named =
            ListenerConfig::new().hostname(NAME.parse().unwrap()).certificate(gate.server.certificate());
        gate.reload(config([port_config("gate", &gate.server, ClientValidation::default()).listener(named)]));
        assert_eq!(gate.says(&client), "none");
    }
}

#[test]
fn a_change_of_policy_ends_resumption_for_those_it_affects() {
    let (ca, other) = (Ca::new("ca"), Ca::new("other"));
    let middle = ca.intermediate("middle");
    let (affected, bystander) =
        (middle.client("deck"), expiring(&other, "bystander", SystemTime::now() + DAY));
    let both = || ClientValidation::require(ca.source()).ca(other.source()).missing_crl(CrlPolicy::Admit);
    let changes = [
        (ClientValidation::require(other.source()), "refused unknown_issuer"),
        (both().crl(crl(&middle, &[&affected])), "refused revoked"),
        (both().crl(crl(&ca, &[&middle.own])), "refused revoked"),
        (both().allow(Allow::new().subject("CN=bystander")), "refused not_allowed"),
        (both().max_lifetime(30 * DAY), "refused lifetime_too_long"),
    ];
    for &version in Version::ALL {
        for (after, expected) in &changes {
            let gate = Gate::new(both());
            let clients = [&affected, &bystander].map(|leaf| returning(&gate, version, leaf));
            gate.set(after.clone());
            assert_eq!(clients.map(|client| gate.says(&client)), [expected, "resumed verified"]);
        }
    }
}

#[test]
fn a_change_of_mode_or_profile_ends_resumption() {
    let ca = Ca::new("ca");
    let leaf = ca.client("deck");
    for &version in Version::ALL {
        for before in [ClientValidation::default(), optional(&ca)] {
            let gate = Gate::new(before);
            let clients = [None, Some(&leaf)].map(|leaf| returning(&gate, version, leaf));
            gate.set(ClientValidation::require(ca.source()));
            assert_eq!(clients.map(|client| gate.says(&client)), ["refused no_certificate", "verified"]);
        }
        let gate = Gate::new(optional(&ca));
        let client = returning(&gate, version, &leaf);
        let profile = Profile::default().with_groups([[Group::Secp384r1]]);
        gate.reload(config([port_config("gate", &gate.server, optional(&ca)).profile(profile)]));
        assert_eq!(gate.says(&client), "verified");
    }
}

#[test]
fn a_verdict_changes_only_through_a_full_handshake() {
    let (ca, other) = (Ca::new("ca"), Ca::new("other"));
    let fallback = |ca: &Ca| ClientValidation::new(ClientMode::InsecureFallback).ca(ca.source());
    for &version in Version::ALL {
        let gate = Gate::new(fallback(&ca));
        let clients = [&ca, &other].map(|ca| returning(&gate, version, &ca.client("deck")));
        gate.set(fallback(&other));
        assert_eq!(clients.map(|client| gate.says(&client)), ["unverified unknown_issuer", "verified"]);
    }
}

#[test]
fn renewed_tickets_end_with_the_earliest_expiry_on_the_path() {
    for &version in Version::ALL {
        for short in ["leaf", "middle", "root"] {
            let soon = SystemTime::now() + 10 * MINUTE;
            let until = |name: &str, mut params: rcgen::CertificateParams| {
                params.not_after = if name == short { soon.into() } else { params.not_after };
                params
            };
            let root = Ca::make(until("root", ca_params("root")), None);
            let middle = Ca::make(until("middle", ca_params("middle")), Some(&root));
            let leaf =
                middle.issue(until("leaf", client_params("leaf")), &rcgen::KeyPair::generate().unwrap());
            let mut gate = Gate::new(ClientValidation::require(root.source()));
            let client = returning(&gate, version, &leaf);
            for expected in ["resumed verified", "resumed verified", "refused expired"] {
                gate.wait(4 * MINUTE);
                assert_eq!(gate.says(&client), expected, "{short}");
            }
        }
    }
}

#[test]
fn renewal_never_extends_the_time_since_the_full_handshake() {
    let ca = Ca::new("ca");
    for &version in Version::ALL {
        for leaf in [None, Some(&ca.client("deck"))] {
            let mut gate = Gate::new(optional(&ca));
            let port = port_config("gate", &gate.server, optional(&ca));
            gate.reload(
                Config::builder().tickets(Tickets::new().lifetime(60 * MINUTE)).port(port).build().unwrap(),
            );
            let client = returning(&gate, version, leaf);
            for resumed in [true, true, false, true, true, false] {
                gate.wait(20 * MINUTE);
                assert_eq!(gate.meet(&client).finish().unwrap().session().resumed(), resumed);
            }
        }
    }
}

#[test]
fn other_changes_leave_resumption_alone() {
    let ca = Ca::new("ca");
    for &version in Version::ALL {
        let gate = Gate::new(ClientValidation::require(ca.source()));
        let client = returning(&gate, version, &ca.client("deck"));
        let wider = ClientValidation::require(Ca::new("new").source())
            .ca(ca.source())
            .crl(crl(&ca, &[&ca.client("deck")]))
            .missing_crl(CrlPolicy::Admit);
        let rotated = Ca::new("servers").server(&[NAME]);
        let neighbour =
            ListenerConfig::new().hostname("b.test".parse().unwrap()).certificate(rotated.certificate());
        gate.reload(config([
            PortConfig::named("first").certificate(rotated.certificate()),
            port_config("gate", &rotated, wider).listener(neighbour),
        ]));
        assert_eq!(gate.says(&client), "resumed verified");
    }
}

/// The ticket opens, and then rustls drops it for its suite. What it said must not linger.
#[test]
fn a_ticket_offered_with_another_suite_lends_no_identity() {
    let ca = Ca::new("ca");
    let leaf = ca.client("deck");
    let chacha = |version| {
        let ciphers =
            Cipher::ALL.iter().copied().filter(|cipher| cipher.name().contains("CHACHA20")).collect();
        Offer { ciphers, ..Offer::only(version) }
    };
    for &version in Version::ALL {
        let gate = Gate::new(optional(&ca));
        let hello_size = |client: &Client| {
            let mut size = 0;
            let meeting = gate.meet(client).greet(|hello| size = hello.raw().len()).unwrap();
            (size, outcome(&meeting.finish()))
        };
        let (bare, _) = hello_size(&chacha(version).client());
        let other = returning(&gate, version, &leaf).offering(&chacha(version));
        other.present(None);
        let (size, first) = hello_size(&other);
        assert!(size > bare + leaf.chain[0].len(), "the ticket was not offered");
        assert_eq!([first, gate.says(&other), gate.says(&other)], ["none", "resumed none", "resumed none"]);
    }
}

#[test]
fn a_chain_too_large_for_a_ticket_gets_full_handshakes() {
    let ca = Ca::new("ca");
    let gate = Gate::new(ClientValidation::require(ca.source()));
    for &version in Version::ALL {
        for (size, second) in [(6_500, "resumed verified"), (17_000, "verified")] {
            let mut params = client_params("deck");
            params.custom_extensions =
                vec![rcgen::CustomExtension::from_oid_content(&[1, 2, 3], vec![0; size])];
            let client = client(version, &ca.issue(params, &rcgen::KeyPair::generate().unwrap()));
            assert_eq!([gate.says(&client), gate.says(&client)], ["verified", second]);
        }
    }
}

#[test]
fn no_ticket_permits_early_data() {
    let gate = Gate::new(ClientValidation::default());
    let mut eager = client(Version::Tls13, None);
    eager.config.enable_early_data = true;
    gate.says(&eager);
    let mut meeting = gate.meet(&eager);
    assert!(meeting.client.early_data().is_none());
    assert_eq!(outcome(&meeting.finish()), "resumed none");
}

#[test]
fn a_replica_with_the_same_keys_judges_a_ticket_by_its_own_trust() {
    let (ca, mut keys) = (Ca::new("ca"), Vec::new());
    TicketKeyFile::generate(SystemTime::now()).write_to(&mut keys).unwrap();
    let replica = |validation: ClientValidation| {
        let gate = Gate::new(validation.clone());
        let config = Config::builder().tickets(Tickets::new().keys(Source::bytes("keys", &keys[..])));
        gate.reload(config.port(port_config("gate", &gate.server, validation)).build().unwrap());
        gate
    };
    let leaves = [ca.client("good"), ca.client("bad")];
    let (first, second) = (replica(optional(&ca)), replica(optional(&ca).crl(crl(&ca, &[&leaves[1]]))));
    for &version in Version::ALL {
        let says = leaves.each_ref().map(|leaf| second.says(&returning(&first, version, leaf)));
        assert_eq!(says, ["resumed verified", "refused revoked"]);
    }
}

#[test]
fn a_ticket_key_that_a_wrong_clock_dated_in_the_future_is_replaced() {
    let ca = Ca::new("ca");
    let (mut gate, leaf) = (Gate::new(ClientValidation::require(ca.source())), ca.client("c"));
    let (right, earlier) = (gate.now, client(Version::Tls13, &leaf));
    assert_eq!(gate.says(&earlier), "verified");
    gate.wait(Duration::from_secs(20 * 86_400));
    gate.says(&client(Version::Tls13, &leaf));
    assert_eq!(gate.port().ticket_key_created(), Some(gate.now.wall()));

    gate.now = right + Duration::from_secs(5);
    assert_eq!(gate.says(&earlier), "resumed verified");
    assert_eq!(gate.port().ticket_key_created(), Some(gate.now.wall()));
}
