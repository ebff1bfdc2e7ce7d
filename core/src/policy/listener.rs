//! What a connection may know of its listener. It holds no certificate table, so it pins none.

use std::any::Any;
use std::sync::Arc;

use rustls_pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use zeroize::Zeroizing;

use crate::base::name::{HostPattern, Hostname};
use crate::base::profile::Profile;
use crate::base::sync::Mutex;
use crate::config::{BackendAddress, ListenerMode};

/// A listener as it was when a connection arrived. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Listener(pub(crate) Arc<ListenerFacts>);

#[derive(Debug)]
pub(crate) struct ListenerFacts {
    pub(crate) name: String,
    pub(crate) hostname: Option<HostPattern>,
    pub(crate) mode: ListenerMode,
    pub(crate) strict_sni: bool,
    pub(crate) export_keys: bool,
    pub(crate) alpn: Vec<Vec<u8>>,
    pub(crate) backends: Vec<Backend>,
    pub(crate) send_proxy_protocol: bool,
    pub(crate) tags: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Listener {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The names that it takes. With none, it takes all that no other listener does.
    pub fn hostname(&self) -> Option<&HostPattern> {
        self.0.hostname.as_ref()
    }

    /// What it does with connections.
    pub fn mode(&self) -> ListenerMode {
        self.0.mode
    }

    /// Whether it has [`strict_sni`](crate::config::ListenerConfig::strict_sni).
    pub fn is_strict(&self) -> bool {
        self.0.strict_sni
    }

    /// Whether each of its connections may need a second descriptor.
    pub(crate) fn has_upstream(&self) -> bool {
        match (self.mode(), self.backends()) {
            (ListenerMode::Close, _) => false,
            // Passed-through bytes are of use only to another server, and a tag is how many programs name theirs.
            (mode, []) => mode == ListenerMode::Passthrough || !self.0.tags.is_empty(),
            (_, backends) => backends.iter().any(|each| !each.address.is_builtin()),
        }
    }

    pub(crate) fn exports_keys(&self) -> bool {
        self.0.export_keys
    }

    /// The ALPN protocols that it offers, best first.
    pub fn alpn(&self) -> impl Iterator<Item = &[u8]> {
        self.0.alpn.iter().map(Vec::as_slice)
    }

    /// Where a proxy should send its connections.
    pub fn backends(&self) -> &[Backend] {
        &self.0.backends
    }

    /// Whether its backends expect a PROXY protocol v2 header.
    pub fn sends_proxy_protocol(&self) -> bool {
        self.0.send_proxy_protocol
    }

    /// The last `T` given to [`ListenerConfig::tag`](crate::config::ListenerConfig::tag).
    ///
    /// An open connection keeps the tags that it arrived under. For those of now, such as a list of who may ask
    /// for what, go through [`Arrival::current_listener`](crate::Arrival::current_listener).
    pub fn tag<T: Any>(&self) -> Option<&T> {
        self.0.tags.iter().rev().find_map(|tag| tag.downcast_ref())
    }
}

/// One destination of a [`Listener`].
#[derive(Clone, Debug)]
pub struct Backend {
    pub(crate) address: BackendAddress,
    pub(crate) weight: u32,
    pub(crate) tls: Option<Arc<BackendTls>>,
}

impl Backend {
    /// Where it is. It is [`BackendAddress::Refuse`] while the files for its TLS cannot be read, or leave no CA to trust.
    pub fn address(&self) -> &BackendAddress {
        &self.address
    }

    /// Its share of the connections, relative to the listener's other backends.
    pub fn weight(&self) -> u32 {
        self.weight
    }

    /// How to speak TLS to it. The crate `handclasp-upstream` does it for you. A reload gives a new `Arc`.
    pub fn tls(&self) -> Option<&Arc<BackendTls>> {
        self.tls.as_ref()
    }
}

/// The loaded material for TLS towards a [`Backend`].
#[derive(Debug)]
pub struct BackendTls {
    pub(crate) profile: Arc<Profile>,
    pub(crate) server_name: ServerName<'static>,
    pub(crate) cas: Vec<CertificateDer<'static>>,
    pub(crate) system_roots: bool,
    pub(crate) dns_names: Vec<Hostname>,
    pub(crate) uris: Vec<String>,
    pub(crate) certificate: Option<Arc<ClientCertificate>>,
    pub(crate) attachments: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl BackendTls {
    /// The port's profile, which applies to this leg too.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The SNI to send and, if no SAN is listed, the name to verify.
    pub fn server_name(&self) -> &ServerName<'static> {
        &self.server_name
    }

    /// The CAs to trust.
    pub fn cas(&self) -> &[CertificateDer<'static>] {
        &self.cas
    }

    /// Whether to trust the operating system's roots as well.
    pub fn system_roots(&self) -> bool {
        self.system_roots
    }

    /// DNS SANs of which, with [`BackendTls::uris`], the backend must have one.
    pub fn dns_names(&self) -> &[Hostname] {
        &self.dns_names
    }

    /// URI SANs of which, with [`BackendTls::dns_names`], the backend must have one.
    pub fn uris(&self) -> &[String] {
        &self.uris
    }

    /// The chain and key to present.
    pub fn certificate(&self) -> Option<(&[CertificateDer<'static>], &PrivateKeyDer<'static>)> {
        self.certificate.as_deref().map(|(chain, key)| (&chain[..], &**key))
    }

    /// The one `T` that is kept with these settings, such as a TLS client made from them. It starts as the default.
    ///
    /// It is dropped with them, so a reload leaves nothing to clear.
    pub fn attachment<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut all = self.attachments.lock();
        all.iter().find_map(|each| each.clone().downcast().ok()).unwrap_or_else(|| {
            let new = Arc::<T>::default();
            all.push(new.clone());
            new
        })
    }
}

pub(crate) type ClientCertificate = (Vec<CertificateDer<'static>>, Zeroizing<PrivateKeyDer<'static>>);
