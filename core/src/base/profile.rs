//! What a port negotiates: versions, suites and ranked groups.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::base::algorithm::{Cipher, Group, Version};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin, unknown_name};

/// The versions, cipher suites and groups of a port. Start from a named profile and adjust it.
///
/// The best rank of groups that a client supports wins, at the price of a HelloRetryRequest if it sent no
/// share for that rank. Within a rank there is no retry: the first group for which it sent a share is used.
///
/// ```
/// use handclasp::{Group, Profile, Version};
///
/// // Either hybrid is better than X25519, and neither is worth a round trip over the other.
/// let ranks = [vec![Group::X25519MlKem768, Group::Secp256r1MlKem768], vec![Group::X25519]];
/// let profile = Profile::modern().with_groups(ranks);
/// assert_eq!((profile.min_version(), profile.groups().count()), (Version::Tls13, 2));
/// ```
#[derive(Clone, Debug)]
pub struct Profile {
    name: &'static str,
    min_version: Version,
    max_version: Version,
    /// `None` until the operator lists some, so that a list without effect can be reported.
    tls12_ciphers: Option<Vec<Cipher>>,
    groups: Vec<Vec<Group>>,
    /// Listed, but not in this build.
    unavailable_groups: Vec<Group>,
    origin: Origin,
}

impl Profile {
    /// TLS 1.2 and 1.3 with AEAD suites; X25519MLKEM768, then X25519, P-256 and P-384 as one rank. The default.
    pub fn intermediate() -> Self {
        let classical = [Group::X25519, Group::Secp256r1, Group::Secp384r1];
        Self {
            name: "intermediate",
            min_version: Version::Tls12,
            max_version: Version::Tls13,
            tls12_ciphers: None,
            groups: vec![
                vec![Group::X25519MlKem768],
                classical.into_iter().filter(|group| group.is_available()).collect(),
            ],
            unavailable_groups: Vec::new(),
            origin: Origin::default(),
        }
    }

    /// The same as [`Profile::intermediate`], with a warning: TLS 1.0, TLS 1.1 and CBC are not available.
    pub fn old() -> Self {
        Self { name: "old", ..Self::intermediate() }
    }

    /// [`Profile::intermediate`] without TLS 1.2.
    pub fn modern() -> Self {
        Self { name: "modern", min_version: Version::Tls13, ..Self::intermediate() }
    }

    /// TLS 1.3 with the three hybrid groups, as one rank, and no other.
    pub fn post_quantum() -> Self {
        let hybrids = Group::ALL.iter().copied().filter(|group| group.is_hybrid()).collect();
        Self { name: "post-quantum", groups: vec![hybrids], ..Self::modern() }
    }

    /// [`Profile::intermediate`], under the name of a profile that lists its own settings.
    #[cfg(feature = "gateway")]
    pub(crate) fn custom() -> Self {
        Self { name: "custom", ..Self::intermediate() }
    }

    /// Sets the oldest version allowed.
    #[must_use]
    pub fn with_min_version(mut self, version: Version) -> Self {
        self.min_version = version;
        self
    }

    /// Sets the newest version allowed. TLS 1.2 has no post-quantum key exchange.
    #[must_use]
    pub fn with_max_version(mut self, version: Version) -> Self {
        self.max_version = version;
        self
    }

    /// Sets the TLS 1.2 suites, in the server's order. The TLS 1.3 suites are always on.
    #[must_use]
    pub fn with_ciphers(mut self, ciphers: impl IntoIterator<Item = Cipher>) -> Self {
        self.tls12_ciphers = Some(ciphers.into_iter().filter(|c| c.version() == Version::Tls12).collect());
        self
    }

    /// Sets the groups, best rank first.
    #[must_use]
    pub fn with_groups<R: IntoIterator<Item = Group>>(mut self, ranks: impl IntoIterator<Item = R>) -> Self {
        (self.groups, self.unavailable_groups) = Default::default();
        for rank in ranks {
            let (kept, dropped): (Vec<_>, Vec<_>) = rank.into_iter().partition(|group| group.is_available());
            // A rank that was written empty stays, to be reported.
            if !kept.is_empty() || dropped.is_empty() {
                self.groups.push(kept);
            }
            self.unavailable_groups.extend(dropped);
        }
        self
    }

    /// Says where it was written, for diagnostics.
    #[must_use]
    pub fn at(mut self, origin: &Origin) -> Self {
        self.origin = origin.clone();
        self
    }

    /// The named profile that it started from.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The oldest version allowed.
    pub fn min_version(&self) -> Version {
        self.min_version
    }

