//! Our answers to what rustls asks during one handshake. Who gets in, resumed or not, is decided here.

use std::sync::Arc;
use std::time::SystemTime;

use rustls_pki_types::CertificateDer;

use super::fault::Fault;
use super::{Arrival, FailureKind};
use crate::base::algorithm::Version;
use crate::base::name::Hostname;
use crate::base::sync::Mutex;
use crate::base::time::{Moment, unix_seconds};
use crate::config::ClientMode;
use crate::pki::key_files::KeyPair;
use crate::pki::validation::{Rejection, RejectionReason, Verdict};
use crate::pki::x509;
use crate::policy::ticket::{Binding, Claim};
use crate::policy::trust::{ClientPolicy, Judgement};
use crate::policy::{PortState, Resumption};
use crate::tls::{self, CaNames, Callbacks, CertificateAlert, Credential, HandshakeKind, Proof};

#[derive(Debug)]
pub(super) struct Context {
    arrival: Arrival,
    certificate: KeyPair,
    version: Version,
    /// The policy when the hello was accepted. It says whether to ask for a certificate; the current one judges.
    asking: Arc<ClientPolicy>,
    resumption: Option<Resumption>,
    binding: Binding,
    /// Never contended: rustls only asks for `Sync`.
    notes: Mutex<Notes>,
}

#[derive(Debug)]
struct Notes {
    now: SystemTime,
    /// What rustls reported before the bytes that it is now reading.
    kind: Option<HandshakeKind>,
    hellos: u8,
    tickets_tried: u8,
    /// The last ticket that opened. Anyone can replay one, so it counts only if the handshake did resume.
    ticket: Option<Judged>,
    /// The chain that the client sent in this handshake.
    presented: Option<Judged>,
    rejection: Option<Rejection>,
}

/// A chain, and what a policy made of it at some time.
#[derive(Debug)]
struct Judged {
    claim: Claim,
    judgement: Judgement,
    policy: Arc<ClientPolicy>,
    at: u64,
}

impl Context {
    pub(super) fn new(
        arrival: Arrival,
        state: &PortState,
        binding: Binding,
        certificate: KeyPair,
        version: Version,
        now: Moment,
    ) -> Self {
        let notes = Notes {
            now: now.wall(),
            kind: None,
            hellos: 0,
            tickets_tried: 0,
            ticket: None,
            presented: None,
            rejection: None,
        };
        Self {
            arrival,
            certificate,
            version,
            asking: state.clients.clone(),
            resumption: state.resumption.clone(),
            binding,
            notes: Mutex::new(notes),
        }
    }

    /// Call before handing rustls more bytes.
    pub(super) fn prepare(&self, now: Moment, kind: Option<HandshakeKind>) {
        let mut notes = self.notes.lock();
        (notes.now, notes.kind) = (now.wall(), kind);
    }

    /// The verdict on a finished handshake whose client has, by rustls's account, proved that `chain` is its own.
    pub(super) fn verdict(
        &self,
        policy: &Arc<ClientPolicy>,
        chain: &[CertificateDer<'static>],
        resumed: bool,
        now: Moment,
    ) -> Result<Verdict, Fault> {
        let notes = self.notes.lock();
        let earlier = if resumed { &notes.ticket } else { &notes.presented };
        match earlier {
            Some(earlier) if earlier.claim.chain == chain => {
                earlier.policy.remember(&earlier.judgement);
                if Arc::ptr_eq(&earlier.policy, policy) && earlier.at == unix_seconds(now.wall()) {
                    return Ok(earlier.judgement.verdict().clone());
                }
            }
            None if !resumed && chain.is_empty() => {}
            _ => {
                return Err(
                    Fault::from(FailureKind::Internal).because("rustls reports a chain that was not judged")
                );
            }
        }
        Ok(policy.judge(chain, now.wall())?.verdict().clone())
    }

    /// Puts our own reason in place of rustls's, where we were the cause.
    pub(super) fn explain(&self, error: tls::Error) -> Fault {
        let rejection = match error.kind() {
            tls::ErrorKind::NoCertificate => self
                .without_certificate()
                .or_else(|| Some(Rejection::new(RejectionReason::NoCertificate, &[]))),
            _ => self.notes.lock().rejection.take(),
        };
        rejection.map_or_else(|| error.into(), Fault::from)
    }

    pub(super) fn arrival(&self) -> &Arrival {
        &self.arrival
    }

    pub(super) fn certificate(&self) -> &KeyPair {
        &self.certificate
    }

    pub(super) fn has_opened_a_ticket(&self) -> bool {
        self.notes.lock().ticket.is_some()
    }

    pub(super) fn retried(&self) -> bool {
        self.notes.lock().hellos > 1
    }

    /// What is held once so many bytes are `exchanged`: the peer's chains, here and in rustls, and, where it is asked
    /// for a certificate, the whole transcript, which rustls keeps in a buffer that grows by doubling.
    pub(super) fn buffered(&self, exchanged: usize) -> usize {
        let notes = self.notes.lock();
        let chains = notes.ticket.iter().chain(&notes.presented).flat_map(|judged| &judged.claim.chain);
        let transcript = if self.asks_for_certificate() { 2 * exchanged } else { 0 };
        // The third copy is in the verdict.
        transcript + 3 * chains.map(|certificate| certificate.len()).sum::<usize>()
    }

    fn judge(
        &self,
        chain: Vec<CertificateDer<'static>>,
        since: u64,
        now: SystemTime,
    ) -> Result<Judged, Rejection> {
        let policy = self.arrival.port().peek().clients.clone();
        let judgement = policy.judge(&chain, now)?;
        let claim = Claim { since, verified: judgement.verdict().verified().is_some(), chain };
        Ok(Judged { claim, judgement, policy, at: unix_seconds(now) })
    }

    /// Why the current policy would refuse a client that sends no certificate.
    fn without_certificate(&self) -> Option<Rejection> {
        let now = self.notes.lock().now;
        self.arrival.port().peek().clients.judge(&[], now).err()
    }

    /// What a ticket issued now stands on. rustls issues it before we can ask whether the handshake resumed.
    fn basis<'a>(&self, notes: &'a Notes) -> Option<&'a Claim> {
        // TLS 1.2 renews a ticket in answer to the hello. Every other ticket follows a later flight of the client's.
        let resumed =
            notes.kind.map_or(self.version == Version::Tls12, |kind| kind == HandshakeKind::Resumed);
        if resumed { &notes.ticket } else { &notes.presented }.as_ref().map(|judged| &judged.claim)
    }
}

