//! Turns the model into keys and a configuration, in an order that the fuzzer picks.

use std::sync::LazyLock;
use std::time::Duration;

use handclasp::config::{
    Allow, CertificateConfig, ClientMode, ClientValidation, Config, ConfigBuilder, CrlPolicy, Limits,
    ListenerConfig, ListenerMode, PortConfig, Source, Tickets,
};
use handclasp::{Moment, Profile};
use handclasp_fuzz::Dice;
use handclasp_tests::mtls::expiring;
use handclasp_tests::pki::{Ca, Leaf, ca_params, server_params};
use handclasp_tests::tenant::delegating;

use crate::model::*;

pub const FRONT: &str = "front";

pub static PKI: LazyLock<Pki> = LazyLock::new(Pki::new);

pub struct Pki {
    start: Moment,
    roots: [Source; 2],
    /// In the order of [`Who`].
    clients: Vec<Leaf>,
    /// For each of [`Who::ISSUED`], and then for the intermediate.
    crls: [Source; 5],
    forged_crl: Source,
    /// For each listener, Ed25519 and RSA.
    servers: [[Leaf; 2]; 4],
}

impl Pki {
    fn new() -> Self {
        let start = Moment::now();
        // Half a minute on, so that no step of the clock lands on an expiry.
        let after = |count| start.wall() + minutes(count) + Duration::from_secs(30);
        let (root, second, false_root) = (Ca::new("root"), Ca::new("second"), Ca::new("root"));
        let mut params = ca_params("middle");
        params.not_after = after(INTERMEDIATE_MINUTES).into();
        let middle = Ca::make(params, Some(&root));
        let mut clients = vec![
            root.client("Member"),
            expiring(&root, "ShortLived", after(LEAF_MINUTES)),
            middle.client("UnderIntermediate"),
            second.client("UnderSecondRoot"),
            false_root.client("Member"),
            root.server(&["x.test"]),
        ];
        clients.push(Leaf { key_pem: clients[1].key_pem.clone(), ..clients[0].clone() });
        let revocations = [
            (&root, &clients[0]),
            (&root, &clients[1]),
            (&middle, &clients[2]),
            (&second, &clients[3]),
            (&root, &middle.own),
        ];
        let keys = [&rcgen::PKCS_ED25519, &rcgen::PKCS_RSA_SHA256]
            .map(|kind| rcgen::KeyPair::generate_for(kind).unwrap());
        Self {
            start,
            roots: [root.source(), second.source()],
            crls: revocations
                .map(|(ca, leaf)| Source::bytes(format!("crl-{}", leaf.serial), ca.crl(&[leaf]))),
            forged_crl: Source::bytes("forged", false_root.crl(&[])),
            servers: HOSTNAMES
                .map(|_| keys.each_ref().map(|key| root.issue(server_params(&NAMES[..5]), key))),
            clients,
        }
    }

    pub fn moment(&self, minute: u64) -> Moment {
        self.start + minutes(minute)
    }

    pub fn client(&self, who: Who) -> Option<&Leaf> {
        self.clients.get(who as usize)
    }

    pub fn server(&self, listener: usize, rsa: bool) -> &Leaf {
        &self.servers[listener][usize::from(rsa)]
    }

    pub fn config(&self, layout: Layout, ports: &[PortModel], dice: &mut Dice) -> Config {
        // One byte stands for every order in the configuration, to keep inputs short.
        let seed = dice.byte();
        let order = Vec::from_iter(
            (1..64u8).map(|step| seed.wrapping_mul(step).wrapping_mul(167).rotate_left(step.into())),
        );
        let dice = &mut Dice(&order);
        let mut limits = Limits::default();
        limits.handshake_timeout = minutes(HANDSHAKE_MINUTES);
        let config =
            Config::builder().limits(limits).tickets(Tickets::new().lifetime(minutes(TICKET_MINUTES)));
        let present = dice.shuffled(ports.iter().enumerate().filter(|(_, model)| model.is_present));
        let ports = present.into_iter().map(|(number, model)| self.port(layout, number, model, dice));
        let front = || {
            PortConfig::named(FRONT)
                .certificate(self.server(0, false).certificate())
                .listener(delegating("*.zone"))
        };
        let ports = ports.chain((layout == Layout::Tenants).then(front));
        ports.fold(config, ConfigBuilder::port).build().unwrap().known_whole()
    }

