//! What the manual promises, as plain functions of plain values. Nothing here calls the engine, and nothing here knows
//! the order in which ports, listeners, CAs, CRLs or allow-list entries were given.

use handclasp::config::ClientMode;
use handclasp::{Group, Version};
use handclasp_fuzz::Dice;

#[derive(Clone, Debug, PartialEq)]
pub struct PortModel {
    pub trust: Trust,
    pub profile: Ranking,
    /// One for each of [`HOSTNAMES`].
    pub listeners: [Serves; 4],
    /// Only a tenant is ever removed.
    pub is_present: bool,
    /// How often it has been.
    pub removals: u32,
}

/// How clients reach the two ports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    OwnSockets,
    /// Each has a zone of its own, behind a front that serves every name outside `zone` to anyone.
    Tenants,
}

impl Layout {
    /// What one of [`NAMES`] or [`HOSTNAMES`] is on that port.
    pub fn name(self, port: usize, name: &str) -> String {
        match (self, name) {
            (Self::OwnSockets, _) | (_, NO_SNI) => name.into(),
            (Self::Tenants, "") => format!("*.t{port}.zone"),
            (Self::Tenants, _) => format!("{name}.t{port}.zone"),
        }
    }

    /// The reverse, for a name.
    pub fn without_zone(name: &str) -> &str {
        name.strip_suffix(".t0.zone").or(name.strip_suffix(".t1.zone")).unwrap_or(name)
    }
}

impl PortModel {
    pub fn roll(dice: &mut Dice) -> Self {
        let listeners =
            [Serves::roll_present(dice), Serves::roll(dice), Serves::roll(dice), Serves::roll(dice)];
        Self {
            trust: Trust::roll(dice),
            profile: Ranking::roll(dice),
            listeners,
            is_present: true,
            removals: 0,
        }
    }

    /// Where in [`HOSTNAMES`] the listener for `name` is.
    pub fn listener(&self, name: &str) -> Option<usize> {
        let takes = |hostname: &str| match hostname.strip_prefix('*') {
            Some(suffix) => name.ends_with(suffix),
            None => hostname.is_empty() || hostname == name,
        };
        (0..4).rfind(|at| self.is_present && self.listeners[*at] != Serves::Absent && takes(HOSTNAMES[*at]))
    }

    /// What a hello gets, whoever sent it.
    pub fn answer(&self, hello: &HelloModel) -> Option<Answer> {
        let listener = self.listener(hello.name)?;
        let version =
            hello.versions.iter().copied().max().filter(|best| *best >= self.profile.min_version)?;
        let usable = |rsa| version == Version::Tls13 || hello.tls12_rsa.is_none_or(|only| only == rsa);
        let keys: &[bool] = match self.listeners[listener] {
            Serves::Ed25519 | Serves::BesideBroken => &[false],
            Serves::Rsa => &[true],
            Serves::Both => &[false, true],
            Serves::Absent | Serves::Broken | Serves::Closed => &[],
        };
        let rsa = keys.iter().copied().find(|rsa| usable(*rsa))?;

        let supported = |group: &Group| {
            hello.groups.contains(group) && (version == Version::Tls13 || CLASSICAL.contains(group))
        };
        let rank = self.profile.ranks.iter().find(|rank| rank.iter().any(supported))?;
        let shared = Some(hello.groups[0]).filter(|share| version == Version::Tls13 && rank.contains(share));
        let group = shared.or(rank.iter().copied().find(supported))?;
        Some(Answer { listener, rsa, version, group, retry: version == Version::Tls13 && shared.is_none() })
    }
}

