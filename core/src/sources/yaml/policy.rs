//! The blocks `tls`, `client_validation`, `acme`, `tickets` and `limits`.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::Path;

use super::keys::{ACME_KEYS, ALLOW_KEYS, LIMIT_KEYS, TICKET_KEYS, TLS_KEYS, VALIDATION_KEYS, block};
use super::reader::Reader;
use crate::base::algorithm::{Cipher, Group};
use crate::base::diagnostic::Diagnostic;
use crate::base::profile::Profile;
use crate::config::{
    AcmeChallenge, AcmeConfig, Allow, AllowLists, ClientMode, ClientValidation, CrlPolicy, Key, Limits,
    Source, Tickets, TlsKeys, encode_url,
};
use crate::sources::tree::Field;

pub(super) fn profile(field: Field<'_>) -> Profile {
    let tls = block(field, TLS_KEYS);
    let mut profile: Profile = tls.get("profile").and_then(Field::parse).unwrap_or_default();
    if let Some(version) = tls.get("min_version").and_then(Field::parse) {
        profile = profile.with_min_version(version);
    }
    if let Some(version) = tls.get("max_version").and_then(Field::parse) {
        profile = profile.with_max_version(version);
    }
    if let Some(ciphers) = tls.get("ciphers").and_then(|list| list.faultless(parse_all::<Cipher>)) {
        profile = profile.with_ciphers(ciphers);
    }
    let ranks = |list: Field<'_>| Vec::from_iter(list.items().map(parse_all::<Group>));
    if let Some(ranks) = tls.get("groups").and_then(|list| list.faultless(ranks)) {
        profile = profile.with_groups(ranks);
    }
    profile.at(&tls.origin())
}

pub(super) fn tls_keys(tls: Field<'_>) -> TlsKeys {
    TlsKeys { profile: tls.get("profile").is_some(), min_version: tls.get("min_version").is_some() }
}

pub(super) fn parse_all<T: std::str::FromStr<Err = Diagnostic>>(list: Field<'_>) -> Vec<T> {
    list.items().filter_map(Field::parse).collect()
}

impl Reader<'_> {
    pub(super) fn client_validation(self, field: Field<'_>) -> ClientValidation {
        let block = block(field, VALIDATION_KEYS);
        let sources = |key| self.paths(block, key).into_iter().map(Source::file).collect();
        let flag = |key| block.get(key).and_then(Field::boolean).unwrap_or(false);
        let policies = [("admit", CrlPolicy::Admit), ("refuse", CrlPolicy::Refuse)];
        let policy = |key| block.get(key).and_then(|field| field.choice(&policies));
        let unless = |key, word| block.get(key).filter(|field| !field.is_word(word));
        let is_empty = |key| block.get(key).is_some() && block.list(key).next().is_none();
        let says = |key, word| block.get(key).is_some_and(|field| field.is_word(word));
        let close_lapsed = flag("close_lapsed");
        let waived = [
            is_empty("crl_files").then_some(Key::CrlFiles),
            is_empty("crl_urls").then_some(Key::CrlUrls),
            says("allow", "any").then_some(Key::Allow),
            says("max_lifetime", "none").then_some(Key::MaxLifetime),
            (block.get("close_lapsed").is_some() && !close_lapsed).then_some(Key::CloseLapsed),
        ];
        let validation = ClientValidation {
            allow_repeated: false,
            mode: block.get("mode").and_then(Field::parse).unwrap_or(ClientMode::Require),
            cas: sources("ca_files"),
            anchors: sources("anchor_files"),
            intermediates: sources("intermediate_files"),
            distrusted: Vec::new(),
            bundles: Vec::new(),
            crls: sources("crl_files"),
            crl_urls: block.list("crl_urls").filter_map(Field::text).map(encode_url).collect(),
            pinned: sources("pinned_files"),
            allow: unless("allow", "any").and_then(|field| field.faultless(allow)),
            max_lifetime: unless("max_lifetime", "none").and_then(Field::duration),
            any_key_usage: flag("ignore_extended_key_usage"),
            missing_crl: policy("missing_crl"),
            stale_crl: policy("stale_crl").unwrap_or_default(),
            close_lapsed,
            close_untrusted: block.get("close_untrusted").and_then(Field::boolean),
            waived: waived.into_iter().flatten().collect(),
            unbound_domains: Vec::new(),
            origin: block.origin(),
        };
        let domains = block.get("spiffe").into_iter().flat_map(|domains| domains.expect_map().entries());
        domains.fold(validation, |validation, domain| match domain.is_word("any") {
            true => validation.spiffe_from_any_ca(domain.key()),
            false => {
                self.path(domain).into_iter().fold(validation, |own, bundle| own.spiffe(domain.key(), bundle))
            }
        })
    }

    pub(super) fn acme(self, field: Field<'_>) -> AcmeConfig {
        let block = block(field, ACME_KEYS);
        let path = |key| block.get(key).and_then(|field| self.path(field));
        let challenges = [AcmeChallenge::TlsAlpn01, AcmeChallenge::Http01, AcmeChallenge::Dns01];
        let challenge = |field: Field<'_>| {
            // Its RFC writes it in capitals too.
            let text = field.text()?;
            let known = challenges.into_iter().find(|each| each.name().eq_ignore_ascii_case(text));
            known.or_else(|| field.choice(&challenges.map(|each| (each.name(), each))))
        };
        let listen = |field: Field<'_>| {
            field.convert("an IP address and a port, such as 0.0.0.0:80", |text| text.parse().ok())
        };
        let server =
            |text: &str| text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 53))).ok();
        let mut dns_hook = Vec::from_iter(block.list("dns_hook").filter_map(Field::text).map(OsString::from));
        // A bare name is looked for in `PATH`.
        if let Some(program) =
            dns_hook.first_mut().filter(|program| Path::new(program).components().count() > 1)
        {
            *program = self.folder.join(&program).into();
        }
        AcmeConfig {
            // One at fault must not get a wildcard refused too.
            challenge: block
                .get("challenge")
                .map_or_else(Default::default, |field| challenge(field).unwrap_or(AcmeChallenge::Dns01)),
            http_listen: block.get("http_listen").and_then(listen).unwrap_or(AcmeConfig::new("").http_listen),
            dns_hook,
            dns_servers: block
                .list("dns_servers")
                .filter_map(|item| item.convert("an IP address, with a port if that is not 53", server))
                .collect(),
            directory: block
                .require("directory")
                .and_then(Field::text)
                .unwrap_or("https://ca.invalid/")
                .into(),
            contact: block.list("contact").filter_map(Field::text).map(str::to_owned).collect(),
            accept_terms: block.get("accept_terms").and_then(Field::boolean).unwrap_or(false),
            ca_file: path("ca_file"),
            eab_key_id: block.get("eab_key_id").and_then(Field::text).map(str::to_owned),
            eab_key_file: path("eab_key_file"),
        }
    }

    pub(super) fn tickets(self, field: Field<'_>) -> Tickets {
        let (block, default) = (block(field, TICKET_KEYS), Tickets::new());
        Tickets {
            enabled: block.get("enabled").and_then(Field::boolean),
            keys: block.get("key_file").and_then(|field| self.path(field)).map(Source::file),
            lifetime: block.get("lifetime").and_then(Field::duration).unwrap_or(default.lifetime),
            origin: block.get("lifetime").unwrap_or(block).origin(),
        }
    }
}

