//! The stage in which a CA validates a name by TLS-ALPN-01 (RFC 8737).
//!
//! It shares nothing with the negotiation: it has no way to make a session or a ticket, so its only end is a failure.

use std::sync::LazyLock;

use rustls_pki_types::CertificateDer;

use super::fault::Fault;
use super::negotiation::version_and_group;
use super::{FailureKind, Port};
use crate::base::name::Hostname;
use crate::base::profile::Profile;
use crate::base::time::{Moment, unix_seconds};
use crate::config::ListenerMode;
use crate::pki::key_files::KeyPair;
use crate::policy::PortState;
use crate::tls::{
    self, Alert, CaNames, Callbacks, CertificateAlert, Credential, Proof, Providers, Records, Settings,
    Shared, Tls,
};
use crate::wire::hello::ClientHello;

#[derive(Debug)]
pub(super) struct AcmeValidation(Records);

impl AcmeValidation {
    /// The challenge's certificate if `hello` is a validation that is pending, and none if it is an ordinary client's.
    pub(super) fn recognise(
        hello: &ClientHello<'_>,
        sni: Option<&Hostname>,
        port: &Port,
        state: &PortState,
    ) -> Result<Option<KeyPair>, Fault> {
        if !state.answers_challenges || !hello.alpn().eq([PROTOCOL]) {
            return Ok(None);
        }
        let pending = sni.and_then(|name| port.hooks().challenges.get(name));
        // Its backend may have an ACME client of its own.
        let is_passed_on =
            || state.routes.find(sni).is_some_and(|route| route.listener.mode() == ListenerMode::Passthrough);
        match pending.is_some() || is_passed_on() {
            true => Ok(pending),
            false => Err(Fault::with_alert(FailureKind::NoCommonAlpn, Alert::NoApplicationProtocol)
                .because("no ACME challenge is pending for that name")),
        }
    }

    pub(super) fn start(hello: &ClientHello<'_>, certificate: KeyPair, now: Moment) -> Result<Self, Fault> {
        // Not the port's, which a CA may be unable to meet. It carries no data, and RFC 8737 section 4 asks only for TLS 1.2.
        static TERMS: LazyLock<(Providers, Profile)> =
            LazyLock::new(|| (Providers::new(&Profile::intermediate()), Profile::intermediate()));
        let (providers, profile) = &*TERMS;
        let (_, group) = version_and_group(hello, profile)?;
        let settings = Settings {
            providers,
            group,
            compress: None,
            versions: profile.versions(),
            record_limit: hello.record_limit(),
            alpn: vec![PROTOCOL.into()],
            our_suite_order: true,
            skips_early_data: false,
            key_log: None,
            exporter: None,
        };
        Ok(Self(settings.start(&Shared::new(Answers { certificate, no_names: CaNames::default(), now }))?))
    }

    /// Whatever data comes is discarded.
    pub(super) fn receive(&mut self, bytes: &mut [u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let outcome = self.0.receive(bytes, out, &mut |_| {});
        if self.0.standing().is_handshaking() {
            return Ok(outcome?);
        }
        if outcome.is_ok() {
            self.0.close(out)?;
        }
        Err(FailureKind::AcmeChallenge.into())
    }

    pub(super) fn buffered(&self) -> usize {
        self.0.buffered()
    }
}

struct Answers {
    certificate: KeyPair,
    no_names: CaNames,
    now: Moment,
}

impl std::fmt::Debug for Answers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.certificate.fmt(f)
    }
}

impl Callbacks for Answers {
    fn credential(&self, server_name: Option<&str>) -> Option<&Credential> {
        let name = Hostname::normalize(server_name?.as_bytes()).ok()?;
        self.certificate.covers(&name).then(|| self.certificate.credential(self.now.wall()))
    }

    fn asks_for_certificate(&self) -> bool {
        false
    }

    fn requires_certificate(&self) -> bool {
        false
    }

    fn ca_names(&self) -> &CaNames {
        &self.no_names
    }

    fn verify_chain(&self, _: Vec<CertificateDer<'static>>) -> Result<(), CertificateAlert> {
        Err(CertificateAlert::UnknownCa)
    }

    fn verify_possession(&self, _: &CertificateDer<'_>, proof: &Proof<'_>) -> Result<(), tls::Error> {
        proof.verify(None)
    }

    fn has_tickets(&self) -> bool {
        false
    }

    fn ticket_lifetime(&self) -> u32 {
        0
    }

    fn seal_ticket(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn open_ticket(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn unix_seconds(&self) -> u64 {
        unix_seconds(self.now.wall())
    }
}

const PROTOCOL: &[u8] = b"acme-tls/1";
