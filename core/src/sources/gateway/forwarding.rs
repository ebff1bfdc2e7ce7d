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
                        option.convert("a Service of this namespace and its port, as in app:8080", service)
                }
                PROXY => this.sends_proxy_protocol = option.boolean().unwrap_or(false),
                // Ignored, a slip would send clients to another backend, or let them write their own header.
                key if key.to_ascii_lowercase().contains("handclasp")
                    || [BACKEND, PROXY].iter().any(|own| option.misspells(own)) =>
                {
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
            forwarding.backend.is_some() || owner.kind != Kind::ListenerSet && !options.has_builtin_backend();
        self.0.extend((counts && forwarding.sends_proxy_protocol).then(|| forwarding.target()));
    }

    /// Why a listener may not lead to its backend.
    pub(super) fn objection(&self, forwarding: &Forwarding<'_>) -> Option<Diagnostic> {
        let message = "another listener sends its backend a PROXY header, so without one a client could claim to be anyone";
        (!forwarding.sends_proxy_protocol && self.0.contains(&forwarding.target())).then(|| {
            Diagnostic::error(
                "invalid_backend",
                message,
                format!("set `{PROXY}: \"true\"` here too, or give it another backend"),
            )
        })
    }
}

const BACKEND: &str = "handclasp.rs/backend";
const PROXY: &str = "handclasp.rs/send-proxy-protocol";
