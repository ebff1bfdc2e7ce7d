//! What the simulated clients offer, whom they trust, who they are and the tickets they hold.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use rustls::client::{
    ClientSessionStore, KeyShareSelection, KeyShareSelector, PostQuantumAndClassical, ResolvesClientCert,
    Resumption, Tls12ClientSessionValue, Tls13ClientSessionValue,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, NamedGroup, SignatureScheme};

use super::any_server::AnyServer;
use super::names::{find_cipher, find_group};
use crate::Usage;

/// A population of TLS clients. Its tickets, and its place among names and credentials, last from run to run.
#[derive(Debug)]
pub struct Client {
    config: ClientConfig,
    shared: Vec<NamedGroup>,
    names: Vec<ServerName<'static>>,
    credentials: Vec<Credential>,
    resume: f64,
    connections: AtomicUsize,
    newcomers: AtomicUsize,
    returning: Mutex<VecDeque<Arc<Visitor>>>,
}

impl Client {
    /// Checks the offer and prepares it.
    pub fn new(offer: Offer) -> Result<Self> {
        Self::prepare(offer).map_err(|fault| Usage::new(fault).into())
    }

    fn prepare(offer: Offer) -> Result<Self> {
        ensure!((0.0..=1.0).contains(&offer.resume), "the share of resumptions must be from 0 to 1");
        ensure!(!offer.names.is_empty(), "at least one server name is needed");
        ensure!(offer.alpn.iter().all(|p| (1..=255).contains(&p.len())), "an ALPN name has 1 to 255 bytes");
        let names = offer.names.iter().map(|name| {
            ServerName::try_from(name.clone())
                .map_err(|_| anyhow!("{name:?} is not a hostname or IP address"))
        });
        let names = names.collect::<Result<_>>()?;

        let provider = provider(&offer)?;
        let selection = key_shares(offer.shares.as_deref(), &provider.kx_groups)?;
        let groups = provider.kx_groups.iter().enumerate();
        let shared =
            groups.filter(|(at, _)| selection.with(*at) == selection).map(|(_, g)| g.name()).collect();
        let algorithms = provider.signature_verification_algorithms;
        let versions = [&TLS13, &TLS12].into_iter().filter(|version| {
            provider.cipher_suites.iter().any(|suite| suite.version() == *version)
                && provider.kx_groups.iter().any(|group| group.usable_for_version(version.version))
        });
        let versions: Vec<_> = versions.collect();
        ensure!(
            !versions.is_empty(),
            "no TLS version fits these groups and cipher suites; ML-KEM groups need TLS 1.3"
        );
        let builder =
            ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&versions)?;
        let mut config = match offer.trust {
            Trust::Roots(certificates) => {
                let verifier = handclasp_upstream::Verifier::new(certificates);
                ensure!(!verifier.is_empty(), "there is no usable CA certificate to verify the server with");
                builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
            }
            Trust::Anyone => {
                let verifier = AnyServer { algorithms, schemes: algorithms.supported_schemes() };
                builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
            }
        }
        .with_no_client_auth();
        // rustls wants a static reference; this is eight bytes for each `Client`.
        config.kx_selector = Box::leak(Box::new(FixedShares(selection)));
        config.enable_sni = offer.send_sni;
        config.alpn_protocols = offer.alpn.into_iter().map(String::into_bytes).collect();
        Ok(Self {
            config,
            shared,
            names,
            credentials: offer.credentials,
            resume: offer.resume,
            connections: AtomicUsize::new(0),
            newcomers: AtomicUsize::new(0),
            returning: Mutex::default(),
        })
    }

    /// Starts the next connection, with a ticket if one is due and one is at hand.
    pub(super) fn connect(&self) -> Result<(ClientConnection, Arc<Visitor>), rustls::Error> {
        let turn = self.connections.fetch_add(1, Relaxed) as f64;
        let resumption_due = ((turn + 1.0) * self.resume).floor() > (turn * self.resume).floor();
        let visitor =
            resumption_due.then(|| self.returning.lock().pop_front()).flatten().unwrap_or_else(|| {
                let turn = self.newcomers.fetch_add(1, Relaxed);
                Arc::new(Visitor {
                    name: self.names[turn % self.names.len()].clone(),
                    credential: turn
                        .checked_rem(self.credentials.len())
                        .map(|at| self.credentials[at].clone()),
                    session: Mutex::default(),
                    was_asked: AtomicBool::new(false),
                    presented: AtomicBool::new(false),
                })
            });
        visitor.was_asked.store(false, Relaxed);
        visitor.presented.store(false, Relaxed);
        let mut config = self.config.clone();
        config.resumption = Resumption::store(visitor.clone());
        config.client_auth_cert_resolver = visitor.clone();
        Ok((ClientConnection::new(config.into(), visitor.name.clone())?, visitor))
    }

    /// Keeps a visitor that holds a ticket, for a later resumption.
    pub(super) fn remember(&self, visitor: &Arc<Visitor>) {
        if self.resume == 0.0 || visitor.session.lock().is_none() {
            return;
        }
        let mut returning = self.returning.lock();
        if returning.len() == MAX_TICKETS {
            returning.pop_front();
        }
        returning.push_back(visitor.clone());
    }

    pub(super) fn shares(&self, group: NamedGroup) -> bool {
        self.shared.contains(&group)
    }
}

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
pub struct Offer {
    /// The names to ask for and verify, in turn.
    pub names: Vec<String>,
    pub send_sni: bool,
    pub trust: Trust,
    /// `None` offers both.
    pub version: Option<Version>,
    /// The groups listed as supported, in order.
    pub groups: Vec<String>,
    /// The groups that get a key share. `None` is the first post-quantum and the first classical one.
    pub shares: Option<Vec<String>>,
    /// OpenSSL or IANA names. Empty offers all.
    pub ciphers: Vec<String>,
    pub alpn: Vec<String>,
    /// The share of connections that present a ticket, from 0 to 1.
    pub resume: f64,
    /// Used in turn: none repeats until all have been used.
    pub credentials: Vec<Credential>,
}

