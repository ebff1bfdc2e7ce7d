//! Random histories of connections, reloads and time, against a model of who gets in and who may resume.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use handclasp::config::{Allow, ClientMode, ClientValidation, Config, CrlPolicy, Source, Tickets};
use handclasp::{Engine, Group, Moment, Profile, Version};
use handclasp_tests::client::Client;
use handclasp_tests::mtls::{NAME, client, expiring, outcome, port_config};
use handclasp_tests::pair::Meeting;
use handclasp_tests::pki::{Ca, Leaf, ca_params};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

#[test]
fn whoever_is_admitted_would_get_the_same_from_a_full_handshake() {
    let (pki, seen) = (Pki::new(), Cell::new(Seen::default()));
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(23_419),
        failure_persistence: None,
        ..ProptestConfig::with_cases(48)
    };
    let cast = [(0..=LEAVES, any::<bool>()), (0..=LEAVES, any::<bool>())];
    let histories = (cast, [policy(), policy()], prop::collection::vec(action(), 1..50));
    let result = TestRunner::new(config).run(&histories, |(cast, policies, actions)| {
        let mut world = World::new(&pki, cast, policies);
        actions.into_iter().try_for_each(|action| world.act(action, &seen))
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    let Seen { resumed, declined, refused } = seen.get();
    assert!(resumed.min(declined).min(refused) >= 40, "the histories are too tame: {:?}", seen.get());
}

#[derive(Clone, Copy, Debug, Default)]
struct Seen {
    resumed: u32,
    /// Admitted by a full handshake, though a ticket was offered.
    declined: u32,
    refused: u32,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    /// To the visitor's current port, with its ticket if it has one.
    Connect(usize),
    ChangePort(usize),
    Forget(usize),
    /// A new policy, in the port's present mode and profile unless `whole`.
    Reload {
        port: usize,
        policy: Policy,
        whole: bool,
    },
    RotateServerCertificate,
    Wait(u64),
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        12 => (0..2usize).prop_map(Action::Connect),
        2 => (0..2usize).prop_map(Action::ChangePort),
        1 => (0..2usize).prop_map(Action::Forget),
        4 => (0..2usize, policy(), any::<bool>()).prop_map(|(port, policy, whole)| Action::Reload { port, policy, whole }),
        1 => Just(Action::RotateServerCertificate),
        3 => (1..5u64).prop_map(|tens| Action::Wait(10 * tens)),
    ]
}

#[derive(Clone, Copy, Debug)]
struct Policy {
    mode: ClientMode,
    classical: bool,
    trusts_second_root: bool,
    /// A leaf, or the intermediate.
    revoked: Option<usize>,
    barred: Option<usize>,
}

fn policy() -> impl Strategy<Value = Policy> {
    use ClientMode::*;
    let mode = prop::sample::select(vec![None, Optional, Require, InsecureFallback]);
    let (revoked, barred) = (prop::option::of(0..=LEAVES), prop::option::weighted(0.3, 0..LEAVES));
    (mode, prop::bool::weighted(0.2), any::<bool>(), revoked, barred).prop_map(
        |(mode, classical, trusts_second_root, revoked, barred)| Policy {
            mode,
            classical,
            trusts_second_root,
            revoked,
            barred,
        },
    )
}

impl Policy {
    /// The mode table, written without the engine.
    fn status(self, leaf: usize, minute: u64) -> &'static str {
        let valid = self.revoked != Some(leaf)
            && self.barred != Some(leaf)
            && (leaf != SHORT_LIVED || minute < 45)
            && (leaf != UNDER_INTERMEDIATE || (minute < 95 && self.revoked != Some(LEAVES)))
            && (leaf != UNDER_SECOND_ROOT || self.trusts_second_root);
        match (self.mode, leaf == LEAVES, valid) {
            (ClientMode::Require, true, _) => "refused",
            (ClientMode::None, ..) | (_, true, _) => "none",
            (.., true) => "verified",
            (ClientMode::InsecureFallback, ..) => "unverified",
            _ => "refused",
        }
    }
}

const SHORT_LIVED: usize = 1;
const UNDER_INTERMEDIATE: usize = 2;
const UNDER_SECOND_ROOT: usize = 3;
/// As a visitor's leaf, this means none.
const LEAVES: usize = 4;
const TICKET_MINUTES: u64 = 60;

struct Pki {
    start: Moment,
    /// The issuer of each leaf, and the leaf.
    leaves: [(usize, Leaf); LEAVES],
    cas: [Ca; 3],
}

impl Pki {
    fn new() -> Self {
        let start = Moment::now();
        let at = |minute: u64| -> SystemTime { start.wall() + Duration::from_secs(60 * minute) };
        let (root, second) = (Ca::new("root"), Ca::new("second"));
        let mut params = ca_params("middle");
        params.not_after = at(95).into();
        let middle = Ca::make(params, Some(&root));
        let leaves = [
            (0, root.client("0")),
            (0, expiring(&root, "1", at(45))),
            (1, middle.client("2")),
            (2, second.client("3")),
        ];
        Self { start, leaves, cas: [root, middle, second] }
    }

