//! Real clients against an engine with two ports, while the fuzzer picks their offers, the cuts, reloads and time.
//!
//! Every outcome is compared with [`model`], which holds the engine to its five rules:
//!
//! 1. Client validation belongs to the port, whatever the name.
//! 2. Resuming never gets what a full handshake would not get now.
//! 3. The operator's group order is the order.
//! 4. Trust fails closed, and a server certificate fails alone.
//! 5. The outcome does not depend on the order of the inputs.
//!
//! Each input is played twice: the second time, the two ports are tenants on one socket, and also come and go.

#![no_main]

mod model;
mod pki;
mod traffic;
mod world;

use std::collections::HashMap;

use handclasp::config::ClientMode;
use handclasp::{Cipher, HostCheck, Session, Version};
use handclasp_fuzz::{Dice, assert_one_line};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::pair::{Flight, Meeting, Pair, Refused};

use crate::model::*;
use crate::pki::{FRONT, PKI};
use crate::world::World;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    [Layout::OwnSockets, Layout::Tenants].into_iter().for_each(|layout| play(layout, &mut Dice(input)));
});

fn play(layout: Layout, dice: &mut Dice) {
    let mut world = World::roll(layout, dice);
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
}

const MAX_STEPS: usize = 24;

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
    removals: u32,
}

impl Visitor {
    fn roll(dice: &mut Dice) -> Self {
        let (who, client) = (Who::roll(dice), Client::default().filing_tickets_under(Layout::without_zone));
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
        if world.layout == Layout::Tenants && self.hello.name == NO_SNI {
            return assert!(result.iter().all(|pair| pair.session().port().name() == FRONT));
        }
        let (now, last) = (&world.ports[self.port], self.last.take());
        let undisturbed = then == *now && started == world.minute;
        let story = format!(
            "{:?} with {:?}\nat {started}: {then:?}\nat {}: {now:?}",
            self.who, self.hello, world.minute
        );

        // The hello is answered under the policy of its time, and the client judged under that of the end.
        let shown = if then.trust.mode == ClientMode::None { Who::Anonymous } else { self.who };
        let in_time = world.minute - started < HANDSHAKE_MINUTES && shown != Who::Impostor;
        let is_possible = in_time && then.removals == now.removals;
        let expected =
            then.answer(&self.hello).zip(now.trust.admits(shown, world.minute)).filter(|_| is_possible);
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
        assert_eq!(session.port().name(), self.port.to_string(), "{story}");
        assert_eq!(hostname(&session), world.layout.name(self.port, HOSTNAMES[answer.listener]), "{story}");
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
            // A removal voids tickets by the real clock, which this one runs ahead of.
            assert!(!due || now.removals > 0, "a good ticket did not resume\n{story}");
            assert_eq!(*pair.served(), PKI.server(answer.listener, answer.rsa).chain[0], "{story}");
            self.tickets.insert(slot, (terms, world.minute));
        }
        self.last = repeat;
        self.open =
            Some(Open { session, port: self.port, name: self.hello.name, shown, removals: now.removals });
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
        let name = world.layout.name(self.port, self.hello.name);
        let mut meeting = Meeting::new(&world.socket(self.port), &client, &name, PKI.moment(world.minute));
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
        let Some(Open { session, port: number, name, shown, removals }) = &self.open else { return };
        let (port, now) = (&world.ports[*number], PKI.moment(world.minute).wall());
        let is_alive = *removals == port.removals;
        let verdict = session.recheck(now).ok().map(|verdict| verdict.status());
        assert_eq!(
            verdict,
            port.trust.admits(*shown, world.minute).filter(|_| is_alive),
            "{shown:?} {port:?}"
        );
        assert!(is_alive || session.lapsed(now).is_some(), "it outlived its tenant");
        for (owner, bare) in NAMES[..5].iter().flat_map(|name| [(0, name), (1, name)]) {
            let (host, own_host) = (world.layout.name(owner, bare), world.layout.name(*number, bare));
            let listener = port.listener(bare).map(|at| world.layout.name(*number, HOSTNAMES[at]));
            let same = is_alive && host == own_host && listener == Some(hostname(session));
            assert!(
                same || session.check_host(&host) != HostCheck::Serve,
                "{host} on a connection for {name}"
            );
        }
    }
}

fn hostname(session: &Session) -> String {
    session.listener().hostname().map(ToString::to_string).unwrap_or_default()
}
