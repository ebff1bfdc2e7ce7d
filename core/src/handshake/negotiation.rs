//! The stage that rustls runs: our choices go in at its start, and our verdict comes out at its end.

use super::context::Context;
use super::fault::Fault;
use super::session::{Negotiated, Session};
use super::tracker::Tracker;
use super::{Arrival, Connection, Failure, FailureKind, first_flight};
use crate::base::algorithm::{Cipher, Group, Version};
use crate::base::profile::Profile;
use crate::base::time::Moment;
use crate::config::ListenerMode;
use crate::pki::key_files::KeyPair;
use crate::policy::{NoCertificate, Offer, Route};
use crate::tls::{Alert, HandshakeKind, Records, Settings, Shared};
use crate::wire::hello::{ClientHello, HelloReader};

#[derive(Debug)]
pub(super) struct Negotiation {
    records: Records,
    context: Shared<Context>,
    version: Version,
    group: Group,
    certificate: KeyPair,
    /// How many bytes have passed, both ways.
    exchanged: usize,
}

pub(super) enum Outcome {
    Pending(Box<Tracker>, Box<Negotiation>),
    Done(Connection),
}

/// What the embedder chose at the pause.
#[derive(Debug, Default)]
pub(super) struct Overrides {
    pub(super) certificate: Option<KeyPair>,
    pub(super) alpn: Option<Vec<Vec<u8>>>,
}

impl Negotiation {
    /// Chooses version, certificate and group under the port's state of now, not that of before the pause.
    pub(super) fn start(
        arrival: Arrival,
        hello: &HelloReader,
        overrides: Overrides,
        now: Moment,
    ) -> Result<Box<Self>, Fault> {
        let (hello, state) = (hello.parse()?, arrival.port().peek());
        let route = first_flight::route_again(&state, &arrival)?;
        if route.listener.mode() != ListenerMode::Terminate {
            return Err(FailureKind::WrongMode.into());
        }
        let (version, group) = version_and_group(&hello, &state.profile)?;
        let offer = Offer::new(&hello, version, &state.profile);
        let certificate = certificate(route, &arrival, overrides.certificate, &offer, now)?;
        let alpn = overrides.alpn.unwrap_or_else(|| route.listener.alpn().map(Vec::from).collect());
        let settings = Settings {
            providers: &state.providers,
            group,
            min_version: state.profile.min_version(),
            alpn,
            // A client that lists ChaCha20 first has no AES instructions. The order of TLS 1.2 suites is the operator's.
            our_suite_order: version == Version::Tls12
                || hello.suites().next() != Some(Cipher::ChaCha20Poly1305.code()),
            skips_early_data: version == Version::Tls13 && hello.offers_early_data(),
            key_log: arrival.port().hooks().key_log(),
        };
        let context =
            Shared::new(Context::new(arrival, &state, route, certificate.credential(), version, now));
        Ok(Box::new(Self {
            records: settings.start(&context)?,
            context,
            version,
            group,
            certificate,
            exchanged: 0,
        }))
    }

    pub(super) fn receive(
        mut self: Box<Self>,
        tracker: Box<Tracker>,
        bytes: &mut [u8],
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Result<Outcome, Failure> {
        let (sent_before, mut plaintext) = (out.len(), Vec::new());
        self.context.prepare(now, self.records.handshake_kind());
        let result = self.records.receive(bytes, out, &mut |data| plaintext.extend_from_slice(data));
        self.exchanged += bytes.len() + (out.len() - sent_before);
        if self.records.is_handshaking() {
            return match result {
                Ok(()) => Ok(Outcome::Pending(tracker, self)),
                Err(error) => Err(tracker.fail(self.context.explain(error), out)),
            };
        }
        match self.admit(&tracker, now) {
            Ok(session) => {
                tracker.establish(&session);
                // An error now lies in the data behind the handshake, and is the connection's to report.
                Ok(Outcome::Done(Connection::new(self.records, session, plaintext, result.err())))
            }
            Err(fault) => {
                // rustls has no alert for this point. Withhold its last flight, with the ticket, and close.
                out.truncate(sent_before);
                Err(tracker.fail(fault, out))
            }
        }
    }

    pub(super) fn awaits_second_hello(&self) -> bool {
        self.records.handshake_kind() == Some(HandshakeKind::Retried) && !self.context.retried()
    }

    pub(super) fn buffered(&self) -> usize {
        self.records.buffered() + self.context.buffered(self.exchanged)
    }

    /// Judges the finished handshake by what rustls reports, under the port's state of now.
    fn admit(&self, tracker: &Tracker, now: Moment) -> Result<Session, Fault> {
        let (tls, state) = (&self.records, tracker.port.peek());
        let resumed = tls.handshake_kind() == Some(HandshakeKind::Resumed);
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
        if first_flight::route(&state, arrival.sni()).is_err() {
            return Err(if state.open { FailureKind::PolicyChanged } else { FailureKind::PortRemoved }.into());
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
            hello_retry: self.context.retried(),
            certificate: (!resumed).then(|| self.certificate.fingerprint()),
            verdict,
            presented: chain.into(),
            handshake_time: now.instant().saturating_duration_since(tracker.started),
        };
        Ok(Session::new(negotiated))
    }
}

fn version_and_group(hello: &ClientHello<'_>, profile: &Profile) -> Result<(Version, Group), Fault> {
    let refuse = |kind| Err(Fault::with_alert(kind, Alert::HandshakeFailure));
    let Some(version) = hello.version().filter(|version| *version >= profile.min_version()) else {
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
    supplied: Option<KeyPair>,
    offer: &Offer,
    now: Moment,
) -> Result<KeyPair, Fault> {
    let chosen = match supplied {
        Some(pair) => offer.fit(pair.key_type()).map(|_| pair).ok_or(NoCertificate::Unusable),
        None => route.certificates.choose(arrival.sni(), offer, now.wall()).map(|(pair, _)| pair.clone()),
    };
    chosen.map_err(|why| match why {
        NoCertificate::UnknownName => Fault::with_alert(FailureKind::UnknownName, Alert::UnrecognisedName),
        NoCertificate::Unusable => {
            Fault::with_alert(FailureKind::NoUsableCertificate, Alert::HandshakeFailure)
        }
    })
}
