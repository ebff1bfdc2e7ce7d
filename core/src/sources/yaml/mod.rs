//! The YAML front end, and the tree that the other front ends read too.

mod field;
mod policy;
mod ports;
#[cfg(test)]
mod tests;
mod tree;

use std::path::{Path, PathBuf};

pub(crate) use self::field::{Faults, Field};
#[cfg(feature = "gateway")]
pub(crate) use self::tree::Node;
pub(crate) use self::tree::documents;
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::config::ConfigBuilder;
use crate::pki::key_files;

impl ConfigBuilder {
    /// Reads a configuration file, in YAML or JSON. See [`ConfigBuilder::from_yaml`].
    pub fn from_yaml_file(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        let path = path.as_ref();
        Self::from_yaml(key_files::read_file(path, key_files::CONFIG_LIMIT)?, path)
    }

    /// Reads a configuration in YAML or JSON. Messages name `path`, and relative paths start at its folder.
    ///
    /// If the text has faults, the error lists them all, along with what [`ConfigBuilder::build`] would find.
    pub fn from_yaml(bytes: impl AsRef<[u8]>, path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        let path = path.as_ref();
        let (file, faults) = (Origin::new(path), Faults::default());
        let documents = documents(bytes.as_ref(), &file, &faults)?;
        let Some(first) = documents.first() else { return Err(no_ports().at(&file).into()) };
        let root = Field::new("the file", first, &file, &faults);
        if let Some(fault) = wrong_kind_of_file(root) {
            return Err(fault.at(&root.origin()).into());
        }
        if let Some(second) = documents.get(1) {
            let (message, remedy) = ("a second document starts here", "remove the `---` and merge the two");
            faults.report(
                Diagnostic::error("several_documents", message, remedy).at(&file.at_line(second.line)),
            );
        }
        let reader = Reader { folder: path.parent().unwrap_or(Path::new("")) };
        let builder = reader.config(root);
        let mut found = faults.take();
        if found.is_empty() {
            return Ok(builder);
        }
        found.extend(builder.build().map_or_else(|all| all, |config| config.diagnostics().clone()));
        found.dedup();
        let mut by_line = Vec::from_iter(found);
        by_line.sort_by_key(|fault| fault.origin().line());
        Err(by_line.into_iter().collect())
    }
}

/// Turns the tree into the model. Where a value is at fault it carries on with a harmless one, so that the
/// model's own checks find what else is wrong; that model is never used.
#[derive(Clone, Copy)]
struct Reader<'a> {
    folder: &'a Path,
}

impl Reader<'_> {
    fn config(self, file: Field<'_>) -> ConfigBuilder {
        let mut builder = ConfigBuilder::default();
        // As in Compose files, `x-` keys are a place to define anchors.
        file.unknown(FILE_KEYS).filter(|field| !field.key().starts_with("x-")).for_each(|field| {
            field.report(misplaced(field, FILE_KEYS));
        });
        if let Some(tls) = file.get("tls") {
            builder = builder.profile(policy::profile(tls));
        }
        if let Some(validation) = file.get("client_validation") {
            builder = builder.client_validation(self.client_validation(validation));
        }
        if let Some(tickets) = file.get("tickets") {
            builder = builder.tickets(self.tickets(tickets));
        }
        if let Some(limits) = file.get("limits") {
            builder = builder.limits(policy::limits(limits));
            builder.limit_origins =
                LIMIT_KEYS.iter().filter_map(|key| Some((*key, limits.get(key)?.origin()))).collect();
        }
        builder = file.list("ports").map(|port| self.port(port)).fold(builder, ConfigBuilder::port);
        if builder.ports.is_empty() {
            // A half-written file must not close every port.
            file.get("ports").unwrap_or(file).report(no_ports());
        }
        builder
    }

    fn path(self, field: Field<'_>) -> Option<PathBuf> {
        field.convert("the path of a file or folder", |text| {
            (!text.is_empty()).then(|| self.folder.join(text))
        })
    }

    fn paths<'a>(self, block: Field<'a>, key: &str) -> Vec<PathBuf> {
        block.list(key).filter_map(|item| self.path(item)).collect()
    }
}