    fn validation(&self, policy: Policy) -> ClientValidation {
        if policy.mode == ClientMode::None {
            return ClientValidation::default();
        }
        let mut validation = ClientValidation::new(policy.mode).ca(self.cas[0].source());
        if policy.trusts_second_root {
            validation = validation.ca(self.cas[2].source());
        }
        if let Some(revoked) = policy.revoked {
            let (issuer, leaf) =
                self.leaves.get(revoked).map_or((0, &self.cas[1].own), |(issuer, leaf)| (*issuer, leaf));
            // Each under its own label, or the port would remember the CRL that an earlier policy had.
            let crl = Source::bytes(format!("crl {revoked}"), self.cas[issuer].crl(&[leaf]));
            validation = validation.crl(crl).missing_crl(CrlPolicy::Admit);
        }
        let Some(barred) = policy.barred else { return validation };
        let others = (0..LEAVES).filter(|leaf| *leaf != barred);
        validation.allow(others.fold(Allow::new(), |allow, leaf| allow.subject(format!("CN={leaf}"))))
    }

    fn config(&self, policies: [Policy; 2], server: &Leaf) -> Config {
        let tickets = Tickets::new().lifetime(Duration::from_secs(60 * TICKET_MINUTES));
        let mut config = Config::builder().tickets(tickets);
        for (name, policy) in ["0", "1"].into_iter().zip(policies) {
            let profile = if policy.classical {
                Profile::default().with_groups([[Group::X25519]])
            } else {
                Profile::default()
            };
            config = config.port(port_config(name, server, self.validation(policy)).profile(profile));
        }
        config.build().unwrap()
    }

    fn client(&self, leaf: usize, version: Version) -> Client {
        client(version, self.leaves.get(leaf).map(|(_, leaf)| leaf))
    }
}

struct World<'a> {
    pki: &'a Pki,
    engine: Engine,
    server: Leaf,
    policies: [Policy; 2],
    visitors: [Visitor; 2],
    minute: u64,
}

struct Visitor {
    client: Client,
    leaf: usize,
    version: Version,
    port: usize,
    /// What its ticket was issued under, and the minute of the full handshake.
    ticket: Option<(Terms, u64)>,
    /// A refusal may have used the ticket up.
    surely_holds_it: bool,
}

/// Port, mode, profile and status.
type Terms = (usize, ClientMode, bool, &'static str);

impl<'a> World<'a> {
    fn new(pki: &'a Pki, cast: [(usize, bool); 2], policies: [Policy; 2]) -> Self {
        let server = pki.cas[0].server(&[NAME]);
        let visitors = cast.map(|(leaf, old)| {
            let version = if old { Version::Tls12 } else { Version::Tls13 };
            Visitor {
                client: pki.client(leaf, version),
                leaf,
                version,
                port: 0,
                ticket: None,
                surely_holds_it: false,
            }
        });
        Self {
            pki,
            engine: Engine::new(pki.config(policies, &server)).unwrap(),
            server,
            policies,
            visitors,
            minute: 0,
        }
    }

    fn act(&mut self, action: Action, seen: &Cell<Seen>) -> Result<(), TestCaseError> {
        match action {
            Action::Connect(who) => return self.connect(who, seen),
            Action::ChangePort(who) => self.visitors[who].port ^= 1,
            Action::Forget(who) => {
                let visitor = &mut self.visitors[who];
                (visitor.client, visitor.ticket) = (self.pki.client(visitor.leaf, visitor.version), None);
            }
            Action::Reload { port, policy, whole } => {
                let Policy { mode, classical, .. } = if whole { policy } else { self.policies[port] };
                self.policies[port] = Policy { mode, classical, ..policy };
                self.reload();
            }
            Action::RotateServerCertificate => {
                self.server = self.pki.cas[0].server(&[NAME]);
                self.reload();
            }
            Action::Wait(minutes) => self.minute += minutes,
        }
        Ok(())
    }

    fn reload(&self) {
        assert!(!self.engine.reload(self.pki.config(self.policies, &self.server).known_whole()).has_errors());
    }

    fn connect(&mut self, who: usize, seen: &Cell<Seen>) -> Result<(), TestCaseError> {
        let visitor = &mut self.visitors[who];
        let (port, now) = (visitor.port, self.pki.start + Duration::from_secs(60 * self.minute));
        let meet = |engine: &Engine, client: &Client| {
            Meeting::new(&engine.ports()[port], client, NAME, now).finish()
        };
        let result = meet(&self.engine, &visitor.client);

        // A client with no ticket, on an engine with no past.
        let fresh = Engine::new(self.pki.config(self.policies, &self.server)).unwrap();
        let full = meet(&fresh, &self.pki.client(visitor.leaf, visitor.version));
        let (said, policy) = (outcome(&result), self.policies[port]);
        prop_assert_eq!(said.trim_start_matches("resumed "), outcome(&full), "a full handshake differs");
        let status = policy.status(visitor.leaf, self.minute);
        prop_assert!(outcome(&full).starts_with(status), "{}, but the model says {}", said, status);

        let mut counts = seen.get();
        if let (Ok(pair), Ok(full)) = (&result, &full) {
            prop_assert_eq!(pair.session().client(), full.session().client());
            let terms = (port, policy.mode, policy.classical, status);
            let good = visitor
                .ticket
                .is_some_and(|(then, since)| then == terms && self.minute < since + TICKET_MINUTES);
            if pair.session().resumed() {
                prop_assert!(good, "resumed {:?} under {:?}", visitor.ticket, terms);
                counts.resumed += 1;
            } else {
                prop_assert!(!(good && visitor.surely_holds_it), "a good ticket did not resume");
                counts.declined += u32::from(visitor.ticket.is_some());
                visitor.ticket = Some((terms, self.minute));
            }
        }
        counts.refused += u32::from(result.is_err());
        visitor.surely_holds_it = result.is_ok();
        seen.set(counts);
        Ok(())
    }
}
