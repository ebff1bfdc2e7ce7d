//! Handshakes and connections that outlive the policy which they started under.

use std::time::{Duration, SystemTime};

use handclasp::config::{Allow, ClientMode, ClientValidation, ListenerConfig, ListenerMode};
use handclasp::{FailureKind, Moment, Profile, RejectionReason, Step, Verdict, Version};
use handclasp_tests::config;
use handclasp_tests::mtls::{Gate, NAME, client, crl, expiring, outcome, port_config};
use handclasp_tests::pair::{connect, take_output};
use handclasp_tests::pki::{Ca, DAY};
use handclasp_tests::serve::Site;

#[test]
fn a_handshake_that_straddles_a_reload_is_judged_by_the_new_policy() {
    let (ca, other) = (Ca::new("ca"), Ca::new("other"));
    let leaf = ca.client("deck");
    let under = |mode| ClientValidation::new(mode).ca(ca.source());
    let (optional, require, fallback) =
        (under(ClientMode::Optional), under(ClientMode::Require), under(ClientMode::InsecureFallback));
    let cases = [
        (&require, require.clone().crl(crl(&ca, &[&leaf])), Some(&leaf), "refused revoked"),
        (&require, ClientValidation::require(other.source()), Some(&leaf), "refused unknown_issuer"),
        (
            &require,
            require.clone().allow(Allow::new().subject("CN=other")),
            Some(&leaf),
            "refused not_allowed",
        ),
        (&require, require.clone().ca(other.source()), Some(&leaf), "verified"),
        (&require, ClientValidation::default(), Some(&leaf), "none"),
        (&fallback, fallback.clone().crl(crl(&ca, &[&leaf])), Some(&leaf), "unverified revoked"),
        (&optional, require.clone(), None, "refused no_certificate"),
        (&ClientValidation::default(), require.clone(), Some(&leaf), "refused no_certificate"),
    ];
    for &version in Version::ALL {
        for (before, after, leaf, expected) in &cases {
            for resuming in [false, true] {
                let (gate, client) = (Gate::new((*before).clone()), client(version, *leaf));
                if resuming {
                    gate.meet(&client).finish().unwrap();
                }
                let meeting = gate.meet(&client).greet(|_| {}).unwrap();
                gate.set(after.clone());
                let result = meeting.finish();
                assert!(result.iter().all(|pair| pair.session().resumed() == resuming));
                assert_eq!(
                    outcome(&result).trim_start_matches("resumed "),
                    *expected,
                    "{version} {resuming}"
                );
            }
        }
    }
}

#[test]
fn a_reload_during_the_pause_applies() {
    let ca = Ca::new("ca");
    for &version in Version::ALL {
        let (gate, client) = (Gate::new(ClientValidation::default()), client(version, &ca.client("deck")));
        assert_eq!(gate.says(&client), "none");
        let meeting = gate.meet(&client).greet(|_| gate.set(ClientValidation::require(ca.source())));
        assert_eq!(outcome(&meeting.unwrap().finish()), "verified");
    }
}

#[test]
fn nothing_of_a_removed_port_stays_vouched_for() {
    let (ca, now) = (Ca::new("ca"), SystemTime::now());
    let (leaf, require) = (ca.client("deck"), ClientValidation::require(ca.source()));
    let gate = Gate::new(require.clone());
    let open = gate.meet(&client(Version::Tls13, &leaf)).finish().unwrap();
    let under_way = gate.meet(&client(Version::Tls13, &leaf)).greet(|_| {}).unwrap();
    gate.reload(config([port_config("renamed", &gate.server, require.clone())]));
    assert_eq!(outcome(&under_way.finish()), "refused port_removed");
    let reasons = [open.session().recheck(now).err(), open.session().lapsed(now)];
    assert_eq!(reasons.map(|why| why.unwrap().reason()), [RejectionReason::PortRemoved; 2]);

    gate.set(require);
    assert_eq!(open.session().recheck(now).as_ref(), Ok(open.session().client()));
}

