//! Real clients against an engine with two ports, while the fuzzer picks their offers, the cuts, reloads and time.
//!
//! Every outcome is compared with [`model`], which holds the engine to its five rules:
//!
//! 1. Client validation belongs to the port, whatever the name.
//! 2. Resuming never gets what a full handshake would not get now.
//! 3. The operator's group order is the order.
//! 4. Trust fails closed, and a server certificate fails alone.
//! 5. The outcome does not depend on the order of the inputs.

#![no_main]

mod model;
mod pki;
mod traffic;

use std::collections::HashMap;

use handclasp::config::ClientMode;
use handclasp::{Cipher, Engine, HostCheck, Session, Version};
use handclasp_fuzz::{Dice, assert_one_line};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::pair::{Flight, Meeting, Pair, Refused};

use crate::model::*;
use crate::pki::PKI;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dice = &mut Dice(input);
    let mut world = World::roll(dice);
    let mut visitors = [Visitor::roll(dice), Visitor::roll(dice)];
    for _ in 0..MAX_STEPS {
        let visitor = &mut visitors[dice.below(2)];
        match dice.below(16) {
            0..=7 => visitor.connect(&mut world, dice),
            8 => visitor.port ^= 1,
            9 => visitor.hello.name = dice.pick(&NAMES),
            10 => visitor.hello = HelloModel { name: visitor.hello.name, ..HelloModel::roll(dice) },
            11 => *visitor = Visitor::roll(dice),
            _ => world.change(visitor.port, dice),
        }
        visitors.iter().for_each(|visitor| visitor.check_open_session(&world));
        if dice.0.is_empty() {
            break;
        }
    }
});

const MAX_STEPS: usize = 24;

struct World {
    engine: Engine,
    ports: [PortModel; 2],
    minute: u64,
}

impl World {
    fn roll(dice: &mut Dice) -> Self {
        let first = PortModel::roll(dice);
        // Twins are the hard case for tickets.
        let ports = [first.clone(), if dice.one_in(2) { PortModel::roll(dice) } else { first }];
        let world = Self { engine: Engine::new_despite_errors(PKI.config(&ports, dice)), ports, minute: 0 };
        world.check_diagnostics();
        world
    }

    /// Moves the clock, or reloads with one thing about `port` changed.
    fn change(&mut self, port: usize, dice: &mut Dice) {
        let port = &mut self.ports[port];
        match dice.below(8) {
            0 | 1 => return self.minute += dice.below(64) as u64,
            2 | 3 => port.trust = Trust { mode: port.trust.mode, ..Trust::roll(dice) },
            4 => port.trust.mode = Trust::roll(dice).mode,
            5 => port.profile = Ranking::roll(dice),
            6 => port.listeners[dice.below(4)] = Serves::roll(dice),
            _ => {}
        }
        if port.listeners == [Serves::Absent; 4] {
            port.listeners[0] = Serves::Closed;
        }
        let _ = self.engine.reload(PKI.config(&self.ports, dice).known_whole());
        self.check_diagnostics();
    }

    /// Nothing is skipped without an error, and nothing else is an error.
    fn check_diagnostics(&self) {
        let is_faulty = |port: &PortModel| {
            (port.trust.damage.is_some() && port.trust.mode != ClientMode::None)
                || port.listeners.iter().any(|serves| matches!(serves, Serves::Broken | Serves::BesideBroken))
        };
        let found = self.engine.diagnostics();
        assert_eq!(found.has_errors(), self.ports.iter().any(is_faulty), "{found}\n{:?}", self.ports);
    }
}

struct Visitor {
    who: Who,
    client: Client,
    hello: HelloModel,
    port: usize,
    /// The terms and the minute of its last full handshake. A rustls client keeps a ticket for each name and version.
    tickets: HashMap<(&'static str, Version), (Terms, u64)>,
    /// What it last offered and got, if that left it with a ticket for certain.
    last: Option<(HelloModel, Terms)>,
    open: Option<Open>,
}

/// All that a ticket is bound to.
#[derive(Clone, Debug, PartialEq)]
struct Terms {
    port: usize,
    listener: usize,
    mode: ClientMode,
    profile: Ranking,
    verified: bool,
}

struct Open {
    session: Session,
    port: usize,
    name: &'static str,
    shown: Who,
}

impl Visitor {
    fn roll(dice: &mut Dice) -> Self {
        let (who, client) = (Who::roll(dice), Client::default());
        client.present(PKI.client(who));
        Self {
            who,
            client,
            hello: HelloModel::roll(dice),
            port: 0,
            tickets: HashMap::new(),
            last: None,
            open: None,
        }
    }

