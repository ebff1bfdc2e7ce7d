//! Writes the seeds that hold certificates, CRLs, recorded flights or scripted histories.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use handclasp::config::ClientValidation;
use handclasp::files::TicketKeyFile;
use handclasp::{Group, Moment, Port, Step, Version, quic};
use handclasp_fuzz::NEXT_FILE;
use handclasp_fuzz::fixed::{self, OCTET_STRING, SEQUENCE, der};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::mtls::{NAME, port_config};
use handclasp_tests::pki::{Ca, Leaf, ca_params, client_params, server_params};
use handclasp_tests::x509::{self, Draft, general, oid, sequence};
use handclasp_tests::{pair, port};
use rcgen::{KeyPair, SanType, date_time_ymd};
use rustls::quic::Space;

fn main() {
    flights();
    quic_flights(&fixed::client(
        member().signed_by(&fixed::client_key(), &fixed::ca()).unwrap().der().to_vec(),
    ));
    key_files();
    trust_files();
    chains();
    crls();
    histories();
}

fn chains() {
    let names = |text: &str| Vec::from_iter(text.split(' ').map(general));
    let every_form =
        names("dns:x.a.test email:x@a.test uri:spiffe://a.test/x upn:x@a.test ip:10.0.0.1 dn:O=Fuzz/CN=x");
    let bases = names("dns:a.test email:a.test uri:a.test upn:@a.test ip:10.0.0.0/255.0.0.0 dn:O=Fuzz");
    let leaf =
        || Draft::leaf("O=Fuzz/CN=Müller/emailAddress=x@a.test").names(&every_form).policies(&["1.2.2"]);
    let constrained = Draft::ca("O=Fuzz/CN=ca").constrained(&bases, &names("dns:y.a.test 1.2.3:x"));
    let mapping = Draft::ca("O=Fuzz/CN=ca")
        .policies(&["1.2.1", x509::ANY_POLICY])
        .with(x509::POLICY_MAPPINGS, sequence(&[&sequence(&[&oid("1.2.1"), &oid("1.2.2")])]))
        .with(x509::POLICY_CONSTRAINTS, sequence(&[&[0x80, 1, 0], &[0x81, 1, 1]]))
        .with(x509::INHIBIT_ANY_POLICY, x509::integer(1))
        .with(x509::BASIC_CONSTRAINTS, sequence(&[x509::TRUE, &x509::integer(1)]));
    let rollover =
        Draft { issuer: Some(x509::name_in(x509::BMP_STRING, "O=FUZZ/CN=ca")), ..constrained.clone() };
    let barred =
        Draft::leaf("CN=x").names(&names("dns:barred.tesu email:x@barred.tesu uri:spiffe://barred.tesu/x"));
    for (name, chain) in [
        ("near-barred", vec![barred]),
        ("constraints", vec![constrained.clone(), leaf()]),
        ("policies", vec![mapping, Draft::ca("CN=lower").policies(&[x509::ANY_POLICY]), leaf()]),
        ("rollover", vec![constrained, rollover, leaf()]),
    ] {
        let mut issuer = fixed::root().draft;
        let fields = (1..).zip(chain).map(|(number, draft)| {
            let draft = fixed::draft(draft, number);
            draft.fields(&std::mem::replace(&mut issuer, draft.clone()))
        });
        write("validator", name, &[&Vec::from_iter(fields).join(NEXT_FILE)]);
    }
}

fn crls() {
    let root = fixed::root();
    let mut listing = root.crl(&[]);
    listing.entries = vec![(6, None), (7, Some(8)), (-7, Some(6)), (0x107, Some(1))];
    let full = x509::der(0xa0, &[&x509::der(0xa0, &[&general("uri:http://crl.test/1")])]);
    let relative = x509::der(0xa0, &[&x509::der(0xa1, &[&x509::attributes(x509::UTF8_STRING, "CN=1")])]);
    write("crl", "entries", &[&listing.fields()]);
    write("crl", "full-name", &[&root.crl(&[]).scoped(&[&full, &[0x81, 1, 0xff]]).fields()]);
    write("crl", "two-keys", &[&root.crl(&[]).scoped(&[&relative]).fields(), NEXT_FILE, &listing.fields()]);
}

