//! Diagnostics and effective policy as JSON, for `check`, `explain` and the admin `/status`.

pub(crate) mod text;

use std::cell::{Cell, RefCell};
use std::time::{Duration, SystemTime};

use handclasp::config::Allow;
use handclasp::report::{CrlSummary, TrustSummary, TrustedCertificate};
use handclasp::{Backend, Diagnostic, Diagnostics, KeyPair, Listener, Origin, Port, Profile};
use serde_json::{Value, json};

pub(crate) fn diagnostics(diagnostics: &Diagnostics) -> Value {
    let one = |found: &Diagnostic| {
        json!({
            "severity": found.severity().name(),
            "code": found.code(),
            "file": file(found.origin()),
            "line": found.origin().line(),
            "port": found.port(),
            "message": found.message(),
            "remedy": found.remedy(),
        })
    };
    diagnostics.iter().map(one).collect()
}

/// How many more items of long lists a report may have.
pub(crate) struct Room {
    ports: Cell<usize>,
    listeners: Cell<usize>,
    /// Certificates, CAs, CRLs, backends and the entries of `allow`.
    details: Cell<usize>,
    is_exceeded: Cell<bool>,
    /// Each long `allow` that has been listed, with its port.
    allow_lists: RefCell<Vec<(Allow, String)>>,
}

impl Room {
    pub(crate) fn unlimited() -> Self {
        Self {
            ports: usize::MAX.into(),
            listeners: usize::MAX.into(),
            details: usize::MAX.into(),
            is_exceeded: false.into(),
            allow_lists: RefCell::default(),
        }
    }

    /// A few megabytes, since anyone who reaches the admin port may ask.
    pub(crate) fn for_status() -> Self {
        Self { ports: 500.into(), listeners: 1000.into(), details: 2000.into(), ..Self::unlimited() }
    }

    /// Whether anything was left out.
    pub(crate) fn is_exceeded(&self) -> bool {
        self.is_exceeded.get()
    }

    pub(crate) fn ports<'a>(&self, all: &'a [Port]) -> &'a [Port] {
        self.fit(&self.ports, all)
    }

    /// The earlier port under which this list stands, if it is too long to repeat.
    fn listed_under(&self, allow: &Allow, port: &str) -> Option<String> {
        if allow.len() <= REPEATED_ENTRIES {
            return None;
        }
        let mut listed = self.allow_lists.borrow_mut();
        let earlier = listed.iter().find(|(list, _)| list == allow).map(|(_, port)| port.clone());
        listed.extend(earlier.is_none().then(|| (allow.clone(), port.into())));
        earlier
    }

    fn details<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        self.fit(&self.details, all)
    }

    fn fit<'a, T>(&self, left: &Cell<usize>, all: &'a [T]) -> &'a [T] {
        let listed = &all[..all.len().min(left.get())];
        left.set(left.get() - listed.len());
        self.is_exceeded.update(|before| before || listed.len() < all.len());
        listed
    }
}

/// A port's policy, and its listeners.
pub(crate) fn port(port: &Port, room: &Room) -> Value {
    let (mut report, listeners) = (policy(port, room), port.certificates());
    report["listeners"] = Value::from_iter(room.fit(&room.listeners, &listeners).iter().map(|each| {
        let (mut report, pairs) = (listener(each.listener(), room), each.key_pairs());
        report["certificate_count"] = pairs.len().into();
        let listed = room.details(&pairs[..pairs.len().min(LISTED_CERTIFICATES)]);
        report["certificates"] = listed.iter().map(certificate).collect();
        report
    }));
    report
}

/// What holds for every name on a port.
pub(crate) fn policy(port: &Port, room: &Room) -> Value {
    let tickets = port.ticket_lifetime().map(|lifetime| {
        json!({"lifetime": duration(lifetime), "key_created": port.ticket_key_created().map(date)})
    });
    json!({
        "name": port.name(),
        "listen": strings(port.addresses()),
        "via": port.via(),
        "tls": profile(&port.profile()),
        "cluster_profile": port.adherence().map(|adherence| adherence.name()),
        "client_validation": client_validation(port.name(), &port.trust(), room),
        "tickets": tickets,
    })
}