impl Offer {
    /// What a current browser lists.
    pub const DEFAULT_GROUPS: [&str; 4] = ["X25519MLKEM768", "X25519", "secp256r1", "secp384r1"];

    /// Full handshakes for `name`, with no client certificate.
    pub fn new(name: &str, trust: Trust) -> Self {
        Self {
            names: vec![name.to_owned()],
            send_sni: true,
            trust,
            version: None,
            groups: Self::DEFAULT_GROUPS.map(String::from).into(),
            shares: None,
            ciphers: Vec::new(),
            alpn: Vec::new(),
            resume: 0.0,
            credentials: Vec::new(),
        }
    }
}

/// Which servers a client accepts.
#[derive(Clone, Debug)]
pub enum Trust {
    Roots(Vec<CertificateDer<'static>>),
    /// Any certificate. The handshake's signature is still checked.
    Anyone,
}

/// A TLS version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Version {
    #[value(name = "1.2", alias = "TLSv1.2")]
    Tls12,
    #[value(name = "1.3", alias = "TLSv1.3")]
    Tls13,
}

/// A client's certificate chain and key.
#[derive(Clone, Debug)]
pub struct Credential(Arc<CertifiedKey>);

impl Credential {
    /// Takes a certificate that was issued in memory.
    pub fn issued(identity: &crate::pki::Identity) -> Result<Self> {
        Self::issued_under(identity, None)
    }

    /// The same, to be sent with the intermediate that issued it.
    pub fn issued_under(
        identity: &crate::pki::Identity,
        issuer: Option<&crate::pki::Identity>,
    ) -> Result<Self> {
        Self::new(
            [identity].into_iter().chain(issuer).map(|each| each.cert.clone()).collect(),
            identity.key(),
        )
    }

    /// Reads a chain and its key, whose files may be one and the same.
    pub fn read(cert_file: &Path, key_file: &Path) -> Result<Self> {
        let (chain, key) = handclasp::files::read_chain_and_key(cert_file, key_file)?;
        Self::new(chain, key).with_context(|| format!("cannot use {}", cert_file.display()))
    }