fn flights() {
    let ca = fixed::ca();
    let member = member().signed_by(&fixed::client_key(), &ca).unwrap();
    let member = fixed::client(member.der().to_vec());
    let server = Ca::new("servers").server_with(&[NAME], &rcgen::PKCS_ED25519);
    let listening = port(port_config("port", &server, ClientValidation::require(fixed::source(&ca))));
    let classical =
        Offer { alpn: vec!["h2", "http/1.1"], ..Offer::groups(&[Group::X25519, Group::Secp256r1]) };
    let offers = [
        ("hybrid", 4, Offer { alpn: vec!["h2"], ..Offer::default() }),
        ("classical", 0, classical.clone()),
        ("retry", 0, Offer::groups(&[Group::X25519, Group::X25519MlKem768])),
        ("tls12", 1, Offer { versions: vec![Version::Tls12], ..classical }),
    ];
    for (name, port, offer) in offers {
        let client = offer.client().presenting(&member);
        let (full, resumed) = (record(&client, &listening), record(&client, &listening));
        write("handshake", name, &[&[port, 7, 100, 1], &full.concat()]);
        if name == "classical" || name == "retry" {
            let skipped = [&[23, 3, 3, 0, 40][..], &[7; 40], &[23, 3, 3, 0, 0]].concat();
            let parts =
                [&[port, 7, 30, 1][..], &offering_early_data(&full[0]), &skipped, &full[1..].concat()];
            write("handshake", &format!("{name}-early-data"), &parts);
        }
        if name == "classical" || name == "tls12" {
            write("handshake", &format!("{name}-ticket"), &[&[port, 0, 0, 0], &resumed.concat()]);
            write("hello", &format!("{name}-wire"), &[&[0, 1, 4, 50, 0, 0, 0], &full[0]]);
            write("hello", &format!("{name}-ticket-body"), &[&[1, 0, 0, 0, 2, 90, 0], &resumed[0][9..]]);
        }
        if name == "tls12" {
            write("handshake", "fallback", &[&[2, 0, 0, 0], &full.concat()]);
            write(
                "handshake",
                "proxied",
                &[&[3, 9, 30, 0], b"PROXY TCP4 192.0.2.1 192.0.2.2 9 443\r\n", &full[0]],
            );
        }
    }
}

/// All that a client sends to an engine that answers it.
fn quic_flights(member: &Leaf) {
    let server = Ca::new("servers").server_with(&[NAME], &rcgen::PKCS_ED25519);
    let listening =
        port(port_config("port", &server, ClientValidation::require(fixed::source(&fixed::ca()))));
    let acceptor = quic::Acceptor::new(&listening, ["h3"]).unwrap();
    for (name, port, groups) in [
        ("hybrid", 2, &[Group::X25519MlKem768][..]),
        ("classical", 1, &[Group::X25519]),
        ("retry", 1, &[Group::X25519, Group::X25519MlKem768]),
    ] {
        let config =
            Offer { alpn: vec!["h3"], ..Offer::groups(groups) }.client().presenting(member).config.into();
        let (version, host) = (rustls::quic::Version::V1, NAME.try_into().unwrap());
        let mut client = rustls::quic::ClientConnection::new(config, version, host, vec![0]).unwrap();
        let answer = acceptor.answer(quic::Newcomer::new(([127, 0, 0, 1], 1).into()), Moment::now());
        let (quic::Answer::Accept(mut connection), mut sent) = (answer, Vec::new()) else { unreachable!() };
        while connection.is_handshaking() {
            let (start, mut flight) = (sent.len(), Vec::new());
            while client.write_hs(&mut sent).is_some() {}
            connection.receive(&sent[start..], Moment::now()).unwrap();
            for space in [Space::Initial, Space::Handshake] {
                let has_more = connection.send(&mut flight).is_some();
                client.read_hs_in_space(&std::mem::take(&mut flight), space).unwrap();
                if !has_more {
                    break;
                }
            }
        }
        write("quic", name, &[&[port, 7, 100, 1], &sent]);
    }
}