pub(crate) fn listener(listener: &Listener, room: &Room) -> Value {
    let backend = |backend: &Backend| {
        let server_name = backend.tls().map(|tls| json!({"server_name": tls.server_name().to_str()}));
        json!({"address": backend.address().to_string(), "weight": backend.weight(), "tls": server_name})
    };
    json!({
        "name": listener.name(),
        "hostname": listener.hostname().map(ToString::to_string),
        "mode": listener.mode().name(),
        "alpn": strings(listener.alpn().map(<[u8]>::escape_ascii)),
        "backends": Value::from_iter(room.details(listener.backends()).iter().map(backend)),
        "strict_sni": listener.is_strict(),
        "send_proxy_protocol": listener.sends_proxy_protocol(),
    })
}

pub(crate) fn certificate(pair: &KeyPair) -> Value {
    json!({
        "file": file(pair.origin()),
        "subject": pair.subject(),
        "hostnames": strings(pair.hostnames()),
        "key_type": pair.key_type().name(),
        "not_before": date(pair.not_before()),
        "not_after": date(pair.not_after()),
        "valid_until": date(pair.valid_until()),
        "fingerprint": pair.fingerprint().to_string(),
        "chain_length": pair.chain().len(),
    })
}

fn profile(profile: &Profile) -> Value {
    json!({
        "profile": profile.name(),
        "min_version": profile.min_version().name(),
        "max_version": profile.max_version().name(),
        "ciphers": strings(profile.ciphers().map(|cipher| cipher.name())),
        "groups": Value::from_iter(profile.groups().map(strings)),
    })
}

fn client_validation(port: &str, trust: &TrustSummary, room: &Room) -> Value {
    let trusted = |certificates: &[TrustedCertificate]| {
        Value::from_iter(room.details(certificates).iter().map(|each| {
            json!({
                "file": file(each.origin()),
                "subject": each.subject(),
                "not_after": date(each.not_after()),
                "fingerprint": each.fingerprint().to_string(),
                "trust_domains": each.trust_domains(),
            })
        }))
    };
    let crl = |crl: &CrlSummary| {
        json!({
            "file": file(crl.origin()),
            "issuer": crl.issuer(),
            "entries": crl.entry_count(),
            "this_update": date(crl.this_update()),
            "next_update": crl.next_update().map(date),
        })
    };
    let allow = |allow: &Allow| {
        if let Some(earlier) = room.listed_under(allow, port) {
            return json!({"as_on_port": earlier});
        }
        json!({
            "uris": strings(room.details(&Vec::from_iter(allow.uris()))),
            "dns_names": strings(room.details(&Vec::from_iter(allow.dns_names()))),
            "subjects": strings(room.details(&Vec::from_iter(allow.subjects()))),
            "fingerprints": strings(room.details(&Vec::from_iter(allow.fingerprints()))),
            "emails": strings(room.details(&Vec::from_iter(allow.emails()))),
            "upns": strings(room.details(&Vec::from_iter(allow.upns()))),
            "ip_addresses": strings(room.details(&Vec::from_iter(allow.ip_addresses()))),
        })
    };
    json!({
        "mode": trust.mode().name(),
        "closed": trust.is_closed(),
        "cas": trusted(trust.anchors()),
        "intermediates": trusted(trust.intermediates()),
        "pinned": trusted(trust.pinned()),
        "crls": Value::from_iter(room.details(trust.crls()).iter().map(crl)),
        "missing_crl": trust.missing_crl().name(),
        "stale_crl": trust.stale_crl().name(),
        "allow": trust.allow().map(allow),
        "max_lifetime": trust.max_lifetime().map(duration),
        "ignore_extended_key_usage": trust.ignores_extended_key_usage(),
        "close_lapsed": trust.closes_lapsed(),
        "close_untrusted": trust.closes_untrusted(),
    })
}

fn strings(items: impl IntoIterator<Item = impl ToString>) -> Value {
    items.into_iter().map(|item| item.to_string()).collect()
}

fn file(origin: &Origin) -> Option<String> {
    origin.file().map(|path| path.display().to_string())
}

fn date(moment: SystemTime) -> String {
    humantime::format_rfc3339_seconds(moment).to_string()
}

fn duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// A listener may have 100,000, and `explain` finds any one of them.
const LISTED_CERTIFICATES: usize = 1000;
const REPEATED_ENTRIES: usize = 100;
