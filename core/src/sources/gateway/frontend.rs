//! `spec.tls.frontend`: client validation by port. Whatever is unclear closes the listeners that it could mean.

use std::collections::BTreeMap;

use super::cluster::{Cas, CasOf, Cluster};
use super::manifests::{Kind, Object};
use super::reference::Reference;
use super::revocation;
use super::status::{Fault, UNSUPPORTED};
use crate::config::{ClientMode, ClientValidation, Source};
use crate::sources::tree::Field;
use crate::{Diagnostic, Origin};

#[derive(Default)]
pub(super) struct Frontend {
    default: PortPolicy,
    pub(super) per_port: BTreeMap<u16, PortPolicy>,
    /// Faults that cannot be pinned on one port.
    pub(super) general: Vec<Fault>,
}

/// What the listeners of a port get.
#[derive(Default)]
pub(super) struct PortPolicy {
    pub(super) mode: ClientMode,
    pub(super) validation: ClientValidation,
    /// Whether the Gateway speaks of it at all, if only to say that there is none.
    pub(super) is_stated: bool,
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
        this.general.extend(misplaced(cluster, gateway));
        this
    }

    pub(super) fn on(&self, port: u16) -> &PortPolicy {
        self.per_port.get(&port).unwrap_or(&self.default)
    }

    /// Whether a `perPort` entry says, without a fault, that this port validates no one.
    pub(super) fn exempts(&self, port: u16) -> bool {
        let own = self.per_port.get(&port).filter(|_| self.general.is_empty());
        own.is_some_and(|own| own.mode == ClientMode::None && own.refusals.is_empty())
    }

    /// Whether a `perPort` entry asks, or may be trying to ask, for validation on this port.
    pub(super) fn singles_out(&self, port: u16) -> bool {
        let own = self.per_port.get(&port);
        own.is_some_and(|own| own.mode != ClientMode::None || !own.refusals.is_empty())
    }

    /// The first policy that admits invalid clients.
    pub(super) fn insecure(&self) -> Option<&PortPolicy> {
        let mut all = [&self.default].into_iter().chain(self.per_port.values());
        all.find(|policy| policy.mode == ClientMode::InsecureFallback)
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
            let references = Vec::from_iter(field.each("caCertificateRefs").map(reference));
            Some((mode.unwrap_or(ClientMode::Require), field.origin(), references))
        };
        let mut this =
            Self { is_stated: true, origin: parent.get(key).unwrap_or(parent).origin(), ..Self::default() };
        match parent.checked(read) {
            Ok(Some((mode, origin, references))) => {
                (this.mode, this.validation) = (mode, ClientValidation::new(mode).at(&origin));
                this.trust(cluster, gateway, &references);
            }
            Ok(None) => {}
            Err(errors) => this.refusals = Fault::all(UNSUPPORTED, errors),
        }
        this
    }

    fn trust(&mut self, cluster: &Cluster<'_>, gateway: &Object, references: &[Reference<'_>]) {
        let (mut validation, mut has_usable, mut has_distrusted) = (self.validation.clone(), false, false);
        for reference in references {
            match cluster.ca(gateway, reference, CasOf::Clients) {
                Ok(Cas::Usable(cas)) => {
                    has_usable = true;
                    validation = if cluster.says(gateway, reference, "anchors", "true") {
                        validation.anchor(cas)
                    } else {
                        validation.ca(cas)
                    };
                }
                Ok(Cas::Distrusted(cas, fault)) => {
                    (validation, has_distrusted) = (validation.distrusted(cas), true);
                    self.unresolved.push(fault);
                }
                Err(fault) => self.unresolved.push(fault),
            }
        }
        if !has_usable {
            // With its last CA gone it trusts no one, which ends the connections of that CA's clients too.
            validation = validation.ca(Source::bytes("no usable CA", "none"));
        }
        let (validation, faults, lacks_crl) = revocation::add(cluster, gateway, references, validation);
        self.validation = validation;
        self.unresolved.extend(faults);
        let (message, remedy) = if has_distrusted {
            // Leaving it out is not enough: its clients may chain to one of the others.
            (
                "one of the port's CAs is marked as distrusted, so it does not serve",
                "mend `caCertificateRefs`",
            )
        } else if !has_usable {
            (
                "clients must be validated, but there is no usable CA, so it does not serve",
                "list a ConfigMap with `ca.crt` in `caCertificateRefs`",
            )
        } else if lacks_crl {
            ("a CRL of the port's CAs is broken or gone, so it does not serve", "mend `ca.crl`")
        } else {
            return;
        };
        let cause = Diagnostic::error("no_trust", message, remedy).at(&self.origin);
        self.refusals.push(Fault { reason: "NoValidCACertificate", cause });
    }
}

/// Client validation in a Gateway or ListenerSet where nothing reads it, as after a slip in a key or an indent.
pub(super) fn misplaced<'a>(cluster: &Cluster<'a>, owner: &'a Object) -> Vec<Fault> {
    let object = cluster.field(owner);
    let Some(spec) = object.at("spec") else { return Vec::new() };
    let read: &[&str] = if owner.kind == Kind::ListenerSet { &["listeners"] } else { &["listeners", "tls"] };
    // A listener with the withdrawn field refuses itself.
    let listeners = spec.each("listeners").filter(|listener| !listener.holds("frontendValidation"));
    let unread = object
        .unknown(&["metadata", "spec", "status"])
        .chain(spec.unknown(read))
        .chain(spec.at("tls.backend"))
        .chain(listeners);
    let validates = |field: &Field<'_>| {
        field.holds("caCertificateRefs")
            || ["frontend", "frontendValidation", "perPort"].contains(&field.key())
    };
    let error = |field: Field<'_>| {
        let message = format!(
            "client validation is not read under `{}`, and ignoring it would admit every client",
            field.key().escape_debug()
        );
        Diagnostic::error("invalid_value", message, "move it to the Gateway's `spec.tls.frontend`")
            .at(&field.origin())
    };
    Fault::all(UNSUPPORTED, unread.filter(validates).map(error).collect())
}