/// A hello in one record, with an empty `early_data` extension at its end.
fn offering_early_data(hello: &[u8]) -> Vec<u8> {
    let number = |at: usize| u16::from_be_bytes([hello[at], hello[at + 1]]);
    let suites = 44 + usize::from(hello[43]);
    let extensions = suites + 2 + usize::from(number(suites)) + 2;
    let mut longer = [hello, &[0, 42, 0, 0]].concat();
    for at in [3, 7, extensions] {
        longer[at..at + 2].copy_from_slice(&(number(at) + 4).to_be_bytes());
    }
    longer
}

/// The client's flights.
fn record(client: &Client, port: &Port) -> Vec<Vec<u8>> {
    let now = Moment::now();
    let (mut client, mut step) = (client.start(NAME), Step::Pending(port.handshake(None, now)));
    let mut flights = Vec::new();
    while let Step::Pending(handshake) = step {
        let (mut wire, mut out) = (pair::take_output(&mut client), Vec::new());
        flights.push(wire.clone());
        step = match handshake.receive(&mut wire, now, &mut out).unwrap() {
            Step::Hello(hello) => Step::Pending(hello.accept(now, &mut out).unwrap()),
            step => step,
        };
        pair::deliver(&mut client, &out, &mut Vec::new()).unwrap();
    }
    flights
}

fn key_files() {
    let ca = Ca::new("fuzz seed, worthless").intermediate("middle");
    let issue = |key: &KeyPair| ca.issue(fixed::timeless(server_params(&["fuzzed.test", "*.b.test"])), key);
    let leaf = issue(&fixed::client_key());
    let pem = format!("A worthless key, made for fuzzing.\n{}{}", leaf.key_pem, leaf.chain_pem);
    write("files", "combined-pem", &[&[0], pem.as_bytes()]);
    let wide = pem.replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    write("files", "combined-utf16", &[&[0, 0xff, 0xfe], &wide]);
    write(
        "files",
        "stapled",
        &[&[1], &leaf.chain[0], NEXT_FILE, leaf.key().secret_der(), NEXT_FILE, &ocsp()],
    );
    for (name, kind) in [("p256", &rcgen::PKCS_ECDSA_P256_SHA256), ("rsa", &rcgen::PKCS_RSA_SHA256)] {
        let leaf = issue(&KeyPair::generate_for(kind).unwrap());
        write("files", name, &[&[1], &leaf.chain[1], &leaf.chain[0], NEXT_FILE, leaf.key().secret_der()]);
    }
    let mut keys = vec![4];
    TicketKeyFile::generate(SystemTime::now()).write_to(&mut keys).unwrap();
    write("files", "ticket-keys", &[&keys]);
}

