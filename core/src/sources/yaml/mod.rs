//! The YAML front end.

mod keys;
mod policy;
mod ports;
mod reader;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use self::keys::{FILE_KEYS, LIMIT_KEYS, misplaced};
use self::reader::Reader;
use super::tree::{Faults, Field, documents};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::config::{ConfigBuilder, ConfigFile, Dialect};

impl ConfigBuilder {
    /// Reads a configuration file, in YAML or JSON. See [`ConfigBuilder::from_yaml`].
    pub fn from_yaml_file(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        let path = path.as_ref();
        Self::from_yaml(&*super::documents::read(path)?, path)
    }

    /// Reads a configuration in YAML or JSON. Messages name `path`, and relative paths start at its folder.
    ///
    /// If the text has faults, the error lists them all, along with what [`ConfigBuilder::build`] would find.
    pub fn from_yaml(bytes: impl AsRef<[u8]>, path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        Self::read_yaml(bytes.as_ref(), path.as_ref(), true)
    }

    /// The same for a file that has no ports, and gives the defaults of those that come from elsewhere, such as a Gateway.
    pub fn defaults_from_yaml(bytes: impl AsRef<[u8]>, path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        Self::read_yaml(bytes.as_ref(), path.as_ref(), false)
    }

    /// [`ConfigBuilder::defaults_from_yaml`] on a file.
    pub fn defaults_from_yaml_file(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        Self::defaults_from_yaml(&*super::documents::read(path.as_ref())?, path)
    }

    fn read_yaml(bytes: &[u8], path: &Path, has_ports: bool) -> Result<Self, Diagnostics> {
        let (file, faults) = (Origin::new(path), Faults::default());
        let documents = documents(bytes, &file, &faults)?;
        let empty = || Diagnostic::error("empty_file", "it has no settings", "write some, or `{}` for none");
        let Some(first) = documents.first() else {
            return Err(if has_ports { no_ports() } else { empty() }.at(&file).into());
        };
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
        let bytes = Arc::new(bytes.to_vec().into());
        let read = ConfigFile { root: path.into(), path: path.into(), bytes };
        let builder = reader.config(root, has_ports).dialect(Dialect::Yaml).made_from(read);
        let mut found = faults.take();
        if found.is_empty() {
            return Ok(builder);
        }
        found.extend(builder.tenants.iter().flat_map(|tenant| tenant.faults.clone()));
        found.extend(builder.build().map_or_else(|all| all, |config| config.diagnostics().clone()));
        found.dedup();
        let mut by_line = Vec::from_iter(found);
        by_line.sort_by_key(|fault| fault.origin().line());
        Err(by_line.into_iter().collect())
    }
}

impl Reader<'_> {
    fn config(self, file: Field<'_>, has_ports: bool) -> ConfigBuilder {
        let mut builder = ConfigBuilder::default();
        // As in Compose files, `x-` keys are a place to define anchors.
        file.unknown(FILE_KEYS).filter(|field| !field.key().starts_with("x-")).for_each(|field| {
            field.report(misplaced(field, FILE_KEYS));
        });
        if let Some(tls) = file.get("tls") {
            builder = builder.profile(policy::profile(tls));
            builder.tls_keys = policy::tls_keys(tls);
        }
        if let Some(validation) = file.get("client_validation") {
            builder = builder.client_validation(self.client_validation(validation));
        }
        match file.get("accept_proxy_protocol") {
            Some(field) if field.is_word("none") => builder.waives_proxy_protocol = !has_ports,
            field => builder.proxy_protocol = field.and_then(|field| field.faultless(ports::proxies)),
        }
        if let Some(tickets) = file.get("tickets") {
            builder = builder.tickets(self.tickets(tickets));
        }
        if let Some(limits) = file.get("limits") {
            builder = builder.limits(policy::limits(limits));
            builder.limit_origins =
                LIMIT_KEYS.iter().filter_map(|key| Some((*key, limits.get(key)?.origin()))).collect();
        }
        if let Some(acme) = file.get("acme") {
            (builder.acme, builder.acme_origin) = (Some(self.acme(acme)), acme.origin());
        }
        let (above, within) =
            (file.get("state_dir"), file.get("acme").and_then(|acme| acme.get("state_dir")));
        if let Some(second) = above.and(within) {
            second.report(Diagnostic::error(
                "duplicate_key",
                "`state_dir` is also set at the top level",
                "keep one",
            ));
        }
        let named = above.or(within).and_then(|field| self.path(field));
        builder = builder.state_dir(named.unwrap_or_else(|| self.folder.join("handclasp-state")));
        if !has_ports {
            for field in ["ports", "acme"].into_iter().filter_map(|key| file.get(key)) {
                let message = format!(
                    "`{}` has no place here, since the Gateway's objects give the ports and certificates",
                    field.key()
                );
                field.report(Diagnostic::error("invalid_value", message, "remove it"));
            }
            return builder;
        }
        builder = file.list("ports").map(|port| self.port(port)).fold(builder, ConfigBuilder::port);
        if builder.ports.is_empty() {
            // A half-written file must not close every port.
            file.get("ports").unwrap_or(file).report(no_ports());
        }
        builder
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

fn no_ports() -> Diagnostic {
    Diagnostic::error(
        "no_ports",
        "the configuration has no ports",
        "list at least one under `ports`, with `listen`",
    )
}
