//! A listener's own options: its backend, and whether that is told who the client is.

use super::Options;
use super::manifests::Object;
use super::reference::Reference;
use crate::Diagnostic;
use crate::sources::tree::Field;

#[derive(Default)]
pub(super) struct Forwarding<'a> {
    /// A Service in the namespace of the listener's object, and its port.
    pub(super) backend: Option<(Reference<'a>, u16)>,
    pub(super) sends_proxy_protocol: bool,
    /// It tried to name a backend, so it does not mean the shared one.
    pub(super) garbles_backend: bool,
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
    pub(super) fn shares(&self, options: &Options) -> bool {
        self.backend.is_none() && !self.garbles_backend && !options.has_builtin_backend()
    }
}

pub(super) const BACKEND: &str = "handclasp.rs/backend";
pub(super) const PROXY: &str = "handclasp.rs/send-proxy-protocol";