    fn new(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<Self> {
        Ok(Self(CertifiedKey::from_der(chain, key, &default_provider())?.into()))
    }
}

/// One simulated client. rustls resumes only with the very resolver that made the session, so one
/// object is both its certificate resolver and its ticket store.
#[derive(Debug)]
pub(super) struct Visitor {
    pub(super) name: ServerName<'static>,
    credential: Option<Credential>,
    session: Mutex<Option<Session>>,
    was_asked: AtomicBool,
    presented: AtomicBool,
}

impl Visitor {
    /// Whether the server asked for a certificate on this connection.
    pub(super) fn was_asked(&self) -> bool {
        self.was_asked.load(Relaxed)
    }

    /// Whether the server asked for its certificate on this connection, and got one.
    pub(super) fn presented_certificate(&self) -> bool {
        self.presented.load(Relaxed)
    }
}

impl ResolvesClientCert for Visitor {
    fn resolve(&self, _: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked.store(true, Relaxed);
        let Credential(key) = self.credential.as_ref()?;
        self.presented.store(key.key.choose_scheme(schemes).is_some(), Relaxed);
        Some(key.clone())
    }

    fn has_certs(&self) -> bool {
        self.credential.is_some()
    }
}

impl ClientSessionStore for Visitor {
    fn set_kx_hint(&self, _: ServerName<'static>, _: NamedGroup) {}

    fn kx_hint(&self, _: &ServerName<'_>) -> Option<NamedGroup> {
        None
    }

    fn set_tls12_session(&self, _: ServerName<'static>, value: Tls12ClientSessionValue) {
        *self.session.lock() = Some(Session::Tls12(value));
    }

    fn tls12_session(&self, _: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        match &*self.session.lock() {
            Some(Session::Tls12(value)) => Some(value.clone()),
            _ => None,
        }
    }

    fn remove_tls12_session(&self, _: &ServerName<'static>) {
        self.session.lock().take_if(|session| matches!(session, Session::Tls12(_)));
    }

    fn insert_tls13_ticket(&self, _: ServerName<'static>, value: Tls13ClientSessionValue) {
        *self.session.lock() = Some(Session::Tls13(value));
    }

    fn take_tls13_ticket(&self, _: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        match self.session.lock().take_if(|session| matches!(session, Session::Tls13(_))) {
            Some(Session::Tls13(value)) => Some(value),
            _ => None,
        }
    }
}

#[derive(Debug)]
enum Session {
    Tls12(Tls12ClientSessionValue),
    Tls13(Tls13ClientSessionValue),
}

#[derive(Debug)]
struct FixedShares(KeyShareSelection);

impl KeyShareSelector for FixedShares {
    fn select_key_shares(&self, _: Option<usize>, _: &[&'static dyn SupportedKxGroup]) -> KeyShareSelection {
        self.0
    }
}

fn provider(offer: &Offer) -> Result<CryptoProvider> {
    let mut provider = default_provider();
    provider.kx_groups.clear();
    for name in &offer.groups {
        let group = find_group(name)?;
        ensure!(provider.kx_groups.iter().all(|g| g.name() != group.name()), "{name} is offered twice");
        provider.kx_groups.push(group);
    }
    if !offer.ciphers.is_empty() {
        provider.cipher_suites = offer.ciphers.iter().map(|name| find_cipher(name)).collect::<Result<_>>()?;
    }
    if let Some(version) = offer.version {
        provider.cipher_suites.retain(|suite| suite.tls13().is_some() == (version == Version::Tls13));
    }
    Ok(provider)
}

fn key_shares(
    names: Option<&[String]>,
    offered: &[&'static dyn SupportedKxGroup],
) -> Result<KeyShareSelection> {
    let Some(names) = names else {
        return Ok(PostQuantumAndClassical.select_key_shares(None, offered));
    };
    names.iter().try_fold(KeyShareSelection::new(), |selection, name| {
        let group = find_group(name)?.name();
        let at = offered.iter().position(|offered| offered.name() == group);
        Ok(selection
            .with(at.with_context(|| format!("{name} is shared but is not among the groups offered"))?))
    })
}

/// Bounds memory when full handshakes bring in tickets faster than resumptions spend them.
const MAX_TICKETS: usize = 4096;