    /// The newest version allowed.
    pub fn max_version(&self) -> Version {
        self.max_version
    }

    pub(crate) fn versions(&self) -> RangeInclusive<Version> {
        self.min_version..=self.max_version
    }

    /// The suites in use, in the server's order, TLS 1.3 first.
    pub fn ciphers(&self) -> impl Iterator<Item = Cipher> + '_ {
        let of = |version| {
            move |cipher: &Cipher| {
                cipher.version() == version && self.versions().contains(&version) && cipher.is_available()
            }
        };
        let tls12 = self.tls12_ciphers.as_deref().unwrap_or(Cipher::ALL);
        let tls13 = Cipher::ALL.iter().copied().filter(of(Version::Tls13));
        tls13.chain(tls12.iter().copied().filter(of(Version::Tls12)))
    }

    /// The ranks of groups, best first.
    pub fn groups(&self) -> impl Iterator<Item = &[Group]> {
        self.groups.iter().map(Vec::as_slice)
    }

    /// The group for a client that `supports` some and has `shared` keys for some.
    pub(crate) fn choose_group(
        &self,
        version: Version,
        supports: impl Fn(Group) -> bool,
        shared: impl Fn(Group) -> bool,
    ) -> Option<Group> {
        let usable = |group: &Group| (version == Version::Tls13 || !group.is_hybrid()) && supports(*group);
        self.groups().find_map(|rank| {
            let mut usable = rank.iter().copied().filter(usable);
            usable.clone().find(|group| version == Version::Tls13 && shared(*group)).or_else(|| usable.next())
        })
    }

    /// Each way in which a client could get less from it than from `floor`. A further hybrid group is not one.
    pub(crate) fn shortfalls(&self, floor: &Self) -> Vec<String> {
        let mut allowed = Vec::new();
        if self.min_version < floor.min_version {
            allowed.push(self.min_version.name());
        } else {
            allowed.extend(self.ciphers().filter(|own| floor.ciphers().all(|c| c != *own)).map(Cipher::name));
        }
        let listed = floor.groups.concat();
        let classical = self.groups.concat().into_iter().filter(|group| !group.is_hybrid());
        allowed.extend(classical.filter(|group| !listed.contains(group)).map(Group::name));
        let mut found =
            Vec::from_iter((!allowed.is_empty()).then(|| format!("allows {}", allowed.join(", "))));
        if self.max_version < floor.max_version {
            found.push(format!("does not allow {}", floor.max_version));
        }
        let insisted = self.leading_hybrids();
        // With no classical group, a client that lacks these hybrids is refused, not served with less.
        if !self.groups.concat().iter().all(|group| group.is_hybrid()) {
            let skipped = floor.leading_hybrids().into_iter().filter(|group| !insisted.contains(group));
            found.extend(skipped.map(|group| format!("does not rank {group} above the classical groups")));
        }
        found
    }

    /// The hybrids that outrank every classical group.
    fn leading_hybrids(&self) -> Vec<Group> {
        self.groups()
            .take_while(|rank| rank.iter().all(|group| group.is_hybrid()))
            .flatten()
            .copied()
            .collect()
    }

    /// Equal exactly when two profiles negotiate alike, on any machine.
    pub(crate) fn canonical_bytes(&self) -> Vec<u8> {
        let ranks =
            self.groups().flat_map(|rank| [0].into_iter().chain(rank.iter().map(|group| group.code())));
        let codes =
            [self.min_version.code()].into_iter().chain(self.ciphers().map(Cipher::code)).chain(ranks);
        codes.flat_map(u16::to_be_bytes).collect()
    }

    pub(crate) fn validate(&self, found: &mut Diagnostics) {
        let mut report = |diagnostic: Diagnostic| found.push(diagnostic.at(&self.origin));
        let groups = self.groups.concat();
        let tls12 = self.min_version == Version::Tls12;
        self.unavailable().into_iter().for_each(&mut report);
        if groups.is_empty() && self.unavailable_groups.is_empty() || self.groups.iter().any(Vec::is_empty) {
            let remedy = "list at least one group in every rank, or leave `groups` out";
            report(Diagnostic::error("no_groups", "`groups` has an empty list", remedy));
        } else if !groups.iter().any(|group| group.is_hybrid()) {
            let message = "`groups` has no hybrid group, so no connection is post-quantum";
            report(Diagnostic::warning("no_hybrid_group", message, "put X25519MLKEM768 first"));
        } else if tls12 && groups.iter().all(|group| group.is_hybrid()) {
            let message = "TLS 1.2 is allowed, but every group is a hybrid, which needs TLS 1.3";
            let remedy = "set `min_version: \"1.3\"`, or add a classical group such as X25519";
            report(Diagnostic::error("tls12_without_group", message, remedy));
        }
        if self.versions().is_empty() {
            let message =
                format!("`max_version` is {}, but the minimum is {}", self.max_version, self.min_version);
            report(Diagnostic::error("no_versions", message, "remove `max_version`, or lower `min_version`"));
        } else if self.max_version == Version::Tls12 {
            let message = "`max_version` leaves out TLS 1.3, so no connection is post-quantum";
            report(Diagnostic::warning(
                "no_tls13",
                message,
                "remove `max_version` once your clients allow it",
            ));
        }
        for (index, group) in groups.iter().enumerate() {
            if groups[..index].contains(group) {
                let message = format!("`groups` lists {group} twice");
                report(Diagnostic::error("duplicate_group", message, "keep it in one rank only"));
            }
        }
        match &self.tls12_ciphers {
            Some(listed) if listed.is_empty() && tls12 => report(Diagnostic::error(
                "no_ciphers",
                "TLS 1.2 is allowed, but `ciphers` has no TLS 1.2 suite",
                "list one, such as ECDHE-ECDSA-AES128-GCM-SHA256, or set `min_version: \"1.3\"`",
            )),
            Some(_) if !tls12 => report(Diagnostic::warning(
                "ciphers_without_effect",
                "`ciphers` has no effect under a TLS 1.3 minimum: its three suites are always on",
                "remove `ciphers`",
            )),
            _ => {}
        }
        if self.name == "old" {
            report(degraded("the old profile", DROPPED_FROM_OLD));
        }
    }

    /// What it lists and a FIPS build lacks. That is an error if it leaves no group, or no suite for a version.
    fn unavailable(&self) -> Option<Diagnostic> {
        let ciphers = self.tls12_ciphers.iter().flatten().filter(|cipher| !cipher.is_available());
        let groups = self.unavailable_groups.iter().map(|group| group.name());
        let names = Vec::from_iter(groups.chain(ciphers.map(|cipher| cipher.name())));
        let has_suites = self.ciphers().any(|cipher| cipher.version() == self.min_version);
        let finding =
            if has_suites && !self.groups.is_empty() { Diagnostic::warning } else { Diagnostic::error };
        (!names.is_empty()).then(|| {
            let message = format!("this FIPS build leaves out {}", names.join(", "));
            finding("not_fips", message, "list only AES-GCM suites, and groups other than X25519")
        })
    }
}

