//! The stage that rustls runs: our choices go in at its start, and our verdict comes out at its end.

use std::net::IpAddr;
use std::sync::Arc;

use super::context::Context;
use super::fault::Fault;
use super::session::{Negotiated, Session};
use super::tracker::Tracker;
use super::{Arrival, Connection, FailureKind, routing};
use crate::base::algorithm::{Cipher, Group, Version};
use crate::base::pool::SignerPool;
use crate::base::profile::Profile;
use crate::base::time::Moment;
use crate::config::ListenerMode;
use crate::pki::key_files::{KeyPair, KeyType};
use crate::policy::{NoCertificate, Offer, Route};
use crate::tls::{
    self, Alert, Callbacks, Exporter, HandshakeKind, RandomBytes, Records, Settings, Shared, Tls,
};
use crate::wire::hello::{ClientHello, HelloReader};

#[derive(Debug)]
pub(super) struct Negotiation<T = Records> {
    tls: T,
    context: Shared<Context>,
    random: RandomBytes,
    version: Version,
    group: Group,
    exporter: Option<Arc<Exporter>>,
    is_quic: bool,
    /// How many bytes have passed, both ways.
    exchanged: usize,
}

/// What rustls made of some bytes.
#[derive(Default)]
pub(super) struct Fed {
    /// Data that came behind the client's last flight.
    plaintext: Vec<u8>,
    error: Option<tls::Error>,
}

/// A negotiation after one step, whose answer the peer has yet to be sent.
pub(super) struct Withheld {
    pub(super) negotiation: Box<Negotiation>,
    pub(super) fed: Fed,
    pub(super) answer: Vec<u8>,
}

/// What the embedder chose at the pause.
#[derive(Debug, Default)]
pub(super) struct Overrides {
    pub(super) certificate: Option<KeyPair>,
    pub(super) alpn: Option<Vec<Vec<u8>>>,
    pub(super) local_address: Option<IpAddr>,
}

impl Fed {
    pub(super) fn buffered(&self) -> usize {
        self.plaintext.capacity()
    }

    /// rustls must then be given nothing more.
    pub(super) fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub(super) fn append(&mut self, next: Self) {
        self.plaintext.extend(next.plaintext);
        self.error = next.error;
    }
}

