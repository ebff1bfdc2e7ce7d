//! The TLS profile of an OpenShift cluster, from its `APIServer` object.

use std::path::Path;

use super::gateway::Manifests;
use crate::base::algorithm::{Cipher, Group, Version};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::base::profile::{self, Profile};
use crate::config::ClusterProfile;
use crate::sources::documents;
use crate::sources::tree::{Faults, Field};

impl ClusterProfile {
    /// Reads a file with an OpenShift `APIServer` object. See [`ClusterProfile::from_openshift`].
    pub fn from_openshift_file(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        Self::from_openshift(&*documents::read(path.as_ref())?, path)
    }

    /// Reads `tlsSecurityProfile` and `tlsAdherence` from an `APIServer` in YAML or JSON. Messages name `label`.
    ///
    /// What exists but cannot be served is dropped, with a warning that names it. A name that does not exist
    /// is an error, and so is a list with nothing left. Under legacy adherence, which binds no port, those too are
    /// only warnings.
    pub fn from_openshift(bytes: impl AsRef<[u8]>, label: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        let (mut manifests, faults) = (Manifests::new(), Faults::default());
        manifests.add(bytes, &label)?;
        let [field] = manifests.api_servers(&faults)[..] else {
            let message = "it must hold exactly one APIServer of config.openshift.io/v1";
            let error = Diagnostic::error(
                "no_api_server",
                message,
                "use the output of `oc get apiserver cluster -o yaml`",
            );
            return Err(error.at(&Origin::new(label)).into());
        };
        // A file that is cut off before `spec` must not pass for a cluster that asks for nothing.
        field.require("spec").map(|spec| spec.tolerating(SPEC_KEYS));
        let read =
            |field: Field<'_>| field.at("spec.tlsSecurityProfile").map(security_profile).unwrap_or_default();
        let mut this = match is_strict(field.at("spec.tlsAdherence")) {
            true => Self::strict(read(field)),
            false => field.checked(read).map_or_else(Self::unusable, Self::legacy_if_usable),
        };
        this.reported = faults.take();
        let mut found = Diagnostics::default();
        this.validate(&mut found);
        if found.has_errors() { Err(found) } else { Ok(this) }
    }

    fn legacy_if_usable(profile: Profile) -> Self {
        let mut found = Diagnostics::default();
        profile.validate(&mut found);
        if found.has_errors() { Self::unusable(found.into_iter().collect()) } else { Self::legacy(profile) }
    }

    fn unusable(faults: Vec<Diagnostic>) -> Self {
        let mut this = Self::legacy(Profile::default());
        this.unusable = faults;
        this
    }
}

fn is_strict(adherence: Option<Field<'_>>) -> bool {
    match adherence.and_then(|field| Some((field, field.text()?))) {
        None | Some((_, "" | "LegacyAdheringComponentsOnly")) => false,
        Some((_, "StrictAllComponents")) => true,
        Some((field, other)) => {
            let message =
                format!("`tlsAdherence: {}` is unknown, so it counts as strict", other.escape_debug());
            let remedy = "write StrictAllComponents or LegacyAdheringComponentsOnly";
            field.report(Diagnostic::warning("unknown_adherence", message, remedy));
            true
        }
    }
}

fn security_profile(field: Field<'_>) -> Profile {
    const TYPES: [(&str, &str); 4] =
        [("Old", "old"), ("Intermediate", "intermediate"), ("Modern", "modern"), ("Custom", "custom")];
    field.only(&["type", "old", "intermediate", "modern", "custom"]);
    let members = Vec::from_iter(TYPES.iter().filter_map(|(_, member)| field.at(member)));
    let chosen = match (field.at("type").filter(|name| name.text() != Some("")), &members[..]) {
        (Some(name), _) => name.choice(&TYPES),
        (None, []) => None,
        (None, [only]) => Some(only.key()),
        (None, _) => {
            field.invalid("several profiles are given, and no `type`", "add `type`");
            None
        }
    };
    for unused in members.iter().filter(|member| chosen.is_some_and(|name| name != member.key())) {
        let message = format!("`{}` has no effect, because `type` names another profile", unused.key());
        unused.report(Diagnostic::warning("profile_member_ignored", message, "correct `type`, or remove it"));
    }
    let profile = match (chosen, field.at("custom")) {
        (Some("custom"), Some(body)) => custom(body),
        (Some("custom"), None) => {
            let message = "the profile is Custom but has no `custom`, so it is Intermediate";
            field.report(Diagnostic::warning(
                "custom_without_body",
                message,
                "add `custom`, or change `type`",
            ));
            Profile::intermediate()
        }
        _ => chosen.and_then(|name| name.parse().ok()).unwrap_or_default(),
    };
    profile.at(&field.origin())
}