/// The warning for what a profile asks for and cannot have.
pub(crate) fn degraded(profile: &str, dropped: &[&str]) -> Diagnostic {
    let message =
        format!("Degraded: {profile} is served without {}, which are not available", dropped.join(", "));
    Diagnostic::warning(
        "profile_degraded",
        message,
        "ask for a profile without them; clients that need them cannot connect",
    )
}

impl Default for Profile {
    fn default() -> Self {
        Self::intermediate()
    }
}

/// Profiles are equal when they negotiate alike, whatever they are called.
impl PartialEq for Profile {
    fn eq(&self, other: &Self) -> bool {
        self.canonical_bytes() == other.canonical_bytes()
    }
}

impl Eq for Profile {}

impl FromStr for Profile {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let named = [Self::old(), Self::intermediate(), Self::modern(), Self::post_quantum()];
        let found = named.iter().find(|profile| profile.name.eq_ignore_ascii_case(text)).cloned();
        found.ok_or_else(|| unknown_name("unknown_profile", "profile", text, named.iter().map(Self::name)))
    }
}

/// What OpenShift's Old profile has beyond Intermediate.
const DROPPED_FROM_OLD: &[&str] = &[
    "TLS 1.0",
    "TLS 1.1",
    "ECDHE-ECDSA-AES128-SHA256",
    "ECDHE-RSA-AES128-SHA256",
    "ECDHE-ECDSA-AES128-SHA",
    "ECDHE-RSA-AES128-SHA",
    "ECDHE-ECDSA-AES256-SHA384",
    "ECDHE-RSA-AES256-SHA384",
    "ECDHE-ECDSA-AES256-SHA",
    "ECDHE-RSA-AES256-SHA",
    "AES128-GCM-SHA256",
    "AES256-GCM-SHA384",
    "AES128-SHA256",
    "AES256-SHA256",
    "AES128-SHA",
    "AES256-SHA",
    "DES-CBC3-SHA",
];