/// From the least specific to the most. Empty for the listener with none.
pub const HOSTNAMES: [&str; 4] = ["", "*.x.test", "*.b.x.test", "a.b.x.test"];
pub const NO_SNI: &str = "127.0.0.1";
pub const NAMES: [&str; 6] = ["a.b.x.test", "c.b.x.test", "b.x.test", "d.c.x.test", "x.test", NO_SNI];
const CLASSICAL: [Group; 3] = [Group::X25519, Group::Secp256r1, Group::Secp384r1];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Answer {
    pub listener: usize,
    pub rsa: bool,
    pub version: Version,
    pub group: Group,
    pub retry: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Serves {
    Absent,
    Ed25519,
    Rsa,
    Both,
    /// A certificate with another's key.
    Broken,
    BesideBroken,
    Closed,
}

impl Serves {
    pub fn roll(dice: &mut Dice) -> Self {
        if dice.one_in(2) { Self::roll_present(dice) } else { Self::Absent }
    }

    pub fn roll_present(dice: &mut Dice) -> Self {
        use Serves::*;
        dice.pick(&[Ed25519, Ed25519, Ed25519, Both, BesideBroken, Rsa, Broken, Closed])
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ranking {
    pub min_version: Version,
    pub ranks: Vec<Vec<Group>>,
}

impl Ranking {
    pub fn roll(dice: &mut Dice) -> Self {
        let min_version = if dice.one_in(4) { Version::Tls13 } else { Version::Tls12 };
        let mut ranks: Vec<Vec<Group>> = Vec::new();
        for group in roll_groups(dice, min_version) {
            match ranks.last_mut().filter(|_| !dice.one_in(2)) {
                Some(rank) => rank.push(group),
                None => ranks.push(vec![group]),
            }
        }
        Self { min_version, ranks }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct HelloModel {
    pub name: &'static str,
    pub versions: &'static [Version],
    /// The first comes with a key share.
    pub groups: Vec<Group>,
    /// Whether its TLS 1.2 suites are only those for RSA, or only the others.
    pub tls12_rsa: Option<bool>,
}

impl HelloModel {
    pub fn roll(dice: &mut Dice) -> Self {
        let versions = dice.pick(&[Version::ALL, &[Version::Tls12], &[Version::Tls13]]);
        let groups = roll_groups(dice, versions[0]);
        Self {
            name: dice.pick(&NAMES),
            versions,
            groups,
            tls12_rsa: dice.pick(&[None, None, Some(false), Some(true)]),
        }
    }
}

fn roll_groups(dice: &mut Dice, min_version: Version) -> Vec<Group> {
    let mut groups = dice.shuffled(Group::ALL.iter().copied());
    groups.truncate(groups.len() - dice.below(groups.len()));
    if min_version == Version::Tls12 && !groups.iter().any(|group| CLASSICAL.contains(group)) {
        groups.push(Group::X25519);
    }
    groups
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trust {
    pub mode: ClientMode,
    pub second_root: bool,
    pub revoked: Option<Who>,
    pub intermediate_revoked: bool,
    pub barred: Option<Who>,
    pub damage: Option<Damage>,
}

impl Trust {
    pub fn roll(dice: &mut Dice) -> Self {
        use ClientMode as Mode;
        let someone = |dice: &mut Dice| dice.one_in(3).then(|| dice.pick(&Who::ISSUED));
        Self {
            mode: dice.pick(&[Mode::Require, Mode::Optional, Mode::InsecureFallback, Mode::None]),
            second_root: dice.one_in(2),
            revoked: someone(dice),
            intermediate_revoked: dice.one_in(6),
            barred: someone(dice),
            damage: dice
                .one_in(8)
                .then(|| dice.pick(&[Damage::GarbledCa, Damage::GarbledCrl, Damage::ForgedCrl])),
        }
    }

    /// The status with which `who` is admitted. No name comes into it.
    pub fn admits(&self, who: Who, minute: u64) -> Option<&'static str> {
        let chain_is_good = match who {
            Who::Member => true,
            Who::ShortLived => minute <= LEAF_MINUTES,
            Who::UnderIntermediate => minute <= INTERMEDIATE_MINUTES && !self.intermediate_revoked,
            Who::UnderSecondRoot => self.second_root,
            Who::Stranger | Who::Server | Who::Impostor | Who::Anonymous => false,
        };
        let valid = chain_is_good && self.revoked != Some(who) && self.barred != Some(who);
        match (self.mode, who) {
            (ClientMode::None, _) => Some("none"),
            _ if self.damage.is_some() => None,
            (ClientMode::Require, Who::Anonymous) | (_, Who::Impostor) => None,
            (_, Who::Anonymous) => Some("none"),
            _ if valid => Some("verified"),
            (ClientMode::InsecureFallback, _) => Some("unverified"),
            _ => None,
        }
    }
}

/// A bad file beside the good ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    GarbledCa,
    GarbledCrl,
    ForgedCrl,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Who {
    Member,
    ShortLived,
    UnderIntermediate,
    UnderSecondRoot,
    /// Has a member's subject, from another CA with the root's name.
    Stranger,
    /// Has a certificate of the root's that is not for clients.
    Server,
    /// Has a member's certificate and not its key.
    Impostor,
    Anonymous,
}

impl Who {
    pub const ISSUED: [Self; 4] =
        [Self::Member, Self::ShortLived, Self::UnderIntermediate, Self::UnderSecondRoot];

    pub fn roll(dice: &mut Dice) -> Self {
        let others = [Self::Anonymous, Self::Stranger, Self::Server, Self::Impostor];
        if dice.one_in(3) { dice.pick(&others) } else { dice.pick(&Self::ISSUED) }
    }
}

pub const LEAF_MINUTES: u64 = 45;
pub const INTERMEDIATE_MINUTES: u64 = 95;
pub const TICKET_MINUTES: u64 = 60;
pub const HANDSHAKE_MINUTES: u64 = 20;