impl<T: Tls> Negotiation<T> {
    /// Chooses version, certificate and group under the port's state of now, not that of before the pause.
    fn choose(
        arrival: Arrival,
        hello: &HelloReader,
        overrides: Overrides,
        now: Moment,
        start: impl FnOnce(Settings<'_>, &Shared<Context>) -> Result<T, tls::Error>,
    ) -> Result<Box<Self>, Fault> {
        let (is_quic, hello, state) = (hello.is_bare(), hello.parse()?, arrival.port().peek());
        let route = routing::route_again(&state, &arrival)?;
        if route.listener.mode() != ListenerMode::Terminate {
            return Err(FailureKind::WrongMode.into());
        }
        let (version, group) = version_and_group(&hello, &state.profile)?;
        if is_quic && version != Version::Tls13 {
            return Err(Fault::with_alert(FailureKind::NoCommonVersion, Alert::ProtocolVersion));
        }
        let offer = Offer::new(&hello, version, &state.profile);
        let certificate = certificate(route, &arrival, &overrides, &offer, now)?;
        let alpn = overrides.alpn.unwrap_or_else(|| route.listener.alpn().map(Vec::from).collect());
        let key_log = arrival.port().hooks().key_log();
        let exporter = route.listener.exports_keys().then(|| Exporter::new(key_log.clone()));
        let binding = if is_quic { route.binding.over_quic() } else { route.binding };
        let context = Shared::new(Context::new(arrival, &state, binding, certificate, version, now));
        let settings = Settings {
            providers: &state.providers,
            group,
            compress: hello.offers_compression().then(|| context.certificate().credential(now.wall())),
            versions: state.profile.versions(),
            record_limit: hello.record_limit(),
            alpn,
            // A client that lists ChaCha20 first has no AES instructions. The order of TLS 1.2 suites is the operator's.
            our_suite_order: version == Version::Tls12
                || hello.suites().next() != Some(Cipher::ChaCha20Poly1305.code()),
            skips_early_data: version == Version::Tls13 && hello.offers_early_data(),
            key_log,
            exporter: exporter.clone(),
        };
        Ok(Box::new(Self {
            tls: start(settings, &context)?,
            context,
            random: RandomBytes::EMPTY,
            version,
            group,
            exporter,
            is_quic,
            exchanged: 0,
        }))
    }

    /// Judges the finished handshake by what rustls reports, under the port's state of now.
    pub(super) fn admit(&self, tracker: &Tracker, now: Moment) -> Result<Session, Fault> {
        let (tls, state) = (self.tls.standing(), tracker.port.peek());
        let resumed = self.has_resumed();
        let suite = tls.suite();
        let cipher = state.profile.ciphers().find(|cipher| Some(cipher.code()) == suite);
        // TLS 1.2 resumes without a key exchange.
        let group = tls.exchanged_keys().then_some(self.group);
        let group_allowed =
            group.is_none_or(|group| state.profile.groups().any(|rank| rank.contains(&group)));
        let Some(cipher) = cipher.filter(|_| group_allowed) else {
            return Err(FailureKind::PolicyChanged.into());
        };
        let arrival = self.context.arrival();
        if let Err(Fault { kind, .. }) = routing::route_again(&state, arrival) {
            return Err(
                if kind == FailureKind::PortRemoved { kind } else { FailureKind::PolicyChanged }.into()
            );
        }

        let chain = tls.peer_chain();
        let verdict = self.context.verdict(&state.clients, chain, resumed, now)?;
        let negotiated = Negotiated {
            arrival: arrival.clone(),
            version: self.version,
            cipher,
            group,
            alpn: tls.alpn().map(Box::from),
            resumed,
            is_quic: self.is_quic,
            hello_retry: self.context.retried(),
            certificate: self.context.certificate().clone(),
            exporter: self.exporter.clone(),
            verdict,
            presented: chain.into(),
            handshake_time: now.instant().saturating_duration_since(tracker.started),
        };
        Ok(Session::new(negotiated))
    }

    /// The same once hooks have agreed to the session that they were `shown`, since a revocation may have come meanwhile.
    pub(super) fn admit_again(
        &self,
        shown: &Session,
        tracker: &Tracker,
        now: Moment,
    ) -> Result<Session, Fault> {
        let session = self.admit(tracker, now)?;
        match session.client().status() == shown.client().status() {
            true => Ok(session),
            false => Err(FailureKind::PolicyChanged.into()),
        }
    }

    fn has_resumed(&self) -> bool {
        self.tls.standing().kind() == Some(HandshakeKind::Resumed)
    }
}

#[cfg(feature = "quic")]
impl Negotiation<tls::Messages> {
    pub(super) fn over_quic(
        arrival: Arrival,
        hello: &HelloReader,
        overrides: Overrides,
        parameters: Vec<u8>,
        now: Moment,
    ) -> Result<Box<Self>, Fault> {
        let this = Self::choose(arrival, hello, overrides, now, |settings, context| {
            settings.start_quic(context, parameters)
        })?;
        match this.context.certificate().pool() {
            Some(_) => {
                Err(Fault::from(FailureKind::SignerFailed).because("a QUIC handshake cannot wait for one"))
            }
            None => Ok(this),
        }
    }

    /// Says whether the client's last flight has come.
    pub(super) fn feed(&mut self, bytes: &[u8], now: Moment) -> Result<bool, Fault> {
        self.context.prepare(now, self.tls.standing().kind());
        self.exchanged += bytes.len();
        match self.random.lend(|| self.tls.receive(bytes)) {
            Ok(()) => Ok(!self.tls.standing().is_handshaking()),
            Err(error) => Err(Fault { rustls_alert: self.tls.alert(), ..self.context.explain(error) }),
        }
    }

    pub(super) fn answer(&mut self, out: &mut tls::Flights) {
        self.tls.answer(out);
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.tls.is_encrypted()
    }

    /// rustls does not say how much of an unfinished message it holds, so all that has come is counted.
    pub(super) fn buffered(&self) -> usize {
        self.exchanged + self.context.buffered(self.exchanged)
    }
}

impl Negotiation {
    pub(super) fn start(
        arrival: Arrival,
        hello: &HelloReader,
        overrides: Overrides,
        now: Moment,
    ) -> Result<Box<Self>, Fault> {
        Self::choose(arrival, hello, overrides, now, |settings, context| settings.start(context))
    }

    /// Where to [feed](Negotiation::feed) it, if that may come to a signature that blocks.
    pub(super) fn pool(&self) -> Option<&SignerPool> {
        self.context.certificate().pool().filter(|_| self.may_sign())
    }

    /// Its context, if its key signs on this thread and takes as long as many other steps.
    pub(super) fn slow_signer(&self) -> Option<Shared<Context>> {
        let is_quick = matches!(self.context.certificate().key_type(), KeyType::EcdsaP256 | KeyType::Ed25519);
        (!is_quick && self.may_sign()).then(|| self.context.clone())
    }

    pub(super) fn version(&self) -> Version {
        self.version
    }

