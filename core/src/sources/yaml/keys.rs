//! The keys that each block may have.

use crate::base::diagnostic::Diagnostic;
use crate::sources::tree::Field;

/// Expects a map with none but the `known` keys.
pub(super) fn block<'a>(field: Field<'a>, known: &[&str]) -> Field<'a> {
    field.unknown(known).for_each(|unknown| unknown.report(misplaced(unknown, known)));
    field
}

/// The error for an unknown key, which may be a known one at the wrong depth.
pub(super) fn misplaced(field: Field<'_>, known: &[&str]) -> Diagnostic {
    let unknown = field.not_among(known);
    let homes = HOMES.iter().filter(|(_, keys)| keys.contains(&field.key())).map(|(home, _)| *home);
    let homes = Vec::from_iter(homes).join(" or ");
    let remedy = match field.key() {
        _ if homes.is_empty() => return unknown,
        "client_validation" | "tls" if known == LISTENER_KEYS => format!(
            "it belongs {homes}: one connection may serve several hostnames, so a listener has no policy of its own. A port with `via` shares another's socket"
        ),
        _ => format!("{}. As it is spelt, it belongs {homes}", unknown.remedy()),
    };
    Diagnostic::error(unknown.code(), format!("{} here", unknown.message()), remedy)
}

pub(super) const FILE_KEYS: &[&str] =
    &["tls", "client_validation", "accept_proxy_protocol", "tickets", "limits", "acme", "state_dir", "ports"];
pub(super) const ACME_KEYS: &[&str] = &[
    "directory",
    "contact",
    "accept_terms",
    "state_dir",
    "ca_file",
    "eab_key_id",
    "eab_key_file",
    "challenge",
    "http_listen",
    "dns_hook",
    "dns_servers",
];
pub(super) const TLS_KEYS: &[&str] = &["profile", "min_version", "max_version", "ciphers", "groups"];
pub(super) const VALIDATION_KEYS: &[&str] = &[
    "mode",
    "ca_files",
    "anchor_files",
    "intermediate_files",
    "spiffe",
    "crl_files",
    "crl_urls",
    "pinned_files",
    "allow",
    "max_lifetime",
    "ignore_extended_key_usage",
    "missing_crl",
    "stale_crl",
    "close_lapsed",
    "close_untrusted",
];
pub(super) const ALLOW_KEYS: &[&str] =
    &["uris", "dns_names", "subjects", "fingerprints", "emails", "upns", "ip_addresses"];
pub(super) const TICKET_KEYS: &[&str] = &["enabled", "key_file", "lifetime"];
pub(super) const LIMIT_KEYS: &[&str] = &[
    "handshake_timeout",
    "idle_timeout",
    "connect_timeout",
    "max_connections",
    "max_connections_per_source",
    "max_pending_handshakes",
    "max_pending_bytes",
    "handshake_budget",
    "key_work_batch",
    "shutdown_delay",
    "drain_timeout",
];
pub(super) const PORT_KEYS: &[&str] =
    &["listen", "via", "name", "tls", "client_validation", "alpn", "accept_proxy_protocol", "listeners"];
pub(super) const PROXY_KEYS: &[&str] = &["from", "allow_direct"];
pub(super) const LISTENER_KEYS: &[&str] = &[
    "name",
    "hostname",
    "mode",
    "certificates",
    "strict_sni",
    "alpn",
    "backend",
    "backends",
    "send_proxy_protocol",
    "backend_checks_host",
    "backend_tls",
];
pub(super) const CERTIFICATE_KEYS: &[&str] = &[
    "cert_file",
    "key_file",
    "key_uri",
    "password_file",
    "dir",
    "acme",
    "hostnames",
    "ocsp_file",
    "ocsp_fetch",
];
pub(super) const BACKEND_KEYS: &[&str] = &["address", "weight"];
pub(super) const BACKEND_TLS_KEYS: &[&str] =
    &["ca_file", "system_roots", "server_name", "dns_names", "uris", "cert_file", "key_file"];

const HOMES: &[(&str, &[&str])] = &[
    ("at the top level", FILE_KEYS),
    ("on a port", PORT_KEYS),
    ("on an item of `listeners`", LISTENER_KEYS),
    ("on an item of `certificates`", CERTIFICATE_KEYS),
    ("on an item of `backends`", BACKEND_KEYS),
    ("under `tls`", TLS_KEYS),
    ("under `client_validation`", VALIDATION_KEYS),
    ("under `allow`", ALLOW_KEYS),
    ("under `tickets`", TICKET_KEYS),
    ("under `acme`", ACME_KEYS),
    ("under `limits`", LIMIT_KEYS),
    ("under `accept_proxy_protocol`", PROXY_KEYS),
    ("under `backend_tls`", BACKEND_TLS_KEYS),
];
