use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::certificate::CertificateConfig;
use super::listener::{self, ListenerConfig, ListenerMode};
use super::stated::{Key, Stated, StatedTls, TlsKeys};
use super::{Adherence, ClientValidation};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::base::name::HostPattern;
use crate::base::profile::Profile;

/// One port: its addresses, the policy that every connection to it meets, and its listeners.
///
/// ```
/// use handclasp::config::{CertificateConfig, ClientValidation, Config, PortConfig};
///
/// let site = CertificateConfig::pair("site.crt", "site.key");
/// let public = PortConfig::new("0.0.0.0:443".parse()?).certificate(site.clone()).alpn(["h2", "http/1.1"]);
/// let partners = PortConfig::new("0.0.0.0:8443".parse()?)
///     .certificate(site)
///     .client_validation(ClientValidation::require("partners-ca.crt"));
/// Config::builder().port(public).port(partners).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PortConfig {
    pub(crate) addresses: Vec<SocketAddr>,
    /// Its front end chose them, for want of any in the configuration.
    pub(crate) has_default_address: bool,
    pub(crate) name: Option<String>,
    /// For a tenant, the name of its front.
    pub(crate) via: Option<String>,
    /// What a front end found wrong with a tenant, which must not stop the others.
    pub(crate) faults: Vec<Diagnostic>,
    pub(crate) profile: Option<Profile>,
    pub(crate) stated_tls: StatedTls,
    /// Filled in by the build, if there is a cluster profile.
    pub(crate) adherence: Option<Adherence>,
    pub(crate) client_validation: Option<ClientValidation>,
    pub(crate) stated: Stated,
    pub(crate) alpn: Option<Vec<Vec<u8>>>,
    pub(crate) proxy_protocol: Option<ProxyProtocol>,
    pub(crate) waives_proxy_protocol: bool,
    pub(crate) listeners: Vec<ListenerConfig>,
    pub(crate) origin: Origin,
}

impl PortConfig {
    /// A port at `address`, named after its number.
    pub fn new(address: SocketAddr) -> Self {
        Self { addresses: vec![address], name: None, ..Self::named("") }
    }