fn custom(field: Field<'_>) -> Profile {
    field.only(&["minTLSVersion", "ciphers", "groups", "curves"]);
    let versions: [(_, (_, &[&str])); 4] = [
        ("VersionTLS10", (Version::Tls12, &["TLS 1.0", "TLS 1.1"])),
        ("VersionTLS11", (Version::Tls12, &["TLS 1.1"])),
        ("VersionTLS12", (Version::Tls12, &[])),
        ("VersionTLS13", (Version::Tls13, &[])),
    ];
    let minimum = field
        .at("minTLSVersion")
        .filter(|name| name.text() != Some(""))
        .and_then(|name| name.choice(&versions));
    let (version, dropped) = minimum.unwrap_or((Version::Tls12, &[]));
    let (mut profile, mut dropped) = (Profile::custom().with_min_version(version), dropped.to_vec());

    // Under TLS 1.3 the API wants the list empty, so an empty one is not a list without effect.
    let ciphers =
        field.at("ciphers").filter(|list| version == Version::Tls12 || list.items().next().is_some());
    if let Some(ciphers) = ciphers.and_then(|list| supported(list, cipher, is_a_cipher, &mut dropped)) {
        profile = profile.with_ciphers(ciphers);
    }
    if let (Some(_), Some(curves)) = (field.at("groups"), field.at("curves")) {
        curves.invalid("`curves` is the draft name of `groups`, and both are set", "keep `groups`");
    }
    let groups = field.at("groups").or(field.at("curves"));
    if let Some(groups) =
        groups.and_then(|list| supported(list, str::parse::<Group>, is_a_group, &mut dropped))
    {
        profile = profile.with_groups(groups.into_iter().map(|group| [group]));
    }
    if !dropped.is_empty() {
        field.report(profile::degraded("the cluster profile", &dropped));
    }
    profile
}

/// The entries that can be served. Those that only `exist` join `dropped`, and any other is an error.
fn supported<'a, T: PartialEq>(
    list: Field<'a>,
    parse: fn(&str) -> Result<T, Diagnostic>,
    exists: fn(&str) -> bool,
    dropped: &mut Vec<&'a str>,
) -> Option<Vec<T>> {
    list.faultless(|list| {
        let mut kept = Vec::new();
        for (item, name) in list.items().filter_map(|item| Some((item, item.text()?))) {
            match parse(name) {
                Ok(value) if kept.contains(&value) => {}
                Ok(value) => kept.push(value),
                Err(_) if exists(name) => dropped.push(name),
                Err(unknown) => item.report(unknown),
            }
        }
        kept
    })
}

fn cipher(name: &str) -> Result<Cipher, Diagnostic> {
    // Go long named its two ChaCha20 suites without their hash.
    match name.starts_with("TLS_ECDHE_") && name.ends_with("_POLY1305") {
        true => format!("{name}_SHA256").parse(),
        false => name.parse(),
    }
}

/// Whether `name` is a key exchange and a bulk cipher, in OpenSSL's spelling or IANA's.
fn is_a_cipher(name: &str) -> bool {
    let any = |list: &str, name: &str| list.split(' ').any(|known| known == name);
    match name.strip_prefix("TLS_").map(|rest| rest.split_once("_WITH_").ok_or(rest)) {
        Some(Ok((exchange, bulk))) => any(EXCHANGES, &exchange.replace('_', "-")) && any(IANA_BULK, bulk),
        Some(Err(bulk)) => any("AES_128_CCM_SHA256 AES_128_CCM_8_SHA256", bulk),
        None => {
            let bulks =
                EXCHANGES.split(' ').filter_map(|exchange| name.strip_prefix(exchange)?.strip_prefix('-'));
            bulks.chain([name]).any(|bulk| any(OPENSSL_BULK, bulk))
        }
    }
}

fn is_a_group(name: &str) -> bool {
    ["secp521r1", "P-521"].iter().any(|known| known.eq_ignore_ascii_case(name))
}

const SPEC_KEYS: &[&str] = &[
    "tlsSecurityProfile",
    "tlsAdherence",
    "servingCerts",
    "clientCA",
    "additionalCORSAllowedOrigins",
    "encryption",
    "audit",
];
const EXCHANGES: &str = "RSA ECDHE-ECDSA ECDHE-RSA ECDH-ECDSA ECDH-RSA DHE-RSA DHE-DSS EDH-RSA EDH-DSS \
    PSK RSA-PSK DHE-PSK ECDHE-PSK";
const OPENSSL_BULK: &str = "AES128-GCM-SHA256 AES256-GCM-SHA384 CHACHA20-POLY1305 AES128-SHA AES256-SHA \
    AES128-SHA256 AES256-SHA256 AES256-SHA384 AES128-CBC-SHA AES256-CBC-SHA AES128-CBC-SHA256 AES256-CBC-SHA384 \
    AES128-CCM AES256-CCM AES128-CCM8 AES256-CCM8 ARIA128-GCM-SHA256 ARIA256-GCM-SHA384 CAMELLIA128-SHA \
    CAMELLIA256-SHA CAMELLIA128-SHA256 CAMELLIA256-SHA256 CAMELLIA256-SHA384 DES-CBC3-SHA SEED-SHA RC4-SHA RC4-MD5";
const IANA_BULK: &str = "AES_128_GCM_SHA256 AES_256_GCM_SHA384 CHACHA20_POLY1305_SHA256 AES_128_CBC_SHA \
    AES_256_CBC_SHA AES_128_CBC_SHA256 AES_256_CBC_SHA256 AES_256_CBC_SHA384 AES_128_CCM AES_256_CCM \
    AES_128_CCM_8 AES_256_CCM_8 ARIA_128_GCM_SHA256 ARIA_256_GCM_SHA384 CAMELLIA_128_CBC_SHA CAMELLIA_256_CBC_SHA \
    CAMELLIA_128_CBC_SHA256 CAMELLIA_256_CBC_SHA256 CAMELLIA_256_CBC_SHA384 3DES_EDE_CBC_SHA SEED_CBC_SHA \
    RC4_128_SHA RC4_128_MD5";