    pub(super) fn feed(&mut self, bytes: &mut [u8], now: Moment, out: &mut Vec<u8>) -> Fed {
        let (sent_before, mut plaintext) = (out.len(), Vec::new());
        self.context.prepare(now, self.tls.standing().kind());
        let result =
            self.random.lend(|| self.tls.receive(bytes, out, &mut |data| plaintext.extend_from_slice(data)));
        self.exchanged += bytes.len() + (out.len() - sent_before);
        Fed { plaintext, error: result.err() }
    }

    /// Whether the client's last flight has come. An error then lies in the data behind it, and stays in `fed`.
    pub(super) fn is_finished(&self, fed: &mut Fed) -> Result<bool, Fault> {
        match self.tls.standing().is_handshaking() {
            true => fed.error.take().map_or(Ok(false), |error| Err(self.context.explain(error))),
            false => Ok(true),
        }
    }

    pub(super) fn into_connection(self, session: Session, fed: Fed) -> Connection {
        Connection::new(self.tls, session, fed.plaintext, fed.error)
    }

    pub(super) fn awaits_second_hello(&self) -> bool {
        self.tls.standing().kind() == Some(HandshakeKind::Retried) && !self.context.retried()
    }

    /// Whether the client's next bytes may need work that has lanes: a second hello, a certificate and its proof, or
    /// TLS 1.2's share.
    pub(super) fn gains_in_batch(&self) -> bool {
        let has_share = || matches!(self.next_exchange(), Some(Group::X25519 | Group::Secp256r1));
        let may_prove = || self.context.asks_for_certificate() && !self.has_resumed();
        self.pool().is_none() && (self.awaits_second_hello() || has_share() || may_prove())
    }

    /// The group whose secret the client's next bytes may have us compute.
    pub(super) fn next_exchange(&self) -> Option<Group> {
        let is_next = match self.version {
            Version::Tls12 => {
                !self.may_sign() && !self.has_resumed() && !self.tls.standing().exchanged_keys()
            }
            Version::Tls13 => self.may_sign(),
        };
        is_next.then_some(self.group)
    }

    pub(super) fn may_sign(&self) -> bool {
        self.tls.standing().kind().is_none() || self.awaits_second_hello()
    }

    pub(super) fn buffered(&self) -> usize {
        self.tls.buffered() + self.context.buffered(self.exchanged)
    }
}

pub(super) fn version_and_group(
    hello: &ClientHello<'_>,
    profile: &Profile,
) -> Result<(Version, Group), Fault> {
    let refuse = |kind| Err(Fault::with_alert(kind, Alert::HandshakeFailure));
    let Some(version) =
        hello.version(profile.max_version()).filter(|version| *version >= profile.min_version())
    else {
        return Err(Fault::with_alert(FailureKind::NoCommonVersion, Alert::ProtocolVersion));
    };
    if !profile
        .ciphers()
        .any(|cipher| cipher.version() == version && hello.suites().any(|code| code == cipher.code()))
    {
        return refuse(FailureKind::NoCommonCipher);
    }
    match profile.choose_group(version, |group| hello.supports(group), |group| hello.has_share(group)) {
        Some(group) => Ok((version, group)),
        None => refuse(FailureKind::NoCommonGroup),
    }
}

fn certificate(
    route: &Route,
    arrival: &Arrival,
    overrides: &Overrides,
    offer: &Offer,
    now: Moment,
) -> Result<KeyPair, Fault> {
    let chosen = match &overrides.certificate {
        Some(pair) => {
            offer.fit(pair.key_type()).map(|_| pair.clone()).ok_or(NoCertificate::Unusable(pair.key_type()))
        }
        None => {
            let dialled =
                arrival.proxied_destination().map(|address| address.ip()).or(overrides.local_address);
            route.certificates.choose(arrival.sni(), dialled, offer, now.wall()).map(|(pair, _)| pair)
        }
    };
    chosen.map_err(|why| match why {
        NoCertificate::UnknownName => Fault::with_alert(FailureKind::UnknownName, Alert::UnrecognisedName),
        NoCertificate::Unusable(key) => {
            // TLS 1.2 would let any curve go with any hash, but aws-lc-rs does not sign so.
            let needs = match key {
                KeyType::EcdsaP256 => "ECDSA with SHA-256",
                KeyType::EcdsaP384 => "ECDSA with SHA-384",
                KeyType::EcdsaP521 => "ECDSA with SHA-512",
                KeyType::Ed25519 => "Ed25519",
                KeyType::Rsa => "RSA with SHA-256 or better",
                KeyType::MlDsa44 | KeyType::MlDsa65 | KeyType::MlDsa87 => "ML-DSA in TLS 1.3",
            };
            Fault::with_alert(FailureKind::NoUsableCertificate, Alert::HandshakeFailure).because(format_args!(
                "our {key} key signs only by {needs}, and the client lists no such signature or no cipher for it"
            ))
        }
    })
}