    /// A port with no address, for sockets that you bind or accept yourself.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            addresses: Vec::new(),
            name: Some(name.into()),
            via: None,
            faults: Vec::new(),
            has_default_address: false,
            profile: None,
            stated_tls: StatedTls::default(),
            adherence: None,
            client_validation: None,
            stated: Stated::default(),
            alpn: None,
            proxy_protocol: None,
            waives_proxy_protocol: false,
            listeners: Vec::new(),
            origin: Origin::default(),
        }
    }

    /// Makes it a tenant: a port with no address, whose clients come by the socket of the port named `front`.
    ///
    /// ```
    /// # let pki = handclasp::testing::Pki::new();
    /// # let (certificate, shop_ca) = (pki.issue("shop", &["shop.saas.test"]).certificate(), pki.ca());
    /// use handclasp::Engine;
    /// use handclasp::config::{ClientValidation, Config, ListenerConfig, ListenerMode, PortConfig};
    ///
    /// let customers = ListenerConfig::new().hostname("*.saas.test".parse()?).mode(ListenerMode::Delegate);
    /// let shop = PortConfig::named("shop")
    ///     .via("edge")
    ///     .client_validation(ClientValidation::require(shop_ca))
    ///     .listener(ListenerConfig::new().hostname("shop.saas.test".parse()?).certificate(certificate));
    /// let engine = Engine::new(Config::builder().port(PortConfig::named("edge").listener(customers)).port(shop).build()?)?;
    ///
    /// let session = pki.connect(&engine.port("edge").unwrap(), "shop.saas.test", Some(&pki.issue("till", &[])))?;
    /// assert_eq!(session.port().name(), "shop");
    /// assert_eq!(session.check_host("blog.saas.test"), handclasp::HostCheck::Misdirected);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// Each of its listeners needs a hostname that the front [delegates](ListenerMode::Delegate), and that no other tenant
    /// has. It takes the front's profile and ALPN unless it has its own, and never another port's CAs.
    /// [`Engine::put_port`](crate::Engine::put_port) adds or changes one while serving.
    pub fn via(mut self, front: impl Into<String>) -> Self {
        self.via = Some(front.into());
        self
    }

    /// Adds an address.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.addresses.push(address);
        self
    }

    /// Adds an address that a front end chose for want of any. A reload does not let that open every address of a port
    /// that had only some.
    pub fn listen_by_default(mut self, address: SocketAddr) -> Self {
        self.has_default_address = true;
        self.listen(address)
    }

    /// Sets the name. Tickets are bound to it, so replicas must agree on it.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Replaces the configuration's profile, whole.
    pub fn profile(mut self, profile: Profile) -> Self {
        (self.profile, self.stated_tls.own) = (Some(profile), Some(TlsKeys::ALL));
        self
    }

    /// Replaces the configuration's client validation, but inherits its CRLs, `allow`, `max_lifetime` and closing
    /// at an expiry, unless it has its own or [says that it has none](ClientValidation::no_crls).
    pub fn client_validation(mut self, validation: ClientValidation) -> Self {
        self.stated.own = validation.keys();
        self.client_validation = Some(validation);
        self
    }

    /// Sets a default that it shares with some other ports, such as those of one Gateway. Its
    /// [own](Self::client_validation) comes first, and a reload does not let it fall back on this by leaving that out.
    pub fn shared_client_validation(mut self, validation: ClientValidation) -> Self {
        self.stated.default.extend(Key::ALL.into_iter().filter(|key| validation.keys().has(*key)));
        self.client_validation.get_or_insert(validation);
        self
    }

    /// Says that it follows the configuration's client validation, so that a reload may give up one of its own.
    pub fn default_client_validation(mut self) -> Self {
        self.stated.own = [Key::Block].into_iter().collect();
        self.client_validation = None;
        self
    }

    /// Sets the ALPN protocols, best first. By default none is negotiated.
    pub fn alpn(mut self, protocols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.alpn = Some(listener::protocols(protocols));
        self
    }

    /// Expects a PROXY protocol header ahead of TLS.
    pub fn accept_proxy_protocol(mut self, proxies: ProxyProtocol) -> Self {
        self.proxy_protocol = Some(proxies);
        self
    }

    /// Says that it expects no PROXY protocol header, so that a reload may open it to peers other than its balancers.
    pub fn no_proxy_protocol(mut self) -> Self {
        (self.proxy_protocol, self.waives_proxy_protocol) = (None, true);
        self
    }

    /// Adds a listener.
    pub fn listener(mut self, listener: ListenerConfig) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Adds `certificate` to the listener that has no hostname, which it first adds if there is none.
    pub fn certificate(mut self, certificate: CertificateConfig) -> Self {
        match self.listeners.iter_mut().find(|listener| listener.hostname.is_none()) {
            Some(listener) => listener.certificates.push(certificate),
            None => self.listeners.push(ListenerConfig::new().certificate(certificate)),
        }
        self
    }

    /// Says where it was written, for diagnostics.
    pub fn at(mut self, origin: &Origin) -> Self {
        self.origin = origin.clone();
        self
    }

    /// Fills in its client validation from the configuration's `default`, and says what stands in the way.
    pub(super) fn inherit_validation(&mut self, default: Option<&ClientValidation>) -> Option<Diagnostic> {
        let asks_for_it = self.client_validation.is_none() && self.stated.own.has(Key::Block);
        let keys = default.map(ClientValidation::keys).unwrap_or_default();
        self.stated.default.extend(Key::ALL.into_iter().filter(|key| keys.has(*key)));
        match &mut self.client_validation {
            Some(own) => default.into_iter().for_each(|default| own.inherit(default)),
            None => self.client_validation = Some(default.cloned().unwrap_or_default()),
        }
        if asks_for_it {
            self.stated.own = keys;
        }
        let message = "it asks for the default client validation, and there is none";
        let remedy =
            "add `client_validation` at the top level, or write `client_validation: {mode: none}` here";
        (asks_for_it && default.is_none())
            .then(|| Diagnostic::error("no_trust", message, remedy).at(&self.origin))
    }

    /// The hostname of each listener that leaves its names to tenants.
    pub(crate) fn delegated(&self) -> impl Iterator<Item = &Option<HostPattern>> {
        self.listeners.iter().filter(|each| each.mode == ListenerMode::Delegate).map(|each| &each.hostname)
    }

    pub(crate) fn hostnames(&self) -> impl Iterator<Item = &HostPattern> {
        self.listeners.iter().flat_map(|listener| &listener.hostname)
    }

    /// Whether one of its hostnames covers `pattern`.
    pub(crate) fn takes(&self, pattern: &HostPattern) -> bool {
        self.hostnames().any(|own| own.covers(pattern))
    }

    /// Every port of a built `Config` has a name.
    pub(crate) fn resolved_name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }
}

/// The balancers that must send a PROXY protocol header, v1 or v2. No one else's is ever read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProxyProtocol {
    pub(crate) from: Vec<IpNet>,
    pub(crate) allow_direct: bool,
}

impl ProxyProtocol {
    /// Trusts the given addresses or networks, such as `10.0.0.0/8`, and refuses all other peers.
    pub fn from_networks(networks: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Diagnostic> {
        let parse = |text: &str| {
            text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
                let message = format!("`{}` is not an address or a network", text.escape_debug());
                Diagnostic::error("invalid_network", message, "write it like 10.0.0.0/8 or 2001:db8::1")
            })
        };
        let from = networks.into_iter().map(|text| parse(text.as_ref())).collect::<Result<_, _>>()?;
        Ok(Self { from, allow_direct: false })
    }

    /// Serves other peers too, as direct clients with no header.
    #[must_use]
    pub fn allow_direct(mut self, allow: bool) -> Self {
        self.allow_direct = allow;
        self
    }

    /// Whether only balancers may connect.
    pub(crate) fn is_required(&self) -> bool {
        !self.allow_direct
    }

    pub(crate) fn trusts(&self, peer: IpAddr) -> bool {
        // A dual-stack socket shows IPv4 peers as ::ffff:a.b.c.d.
        self.from.iter().any(|network| network.contains(&peer.to_canonical()))
    }
}