#[test]
fn renaming_a_port_lets_no_older_crl_back_in() {
    let (ca, site) = (Ca::new("ca"), Site::new());
    let leaf = ca.client("deck");
    let (older, newer) = (ca.crl(&[]), ca.crl(&[&leaf]));
    let strict = ClientValidation::require(ca.source()).crl(site.write("ca.crl", newer).path("ca.crl"));
    let gate = Gate::new(strict.clone());
    site.write("ca.crl", older);
    // The first port gives the files up in the same reload.
    let ports = [("gate", ClientValidation::default()), ("renamed", strict)];
    let found = gate.engine.reload(config(ports.map(|(name, each)| port_config(name, &gate.server, each))));
    assert_eq!(Vec::from_iter(found.iter().map(|each| each.code())), ["crl_rolled_back"]);
    let met = connect(&gate.engine.port("renamed").unwrap(), &client(Version::Tls13, &leaf), NAME);
    assert_eq!(outcome(&met), "refused revoked");
}

#[test]
fn a_ca_that_is_marked_as_distrusted_has_no_last_good_content_whatever_else_is_wrong() {
    let (ca, other, site) = (Ca::new("ca"), Ca::new("other"), Site::new());
    let commented = String::from_iter(other.pem().lines().map(|line| format!("# {line}\n")));
    for beside in ["", &commented, &other.crl(&[]), &other.pem()[..200], &"\0".repeat(64)] {
        let line = beside.matches('\n').count() + 1;
        for (content, line) in
            [(ca.distrusted_pem() + beside, 1), (beside.to_owned() + &ca.distrusted_pem(), line)]
        {
            let gate = Gate::new(ClientValidation::require(site.write("ca.crt", ca.pem()).path("ca.crt")));
            site.write("ca.crt", &content);
            let found = gate.engine.reload_files();
            let fault = found.iter().find(|found| found.code() == "distrusted_certificate").expect(&content);
            assert_eq!(fault.origin().line(), Some(line));
            assert_eq!(gate.says(&client(Version::Tls13, &ca.client("deck"))), "refused trust_unavailable");
        }
    }
}

#[test]
fn a_new_port_takes_over_a_last_good_crl_only_if_its_own_cas_signed_it() {
    let (ca, namesake, site) = (Ca::new("ca"), Ca::new("ca"), Site::new());
    let (good, bad) = (ca.client("good"), ca.client("bad"));
    let file = site.write("ca.crl", ca.crl(&[&bad])).path("ca.crl");
    let under = |ca: &Ca| ClientValidation::require(ca.source()).crl(file.clone());
    let gate = Gate::new(under(&ca));
    site.write("ca.crl", Ca::new("ca").crl(&[]));
    let ports = [("renamed", under(&ca)), ("foreign", under(&namesake))];
    let found = gate.engine.reload(config(ports.map(|(name, each)| port_config(name, &gate.server, each))));
    assert!(found.iter().any(|found| found.code() == "unverified_crl"));
    let says =
        |port, leaf| outcome(&connect(&gate.engine.port(port).unwrap(), &client(Version::Tls13, leaf), NAME));
    assert_eq!([says("renamed", &good), says("renamed", &bad)], ["verified", "refused revoked"]);
    assert_eq!(says("foreign", &namesake.client("deck")), "refused trust_unavailable");
}