    pub fn port(&self, layout: Layout, number: usize, model: &PortModel, dice: &mut Dice) -> PortConfig {
        let profile = Profile::default()
            .with_min_version(model.profile.min_version)
            .with_groups(model.profile.ranks.clone());
        let port = PortConfig::named(number.to_string())
            .profile(profile)
            .client_validation(self.validation(model.trust, dice));
        let port = if layout == Layout::Tenants { port.via(FRONT) } else { port };
        let listeners = (0..4)
            .filter_map(|at| self.listener(&layout.name(number, HOSTNAMES[at]), at, model.listeners[at]));
        dice.shuffled(listeners).into_iter().fold(port, PortConfig::listener)
    }

    /// A tenant that admits anyone to `hostname`.
    pub fn intruder(&self, hostname: &str) -> PortConfig {
        PortConfig::named("intruder")
            .via(FRONT)
            .listener(self.listener(hostname, 0, Serves::Ed25519).unwrap())
    }

    fn listener(&self, hostname: &str, at: usize, serves: Serves) -> Option<ListenerConfig> {
        let listener = hostname.parse().into_iter().fold(ListenerConfig::new(), ListenerConfig::hostname);
        let [ed25519, rsa] = self.servers[at].each_ref().map(Leaf::certificate);
        // Under labels of its own, so that a tenant has no last good pair to fall back on.
        let (chain, key) = (&*self.servers[at][0].chain_pem, &*self.clients[0].key_pem);
        let broken = CertificateConfig::pair(Source::bytes("broken", chain), Source::bytes("broken", key));
        let leaves = match serves {
            Serves::Absent => return None,
            Serves::Closed => return Some(listener.mode(ListenerMode::Close)),
            Serves::Ed25519 => vec![ed25519],
            Serves::Rsa => vec![rsa],
            Serves::Both => vec![rsa, ed25519],
            Serves::Broken => vec![broken],
            Serves::BesideBroken => vec![broken, ed25519],
        };
        Some(leaves.into_iter().fold(listener, ListenerConfig::certificate))
    }

    fn validation(&self, trust: Trust, dice: &mut Dice) -> ClientValidation {
        if trust.mode == ClientMode::None {
            return ClientValidation::default();
        }
        // So that a tenant may give up either by itself.
        let unrestricted = ClientValidation::new(trust.mode).no_crls().allow_any();
        let mut cas = self.roots[..=trust.second_root.into()].to_vec();
        let mut crls = Vec::from_iter(trust.revoked.map(|who| self.crls[who as usize].clone()));
        crls.extend(trust.intermediate_revoked.then(|| self.crls[4].clone()));
        match trust.damage {
            Some(Damage::GarbledCa) => {
                cas.push(Source::bytes("garbled-ca", "-----BEGIN CERTIFICATE-----\nMIIB"))
            }
            Some(Damage::GarbledCrl) => crls.push(Source::bytes("empty-crl", "")),
            Some(Damage::ForgedCrl) => crls.push(self.forged_crl.clone()),
            None => {}
        }
        let validation = dice.shuffled(cas).into_iter().fold(unrestricted, ClientValidation::ca);
        let validation = dice
            .shuffled(crls)
            .into_iter()
            .fold(validation.missing_crl(CrlPolicy::Admit), ClientValidation::crl);
        let Some(barred) = trust.barred else { return validation };
        let subjects = Who::ISSUED.into_iter().filter(|who| *who != barred).map(|who| format!("CN={who:?}"));
        validation.allow(dice.shuffled(subjects).into_iter().fold(Allow::new(), Allow::subject))
    }
}

fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}