impl Callbacks for Context {
    fn credential(&self, server_name: Option<&str>) -> Option<&Credential> {
        let mut notes = self.notes.lock();
        notes.hellos += 1;
        // The listener was chosen by our reading of the name. If rustls read another, nothing may be served.
        let theirs = server_name.map(|name| Hostname::normalize(name.as_bytes())).transpose().ok()?;
        (theirs.as_ref() == self.arrival.sni()).then(|| self.certificate.credential(notes.now))
    }

    fn asks_for_certificate(&self) -> bool {
        self.asking.mode() != ClientMode::None
    }

    fn requires_certificate(&self) -> bool {
        self.without_certificate().is_some()
    }

    fn ca_names(&self) -> &CaNames {
        self.asking.hints()
    }

    fn verify_chain(&self, chain: Vec<CertificateDer<'static>>) -> Result<(), CertificateAlert> {
        let now = self.notes.lock().now;
        let (judged, mut notes) = (self.judge(chain, unix_seconds(now), now), self.notes.lock());
        match judged {
            Ok(judged) => notes.presented = Some(judged),
            Err(rejection) => return Err(notes.rejection.insert(rejection).alert()),
        }
        Ok(())
    }

    fn verify_possession(&self, leaf: &CertificateDer<'_>, proof: &Proof<'_>) -> Result<(), tls::Error> {
        proof.verify(x509::public_key(leaf)).inspect_err(|_| {
            let chain = std::slice::from_ref(leaf);
            self.notes.lock().rejection = Some(Rejection::new(RejectionReason::BadProofOfPossession, chain));
        })
    }

    fn unix_seconds(&self) -> u64 {
        unix_seconds(self.notes.lock().now)
    }

    fn has_tickets(&self) -> bool {
        self.resumption.is_some()
    }

    fn ticket_lifetime(&self) -> u32 {
        let notes = self.notes.lock();
        let age = self.basis(&notes).map_or(0, |claim| unix_seconds(notes.now).saturating_sub(claim.since));
        let lifetime = self.resumption.as_ref().map_or(0, |resumption| resumption.lifetime.as_secs());
        // In TLS 1.2, 0 would mean "no stated lifetime".
        u32::try_from(lifetime.saturating_sub(age)).unwrap_or(u32::MAX).max(1)
    }

    fn seal_ticket(&self, state: &[u8]) -> Option<Vec<u8>> {
        let (Resumption { keys, lifetime, .. }, notes) = (self.resumption.as_ref()?, self.notes.lock());
        let anonymous = Claim { since: unix_seconds(notes.now), verified: false, chain: Vec::new() };
        self.basis(&notes).unwrap_or(&anonymous).seal(state, &keys.ring(notes.now, *lifetime), &self.binding)
    }

    fn open_ticket(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (Resumption { keys, lifetime, not_before }, mut notes) =
            (self.resumption.as_ref()?, self.notes.lock());
        notes.tickets_tried = notes.tickets_tried.saturating_add(1);
        if notes.tickets_tried > MAX_TICKETS_TRIED {
            return None;
        }
        let (claim, state) = Claim::open(ticket, &keys.ring(notes.now, *lifetime), &self.binding)?;
        let valid = claim.since.saturating_sub(CLOCK_SKEW)..claim.since.saturating_add(lifetime.as_secs());
        if !valid.contains(&unix_seconds(notes.now)) || claim.since < *not_before {
            return None;
        }
        let judged = self.judge(claim.chain, claim.since, notes.now).ok()?;
        notes.ticket = Some(Some(judged).filter(|judged| judged.claim.verified == claim.verified)?);
        Some(state)
    }
}

/// Each may cost a chain verification, and a hello has room for hundreds.
const MAX_TICKETS_TRIED: u8 = 2;
/// In seconds: how far ahead of ours another replica's clock may be.
const CLOCK_SKEW: u64 = 60;