fn allow(field: Field<'_>) -> Allow {
    let block = block(field, ALLOW_KEYS);
    let texts = |key| block.list(key).filter_map(Field::text).map(str::to_owned).collect();
    Allow::from(AllowLists {
        uris: texts("uris"),
        dns_names: texts("dns_names"),
        subjects: texts("subjects"),
        fingerprints: texts("fingerprints"),
        emails: texts("emails"),
        upns: texts("upns"),
        ip_addresses: texts("ip_addresses"),
    })
}

pub(super) fn limits(field: Field<'_>) -> Limits {
    let (block, default) = (block(field, LIMIT_KEYS), Limits::default());
    let duration = |key, default| block.get(key).and_then(Field::duration).unwrap_or(default);
    let count = |key| block.get(key).and_then(Field::number);
    Limits {
        handshake_timeout: duration("handshake_timeout", default.handshake_timeout),
        idle_timeout: duration("idle_timeout", default.idle_timeout),
        connect_timeout: duration("connect_timeout", default.connect_timeout),
        max_connections: count("max_connections"),
        max_connections_per_source: count("max_connections_per_source"),
        max_pending_handshakes: count("max_pending_handshakes").unwrap_or(default.max_pending_handshakes),
        max_pending_bytes: block
            .get("max_pending_bytes")
            .and_then(bytes)
            .unwrap_or(default.max_pending_bytes),
        handshake_budget: duration("handshake_budget", default.handshake_budget),
        key_work_batch: count("key_work_batch").unwrap_or(default.key_work_batch),
        shutdown_delay: duration("shutdown_delay", default.shutdown_delay),
        drain_timeout: duration("drain_timeout", default.drain_timeout),
    }
}

fn bytes(field: Field<'_>) -> Option<usize> {
    field.convert("a number of bytes, or one with KiB, MiB or GiB", |text| {
        let scaled = |(unit, shift)| Some((text.strip_suffix(unit)?.trim_end(), shift));
        let (digits, shift) =
            [("KiB", 10), ("MiB", 20), ("GiB", 30)].into_iter().find_map(scaled).unwrap_or((text, 0));
        digits.parse::<usize>().ok()?.checked_mul(1 << shift)
    })
}
