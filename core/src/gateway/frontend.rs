//! `spec.tls.frontend`: client validation by port. Whatever is unclear closes the listeners that it could mean.

use std::collections::BTreeMap;

use super::cluster::{Cluster, Reference};
use super::manifests::{Kind, Object};
use super::status::{Fault, UNSUPPORTED};
use crate::config::{ClientMode, ClientValidation};
use crate::diagnostic::{Diagnostic, Origin};
use crate::trust::CaFile;
use crate::yaml::Field;

#[derive(Default)]
pub(super) struct Frontend {
    default: PortPolicy,
    pub(super) per_port: BTreeMap<u16, PortPolicy>,
    /// Faults that cannot be pinned on one port.
    pub(super) general: Vec<Fault>,
}

/// What the HTTPS listeners of a port get.
#[derive(Default)]
pub(super) struct PortPolicy {
    pub(super) validation: ClientValidation,
    pub(super) unresolved: Vec<Fault>,
    /// Why they must not serve.
    pub(super) refusals: Vec<Fault>,
    pub(super) origin: Origin,
}

impl Frontend {
    pub(super) fn read<'a>(cluster: &Cluster<'a>, gateway: &'a Object, spec: Field<'a>) -> Self {
        let mut this = Self::default();
        // `get` rather than `at` throughout: a key with its block cut off must not read as "no validation".
        let read = |spec: Field<'a>| {
            for stray in
                ["frontend", "frontendValidation", "perPort"].into_iter().filter_map(|key| spec.get(key))
            {
                stray.invalid(
                    format!("`{}` is not a field of `spec`", stray.key()),
                    "write `spec.tls.frontend`",
                );
            }
            let frontend = spec.get("tls")?.only(&["frontend", "backend"]).get("frontend")?;
            let policy = |parent: Field<'a>, key| PortPolicy::read(cluster, gateway, parent, key);
            this.default = policy(frontend.only(&["default", "perPort"]), "default");
            for entry in frontend.list("perPort") {
                let Some(port) = entry.expect_map().require("port").and_then(Field::port) else { continue };
                let mut own = policy(entry, "tls");
                let shape = entry.checked(|entry| {
                    entry.only(&["port", "tls"]);
                    if this.per_port.contains_key(&port) {
                        entry.invalid(format!("`perPort` lists port {port} twice"), "keep one entry");
                    }
                });
                own.refusals.extend(Fault::all(UNSUPPORTED, shape.err().unwrap_or_default()));
                this.per_port.insert(port, own);
            }
            Some(())
        };
        this.general = Fault::all(UNSUPPORTED, spec.checked(read).err().unwrap_or_default());
        this
    }

    pub(super) fn on(&self, port: u16) -> &PortPolicy {
        self.per_port.get(&port).unwrap_or(&self.default)
    }

    /// The first policy that admits invalid clients.
    pub(super) fn insecure(&self) -> Option<&PortPolicy> {
        let mut all = [&self.default].into_iter().chain(self.per_port.values());
        all.find(|policy| policy.validation.mode == ClientMode::InsecureFallback)
    }
}

impl PortPolicy {
    fn read<'a>(cluster: &Cluster<'a>, gateway: &'a Object, parent: Field<'a>, key: &str) -> Self {
        let read = |parent: Field<'a>| {
            let field = parent.require(key)?.only(&["validation"]).get("validation")?;
            let modes = [
                ("AllowValidOnly", ClientMode::Require),
                ("AllowInsecureFallback", ClientMode::InsecureFallback),
            ];
            let mode =
                field.only(&["caCertificateRefs", "mode"]).at("mode").and_then(|mode| mode.choice(&modes));
            let reference =
                |field: Field<'a>| Reference::read(field.only(Reference::KEYS), Kind::ConfigMap, gateway);
            let validation = ClientValidation::new(mode.unwrap_or(ClientMode::Require)).at(field.origin());
            Some((validation, Vec::from_iter(field.each("caCertificateRefs").map(reference))))
        };
        let mut this = Self { origin: parent.get(key).unwrap_or(parent).origin(), ..Self::default() };
        match parent.checked(read) {
            Ok(Some((validation, references))) => {
                this.validation = validation;
                this.trust(cluster, gateway, &references);
            }
            Ok(None) => {}
            Err(errors) => this.refusals = Fault::all(UNSUPPORTED, errors),
        }
        this
    }

    fn trust(&mut self, cluster: &Cluster<'_>, gateway: &Object, references: &[Reference<'_>]) {
        for reference in references {
            match cluster.ca(gateway, reference, "InvalidCACertificateKind", CaFile::parse) {
                Ok(ca) => self.validation.cas.push(ca),
                Err(fault) => self.unresolved.push(fault),
            }
        }
        if self.validation.cas.is_empty() {
            let message = "clients must be validated, but there is no usable CA, so it does not serve";
            let cause = Diagnostic::error(
                "no_trust",
                message,
                "list a ConfigMap with `ca.crt` in `caCertificateRefs`",
            );
            self.refusals.push(Fault { reason: "NoValidCACertificate", cause: cause.at(&self.origin) });
        }
    }
}
