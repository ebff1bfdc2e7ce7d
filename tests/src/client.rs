//! A rustls client whose offer a test sets. It keeps its tickets, and takes any server certificate.

use std::sync::{Arc, Mutex};

use handclasp::{Cipher, Group, Version};
use rustls::client::{
    ClientSessionMemoryCache, ClientSessionStore, KeyShareSelection, KeyShareSelector, ResolvesClientCert,
    Resumption, Tls12ClientSessionValue, Tls13ClientSessionValue,
};
use rustls::crypto::{self, CryptoProvider, aws_lc_rs};
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ClientConnection, NamedGroup, SignatureScheme};

use crate::any_server::AnyServer;
use crate::pki::Leaf;

/// What a [`Client`] offers.
#[derive(Clone, Debug)]
pub struct Offer {
    pub versions: Vec<Version>,
    /// Only the first comes with a key share.
    pub groups: Vec<Group>,
    pub ciphers: Vec<Cipher>,
    /// Empty for all.
    pub schemes: Vec<SignatureScheme>,
    pub alpn: Vec<&'static str>,
}

impl Offer {
    pub fn only(version: Version) -> Self {
        Self { versions: vec![version], ..Self::default() }
    }

    pub fn groups(groups: &[Group]) -> Self {
        Self { groups: groups.to_vec(), ..Self::default() }
    }

    pub fn client(&self) -> Client {
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        let schemes =
            if self.schemes.is_empty() { algorithms.supported_schemes() } else { self.schemes.clone() };
        self.client_with(Arc::default(), Arc::new(AnyServer { algorithms, schemes }))
    }

    fn client_with(&self, wallet: Arc<Wallet>, verifier: Arc<AnyServer>) -> Client {
        let suite = |cipher: &Cipher| {
            aws_lc_rs::ALL_CIPHER_SUITES.iter().find(|s| u16::from(s.suite()) == cipher.code())
        };
        let group =
            |group: &Group| aws_lc_rs::ALL_KX_GROUPS.iter().find(|g| u16::from(g.name()) == group.code());
        let version =
            |version: &Version| rustls::ALL_VERSIONS.iter().find(|v| u16::from(v.version) == version.code());
        let provider = Arc::new(CryptoProvider {
            cipher_suites: self.ciphers.iter().filter_map(suite).copied().collect(),
            kx_groups: self.groups.iter().filter_map(group).copied().collect(),
            ..aws_lc_rs::default_provider()
        });
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&Vec::from_iter(self.versions.iter().filter_map(version).copied()))
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(wallet.clone());
        config.kx_selector = &FirstGroup;
        config.alpn_protocols = self.alpn.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        Client { config, wallet, verifier }
    }
}

impl Default for Offer {
    /// What a browser offers.
    fn default() -> Self {
        Self {
            versions: Version::ALL.to_vec(),
            groups: vec![Group::X25519MlKem768, Group::X25519, Group::Secp256r1, Group::Secp384r1],
            ciphers: Cipher::ALL.to_vec(),
            schemes: Vec::new(),
            alpn: Vec::new(),
        }
    }
}

/// Clones share their tickets and their certificate.
#[derive(Clone, Debug)]
pub struct Client {
    pub config: ClientConfig,
    wallet: Arc<Wallet>,
    verifier: Arc<AnyServer>,
}

impl Client {
    /// Presents `leaf` from now on, or nothing. The tickets stay. The key is not checked to match.
    pub fn present(&self, leaf: Option<&Leaf>) {
        let signer = |leaf: &Leaf| aws_lc_rs::sign::any_supported_type(&leaf.key()).unwrap();
        *self.wallet.0.lock().unwrap() =
            leaf.map(|leaf| Arc::new(CertifiedKey::new(leaf.chain.clone(), signer(leaf))));
    }

    pub fn presenting(self, leaf: &Leaf) -> Self {
        self.present(Some(leaf));
        self
    }

    /// Offers a ticket at every name for which `key` gives the same, as no honest client does.
    pub fn filing_tickets_under(mut self, key: fn(&str) -> &str) -> Self {
        self.config.resumption = Resumption::store(Arc::new(Jar(ClientSessionMemoryCache::new(256), key)));
        self
    }

    /// The same client, tickets and all, making another offer. Its signature schemes stay.
    pub fn offering(&self, offer: &Offer) -> Self {
        let mut other = offer.client_with(self.wallet.clone(), self.verifier.clone());
        other.config.resumption = self.config.resumption.clone();
        other
    }

    /// Starts a connection. An IP address as `name` means no SNI.
    pub fn start(&self, name: &str) -> ClientConnection {
        let mut connection =
            ClientConnection::new(self.config.clone().into(), name.to_owned().try_into().unwrap()).unwrap();
        connection.set_buffer_limit(None);
        connection
    }
}

impl Default for Client {
    fn default() -> Self {
        Offer::default().client()
    }
}

#[derive(Debug)]
struct FirstGroup;

impl KeyShareSelector for FirstGroup {
    fn select_key_shares(
        &self,
        _: Option<usize>,
        _: &[&'static dyn crypto::SupportedKxGroup],
    ) -> KeyShareSelection {
        KeyShareSelection::new().with(0)
    }
}

#[derive(Debug)]
struct Jar(ClientSessionMemoryCache, fn(&str) -> &str);

impl Jar {
    fn key(&self, name: &ServerName<'_>) -> ServerName<'static> {
        self.1(&name.to_str()).to_owned().try_into().unwrap()
    }
}

impl ClientSessionStore for Jar {
    fn set_kx_hint(&self, _: ServerName<'static>, _: NamedGroup) {}

    fn kx_hint(&self, _: &ServerName<'_>) -> Option<NamedGroup> {
        None
    }

    fn set_tls12_session(&self, name: ServerName<'static>, value: Tls12ClientSessionValue) {
        self.0.set_tls12_session(self.key(&name), value);
    }

    fn tls12_session(&self, name: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        self.0.tls12_session(&self.key(name))
    }

    fn remove_tls12_session(&self, name: &ServerName<'static>) {
        self.0.remove_tls12_session(&self.key(name));
    }

    fn insert_tls13_ticket(&self, name: ServerName<'static>, value: Tls13ClientSessionValue) {
        self.0.insert_tls13_ticket(self.key(&name), value);
    }

    fn take_tls13_ticket(&self, name: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.0.take_tls13_ticket(&self.key(name))
    }
}

#[derive(Debug, Default)]
struct Wallet(Mutex<Option<Arc<CertifiedKey>>>);

impl ResolvesClientCert for Wallet {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.lock().unwrap().clone()
    }

    fn has_certs(&self) -> bool {
        true
    }
}