    fn connect(&mut self, world: &mut World, dice: &mut Dice) {
        let (then, started) = (world.ports[self.port].clone(), world.minute);
        let result = self.meet(world, dice);
        let (now, last) = (&world.ports[self.port], self.last.take());
        let undisturbed = then == *now && started == world.minute;
        let story = format!(
            "{:?} with {:?}\nat {started}: {then:?}\nat {}: {now:?}",
            self.who, self.hello, world.minute
        );

        // The hello is answered under the policy of its time, and the client judged under that of the end.
        let shown = if then.trust.mode == ClientMode::None { Who::Anonymous } else { self.who };
        let in_time = world.minute - started < HANDSHAKE_MINUTES && shown != Who::Impostor;
        let expected =
            then.answer(&self.hello).zip(now.trust.admits(shown, world.minute)).filter(|_| in_time);
        let (mut pair, (answer, status)) = match (result, expected) {
            (Ok(pair), Some(expected)) => (pair, expected),
            (Ok(pair), None) => panic!("admitted against the model: {:?}\n{story}", pair.session()),
            (Err(refused), _) => {
                assert_one_line(&refused.failure.to_string());
                assert!(
                    expected.is_none() || !undisturbed,
                    "{}, against the model\n{story}",
                    refused.failure
                );
                return;
            }
        };
        let session = pair.session().clone();
        let keyless = session.resumed() && answer.version == Version::Tls12;
        assert_eq!(session.client().status(), status, "{story}");
        assert_eq!(session.version(), answer.version, "{story}");
        assert_eq!(session.group(), (!keyless).then_some(answer.group), "{story}");
        assert_eq!(session.hello_retry(), answer.retry, "{story}");
        assert!(keyless || now.profile.ranks.concat().contains(&answer.group), "a withdrawn group\n{story}");
        assert!(answer.version >= now.profile.min_version, "a withdrawn version\n{story}");
        let group_seen = pair.client.negotiated_key_exchange_group().map(|group| u16::from(group.name()));
        assert_eq!(group_seen, session.group().map(|group| group.code()), "{story}");
        assert_eq!(hostname(&session), HOSTNAMES[answer.listener], "{story}");
        if let Some(identity) = session.client().verified() {
            assert_eq!(identity.subject(), format!("CN={:?}", self.who));
        }

        let terms = Terms {
            port: self.port,
            listener: answer.listener,
            mode: then.trust.mode,
            profile: then.profile,
            verified: status == "verified",
        };
        let slot = (self.hello.name, answer.version);
        let good_ticket = self.tickets.get(&slot).is_some_and(|(issued, since)| {
            let verified = if undisturbed { terms.verified } else { issued.verified };
            *issued == Terms { verified, ..terms.clone() } && started < since + TICKET_MINUTES
        });
        let repeat = undisturbed.then(|| (self.hello.clone(), terms.clone()));
        if session.resumed() {
            assert!(good_ticket, "resumed {:?} under {terms:?}\n{story}", self.tickets.get(&slot));
        } else {
            // A TLS 1.2 ticket is also bound to its suite, which a change of the listener's keys can change.
            let due = good_ticket && repeat.is_some() && repeat == last && answer.version == Version::Tls13;
            assert!(!due, "a good ticket did not resume\n{story}");
            assert_eq!(*pair.served(), PKI.server(answer.listener, answer.rsa).chain[0], "{story}");
            self.tickets.insert(slot, (terms, world.minute));
        }
        self.last = repeat;
        self.open = Some(Open { session, port: self.port, name: self.hello.name, shown });
        traffic::exchange(&mut pair, dice);
    }

    /// A handshake, with the world free to change between the client's flights.
    fn meet(&self, world: &mut World, dice: &mut Dice) -> Result<Pair, Refused> {
        let suits = |cipher: &Cipher| {
            let is_rsa = cipher.name().contains("RSA");
            cipher.version() == Version::Tls13 || self.hello.tls12_rsa.is_none_or(|only| only == is_rsa)
        };
        let mut client = self.client.offering(&Offer {
            versions: self.hello.versions.to_vec(),
            groups: self.hello.groups.clone(),
            ciphers: Cipher::ALL.iter().copied().filter(suits).collect(),
            ..Offer::default()
        });
        client.config.max_fragment_size = dice.pick(&[None, None, None, Some(32), Some(500)]);
        let port = world.engine.port(&self.port.to_string()).unwrap();
        let mut meeting = Meeting::new(&port, &client, self.hello.name, PKI.moment(world.minute));
        meeting.segment = traffic::segment(dice);
        loop {
            match meeting.flight(|_| {})? {
                Flight::Pending(next) => meeting = *next,
                Flight::Done(pair) => return Ok(*pair),
            }
            if dice.one_in(5) {
                world.change(self.port, dice);
                meeting.now = PKI.moment(world.minute);
            }
        }
    }

    /// What a proxy may ask of a connection that outlives reloads.
    fn check_open_session(&self, world: &World) {
        let Some(Open { session, port, name, shown }) = &self.open else { return };
        let port = &world.ports[*port];
        let verdict = session.recheck(PKI.moment(world.minute).wall());
        assert_eq!(
            verdict.ok().map(|verdict| verdict.status()),
            port.trust.admits(*shown, world.minute),
            "{shown:?} {port:?}"
        );
        for host in &NAMES[..5] {
            let same = port.listener(host).is_some_and(|at| HOSTNAMES[at] == hostname(session));
            assert!(
                same || session.check_host(host) != HostCheck::Serve,
                "{host} on a connection for {name}"
            );
        }
    }
}

fn hostname(session: &Session) -> String {
    session.listener().hostname().map(ToString::to_string).unwrap_or_default()
}