fn wrong_kind_of_file(root: Field<'_>) -> Option<Diagnostic> {
    let (what, remedy) = match root.get("apiVersion").and(root.get("kind")) {
        Some(_) => ("a Kubernetes object", "pass it with --gateway or --cluster-profile"),
        None if root.is_map() || root.is_null() => return None,
        None => (
            "not a block of `key: value` lines",
            "check that this is the right file; a configuration has `ports:`",
        ),
    };
    Some(Diagnostic::error(
        "wrong_file",
        format!("this is {what}, so it is no Handclasp configuration"),
        remedy,
    ))
}

/// Expects a map with none but the `known` keys.
fn block<'a>(field: Field<'a>, known: &[&str]) -> Field<'a> {
    field.unknown(known).for_each(|unknown| unknown.report(misplaced(unknown, known)));
    field
}

/// The error for an unknown key, which may be a known one at the wrong depth.
fn misplaced(field: Field<'_>, known: &[&str]) -> Diagnostic {
    let unknown = field.not_among(known);
    let homes = HOMES.iter().filter(|(_, keys)| keys.contains(&field.key())).map(|(home, _)| *home);
    let homes = Vec::from_iter(homes).join(" or ");
    let remedy = match field.key() {
        _ if homes.is_empty() => return unknown,
        "client_validation" | "tls" if known == LISTENER_KEYS => format!(
            "it belongs {homes}: one connection may serve several hostnames, so a listener has no policy of its own"
        ),
        _ => format!("{}. As it is spelt, it belongs {homes}", unknown.remedy()),
    };
    Diagnostic::error(unknown.code(), format!("{} here", unknown.message()), remedy)
}

fn no_ports() -> Diagnostic {
    Diagnostic::error(
        "no_ports",
        "the configuration has no ports",
        "list at least one under `ports`, with `listen`",
    )
}

const FILE_KEYS: &[&str] = &["tls", "client_validation", "tickets", "limits", "ports"];
const TLS_KEYS: &[&str] = &["profile", "min_version", "ciphers", "groups"];
const VALIDATION_KEYS: &[&str] = &[
    "mode",
    "ca_files",
    "crl_files",
    "pinned_files",
    "allow",
    "max_lifetime",
    "ignore_extended_key_usage",
    "missing_crl",
    "stale_crl",
    "close_lapsed",
];
const ALLOW_KEYS: &[&str] = &["uris", "dns_names", "subjects", "fingerprints"];
const TICKET_KEYS: &[&str] = &["enabled", "key_file", "lifetime"];
const LIMIT_KEYS: &[&str] = &[
    "handshake_timeout",
    "idle_timeout",
    "connect_timeout",
    "max_connections",
    "max_connections_per_source",
    "max_pending_handshakes",
    "max_pending_bytes",
    "handshake_budget",
    "shutdown_delay",
    "drain_timeout",
];
const PORT_KEYS: &[&str] =
    &["listen", "name", "tls", "client_validation", "alpn", "accept_proxy_protocol", "listeners"];
const PROXY_KEYS: &[&str] = &["from", "allow_direct"];
const LISTENER_KEYS: &[&str] =
    &["name", "hostname", "mode", "certificates", "alpn", "backend", "send_proxy_protocol", "backend_tls"];
const CERTIFICATE_KEYS: &[&str] = &["cert_file", "key_file", "dir", "hostnames", "ocsp_file"];
const BACKEND_TLS_KEYS: &[&str] =
    &["ca_file", "system_roots", "server_name", "dns_names", "uris", "cert_file", "key_file"];

const HOMES: &[(&str, &[&str])] = &[
    ("at the top level", FILE_KEYS),
    ("on a port", PORT_KEYS),
    ("on an item of `listeners`", LISTENER_KEYS),
    ("on an item of `certificates`", CERTIFICATE_KEYS),
    ("under `tls`", TLS_KEYS),
    ("under `client_validation`", VALIDATION_KEYS),
    ("under `allow`", ALLOW_KEYS),
    ("under `tickets`", TICKET_KEYS),
    ("under `limits`", LIMIT_KEYS),
    ("under `accept_proxy_protocol`", PROXY_KEYS),
    ("under `backend_tls`", BACKEND_TLS_KEYS),
];