#[test]
fn a_reload_during_the_pause_applies_to_passthrough_too() {
    let (ca, now) = (Ca::new("ca"), Moment::now());
    let (server, require) = (ca.server(&[NAME]), ClientValidation::require(ca.source()));
    let closed = ListenerConfig::new().hostname(NAME.parse().unwrap()).mode(ListenerMode::Close);
    let own = ListenerConfig::new().hostname(NAME.parse().unwrap()).certificate(server.certificate());
    let open = port_config("gate", &server, ClientValidation::default());
    for (after, expected) in [
        (open.clone(), Ok(())),
        (port_config("gate", &server, require.clone()), Err(FailureKind::WrongMode)),
        (port_config("renamed", &server, require), Err(FailureKind::PortRemoved)),
        (open.clone().listener(closed), Err(FailureKind::ListenerClosed)),
        (open.listener(own), Err(FailureKind::PolicyChanged)),
    ] {
        let gate = Gate::new(ClientValidation::default());
        let mut wire = take_output(&mut client(Version::Tls13, None).start(NAME));
        let step = gate.port().handshake(None, now).receive(&mut wire, now, &mut Vec::new());
        let Ok(Step::Hello(hello)) = step else { panic!("{step:?}") };
        gate.reload(config([after]));
        assert_eq!(hello.passthrough().map(drop).map_err(|failure| failure.kind()), expected);
    }
}

#[test]
fn a_handshake_that_straddles_a_stricter_profile_is_refused() {
    for resuming in [false, true] {
        let (gate, client) = (Gate::new(ClientValidation::default()), client(Version::Tls12, None));
        if resuming {
            gate.says(&client);
        }
        let meeting = gate.meet(&client).greet(|_| {}).unwrap();
        gate.reload(config([
            port_config("gate", &gate.server, ClientValidation::default()).profile(Profile::modern())
        ]));
        assert_eq!(outcome(&meeting.finish()), "refused policy_changed");
    }
}

#[test]
fn a_certificate_that_expires_during_a_resumption_is_refused() {
    let (ca, expiry) = (Ca::new("ca"), SystemTime::now() + Duration::from_secs(600));
    for &version in Version::ALL {
        let (mut gate, client) = (
            Gate::new(ClientValidation::require(ca.source())),
            client(version, &expiring(&ca, "deck", expiry)),
        );
        gate.says(&client);
        gate.wait(expiry.duration_since(gate.now.wall()).unwrap());
        assert_eq!(gate.says(&client), "resumed verified");
        let mut meeting = gate.meet(&client).greet(|_| {}).unwrap();
        meeting.now = meeting.now + Duration::from_secs(1);
        assert_eq!(outcome(&meeting.finish()), "refused expired");
    }
}

#[test]
fn an_open_connection_can_be_rechecked() {
    let (ca, now) = (Ca::new("ca"), SystemTime::now());
    let leaves =
        [ca.client("deck"), ca.client("deck"), expiring(&ca, "deck", now + DAY), ca.client("stranger")];
    let gate = Gate::new(ClientValidation::new(ClientMode::Optional).ca(ca.source()));
    let connect = |leaf| gate.meet(&client(Version::Tls13, leaf)).finish().unwrap().session().clone();
    let sessions = Vec::from_iter(leaves.iter().map(Some).chain([None]).map(connect));
    assert!(sessions.iter().all(|session| session.recheck(now).as_ref() == Ok(session.client())));

    gate.set(
        ClientValidation::require(ca.source())
            .crl(crl(&ca, &[&leaves[1]]))
            .allow(Allow::new().subject("CN=deck")),
    );
    let later = now + 2 * DAY;
    let recheck = |verdict: Result<Verdict, handclasp::Rejection>| {
        verdict.map_or_else(|why| why.reason().name(), |verdict| verdict.status())
    };
    assert_eq!(
        Vec::from_iter(sessions.iter().map(|session| recheck(session.recheck(later)))),
        ["verified", "revoked", "expired", "not_allowed", "no_certificate"]
    );
    assert_eq!(
        Vec::from_iter(sessions.iter().map(|session| session.lapsed(later).map(|why| why.reason()))),
        [
            None,
            Some(RejectionReason::Revoked),
            Some(RejectionReason::Expired),
            Some(RejectionReason::NotAllowed),
            Some(RejectionReason::NoCertificate)
        ]
    );
}