fn trust_files() {
    let (ca, key) = (fixed::ca(), fixed::client_key());
    let mut middle = fixed::timeless(ca_params("middle"));
    let permitted_subtrees = vec![rcgen::GeneralSubtree::DnsName("ci.test".into())];
    middle.name_constraints =
        Some(rcgen::NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    let middle = middle.signed_by(&key, &ca).unwrap();
    let point = rcgen::CrlDistributionPoint { uris: vec!["http://crl.test/1".into()] };
    let revoked = rcgen::RevokedCertParams {
        serial_number: fixed::CLIENT_SERIAL.into(),
        revocation_time: date_time_ymd(2020, 1, 1),
        reason_code: Some(rcgen::RevocationReason::CertificateHold),
        invalidity_date: Some(date_time_ymd(2020, 1, 1)),
    };
    let crl = rcgen::CertificateRevocationListParams {
        this_update: date_time_ymd(2020, 1, 1),
        next_update: date_time_ymd(2120, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: Some(rcgen::CrlIssuingDistributionPoint {
            distribution_point: point.clone(),
            scope: None,
        }),
        revoked_certs: vec![revoked],
        key_identifier_method: rcgen::KeyIdMethod::Sha256,
    };
    let crl = crl.signed_by(&ca).unwrap();
    write("files", "cas-der", &[&[2], ca.der(), middle.der(), NEXT_FILE, crl.der()]);
    write("files", "cas-pem", &[&[2], ca.pem().as_bytes(), NEXT_FILE, crl.pem().unwrap().as_bytes()]);
    write("files", "pinned", &[&[3], member().self_signed(&key).unwrap().der()]);
    write("files", "crl-fields", &[&[5], content(content(crl.der()))]);

    let mut workload = member();
    workload.distinguished_name.push(rcgen::DnType::OrganizationName, "a, \"b\"; c");
    workload.crl_distribution_points = vec![point];
    workload.subject_alt_names = vec![
        SanType::URI("spiffe://a.test/ci/job/1".try_into().unwrap()),
        SanType::DnsName("a.ci.test".try_into().unwrap()),
    ];
    for (name, params) in [("member-fields", member()), ("workload-fields", workload)] {
        write("files", name, &[&[6], content(content(params.signed_by(&key, &ca).unwrap().der()))]);
    }
}

/// Random choices seldom bring a ticket back after one thing has changed. These do, in the order in which the `rules`
/// target reads its dice.
fn histories() {
    let (connect, change) = ([0; 6], [0, 12]);
    let changes: [(&str, &[&[u8]]); 7] = [
        ("port", &[&[0, 8]]),
        ("age", &[&change, &[0, 40], &connect, &change, &[0, 40]]),
        ("revocation", &[&change, &[2, 0, 0, 2, 0, 0, 0, 0, 0]]),
        ("mode", &[&change, &[4, 1, 0, 0, 0, 0, 0, 0]]),
        ("profile", &[&change, &[5], &[0; 11], &[1, 0]]),
        ("listener", &[&change, &[6, 1, 0, 3, 0]]),
        ("nothing", &[&change, &[7, 9]]),
    ];
    for (version, versions) in [("tls13", 0), ("tls12", 1)] {
        // Twin ports in `insecure-fallback`, and a member as the first visitor.
        let mut start = [0; 46];
        (start[4], start[26]) = (2, versions);
        for (name, change) in changes {
            let parts = [&start[..], &connect, &connect, &change.concat(), &connect, &connect];
            write("rules", &format!("{version}-ticket-after-{name}"), &parts);
        }
    }
}

fn member() -> rcgen::CertificateParams {
    fixed::timeless(client_params("member"))
}

/// The outline of a good response (RFC 6960, section 4.2.1), with no signature.
fn ocsp() -> Vec<u8> {
    let sequence = |fields: &[&[u8]]| der(SEQUENCE, &fields.concat());
    let (time, hash) = (der(0x18, b"21200101000000Z"), der(OCTET_STRING, &[0; 20]));
    let id = sequence(&[&sequence(&[]), &hash, &hash, &[2, 1, fixed::CLIENT_SERIAL as u8]]);
    let single = sequence(&[&id, &[0x80, 0], &time, &der(0xa0, &time)]);
    let basic = sequence(&[&sequence(&[&der(0xa2, &hash), &time, &sequence(&[&single])])]);
    let kind = der(6, &[0x2b, 6, 1, 5, 5, 7, 0x30, 1, 1]);
    sequence(&[&[10, 1, 0], &der(0xa0, &sequence(&[&kind, &der(OCTET_STRING, &basic)]))])
}

/// What is inside the first DER value.
fn content(der: &[u8]) -> &[u8] {
    match *der {
        [_, 0x81, length, ref rest @ ..] | [_, length @ ..=0x7f, ref rest @ ..] => &rest[..length.into()],
        [_, 0x82, high, low, ref rest @ ..] => &rest[..u16::from_be_bytes([high, low]).into()],
        _ => unreachable!("no seed reaches 64 KiB"),
    }
}

fn write(target: &str, name: &str, parts: &[&[u8]]) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(name), parts.concat()).unwrap();
}
