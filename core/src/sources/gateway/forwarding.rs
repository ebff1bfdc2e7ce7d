//! A listener's own options: its backend, and whether that is told who the client is.

use std::collections::HashSet;

use super::Options;
use super::manifests::{Kind, Object};
use super::reference::Reference;
use crate::Diagnostic;
use crate::sources::tree::Field;

#[derive(Default)]
pub(super) struct Forwarding<'a> {
    /// A Service in the namespace of the listener's object, and its port.
    pub(super) backend: Option<(Reference<'a>, u16)>,
    pub(super) sends_proxy_protocol: bool,
    /// It tried to name a backend, so it does not mean the shared one.
    garbles_backend: bool,
}

impl<'a> Forwarding<'a> {
    pub(super) fn read(tls: Field<'a>, owner: &'a Object) -> Self {
        let mut this = Self::default();
        for option in tls.at("options").into_iter().flat_map(Field::entries) {
            let service = |text: &'a str| {
                let (name, port) = text
                    .trim()
                    .split_once(':')
                    .filter(|(name, _)| !name.is_empty() && !name.contains(['/', '.']))?;
                Some((Reference::service(owner, name, option.origin()), port.parse().ok()?))
            };
            match option.key() {
                BACKEND => {
                    this.backend =
                        option.convert("a Service of this namespace and its port, as in app:8080", service);
                    this.garbles_backend |= this.backend.is_none();
                }
                // A slip closes the listener. Its backend may still believe a header, and must not open to others.
                PROXY => this.sends_proxy_protocol = option.boolean().unwrap_or(true),
                // Ignored, a slip would send clients to another backend, or let them write their own header.
                key if key.to_ascii_lowercase().contains("handclasp")
                    || [BACKEND, PROXY].iter().any(|own| option.misspells(own)) =>
                {
                    this.sends_proxy_protocol |=
                        key.to_ascii_lowercase().contains("prox") || option.misspells(PROXY);
                    this.garbles_backend |=
                        key.to_ascii_lowercase().contains("back") || option.misspells(BACKEND);
                    option.report(option.not_among(&[BACKEND, PROXY]));
                }
                key => {
                    let message =
                        format!("the TLS option `{}` is not supported and has no effect", key.escape_debug());
                    option.report(Diagnostic::warning("option_ignored", message, "remove it"));
                }
            }
        }
        this
    }

    /// Whether it leads to the backend that HTTPS listeners share, and that is a real one.
    fn shares(&self, options: &Options) -> bool {
        self.backend.is_none() && !self.garbles_backend && !options.has_builtin_backend()
    }

    /// None for the backend that HTTPS listeners share.
    fn target(&self) -> Option<(String, u16)> {
        self.backend.as_ref().map(|(service, port)| (service.id(), *port))
    }
}

/// The backends that believe a PROXY header. A client that reached one without ours could write its own.
#[derive(Default)]
pub(super) struct Believers(HashSet<Option<(String, u16)>>);

impl Believers {
    /// Takes note of where a listener of `owner` sends the header. A tenant cannot speak for the shared backend.
    pub(super) fn add(&mut self, owner: &Object, forwarding: &Forwarding<'_>, options: &Options) {
        let counts =
            forwarding.backend.is_some() || owner.kind != Kind::ListenerSet && forwarding.shares(options);
        self.0.extend((counts && forwarding.sends_proxy_protocol).then(|| forwarding.target()));
    }

    pub(super) fn add_services(&mut self, targets: impl Iterator<Item = (String, u16)>) {
        self.0.extend(targets.map(Some));
    }

    /// Whether that Service's port is among them.
    pub(super) fn has(&self, target: &(String, u16)) -> bool {
        self.0.contains(&Some(target.clone()))
    }

    /// Why a listener may not lead to its backend.
    pub(super) fn objection(&self, forwarding: &Forwarding<'_>, options: &Options) -> Option<Diagnostic> {
        let (message, remedy) = match (forwarding.sends_proxy_protocol, self.0.contains(&forwarding.target()))
        {
            _ if forwarding.garbles_backend => return None,
            (false, true) => (
                "another listener sends its backend a PROXY header, so without one a client could claim to be anyone",
                format!("set `{PROXY}: \"true\"` here too, or give it another backend"),
            ),
            (true, false) if forwarding.shares(options) => (
                "the Gateway's own listeners send the shared backend no PROXY header, so their clients could write one",
                format!("give it a backend of its own with `{BACKEND}`"),
            ),
            _ => return None,
        };
        Some(Diagnostic::error("invalid_backend", message, remedy))
    }
}

const BACKEND: &str = "handclasp.rs/backend";
const PROXY: &str = "handclasp.rs/send-proxy-protocol";
