//! What a ticket holds beyond rustls's state, which says nothing of policy or age.
//!
//! ```text
//! format (1) | key id (8) | nonce (12; 28 with `fips`) | encrypted( claim | rustls's state ) | tag (16)
//! claim: full handshake, Unix seconds (8) | verdict (1) | chain, each behind 2 bytes of length, then 0 0
//! ```

use rustls_pki_types::CertificateDer;

use super::keys::{KeyId, Ring};
use crate::base::cursor::Cursor;
use crate::base::name::HostPattern;
use crate::base::profile::Profile;
use crate::config::ClientMode;
use crate::tls::{NONCE_LENGTH, Sha256, TAG_LENGTH};

/// What the full handshake behind a ticket established.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    /// When it happened, in Unix seconds. Renewal copies it.
    pub(crate) since: u64,
    pub(crate) verified: bool,
    pub(crate) chain: Vec<CertificateDer<'static>>,
}

impl Claim {
    /// Gives `None` for a ticket that would exceed the size limit.
    pub(crate) fn seal(&self, state: &[u8], ring: &Ring, binding: &Binding) -> Option<Vec<u8>> {
        let chain_size: usize = self.chain.iter().map(|certificate| 2 + certificate.len()).sum();
        let size = HEADER + 8 + 1 + chain_size + 2 + state.len() + TAG_LENGTH;
        if size > MAX_TICKET || self.chain.iter().any(|certificate| certificate.is_empty()) {
            return None;
        }
        let key = ring.sealing();
        let mut ticket = Vec::with_capacity(size);
        ticket.push(FORMAT);
        ticket.extend(key.id);
        ticket.extend([0; NONCE_LENGTH]);
        ticket.extend(self.since.to_be_bytes());
        ticket.push(self.verified.into());
        for certificate in &self.chain {
            ticket.extend(u16::try_from(certificate.len()).ok()?.to_be_bytes());
            ticket.extend_from_slice(certificate);
        }
        ticket.extend([0, 0]);
        ticket.extend_from_slice(state);
        let (nonce, tag) = key.cipher.seal(&binding.0, &mut ticket[HEADER..])?;
        ticket[HEADER - NONCE_LENGTH..HEADER].copy_from_slice(&nonce);
        ticket.extend(tag);
        Some(ticket)
    }

    /// Gives the claim and rustls's state, if the ticket is ours and was sealed under `binding`.
    pub(crate) fn open(ticket: &[u8], ring: &Ring, binding: &Binding) -> Option<(Self, Vec<u8>)> {
        let mut outside = Cursor(ticket);
        outside.u8().filter(|format| *format == FORMAT && ticket.len() <= MAX_TICKET)?;
        let key = ring.find(outside.array()?)?;
        let nonce = outside.array()?;
        let mut sealed = zeroize::Zeroizing::new(outside.0.to_vec());
        let mut inside = Cursor(key.cipher.open(nonce, &binding.0, &mut sealed)?);

        let (since, verified) = (u64::from_be_bytes(inside.array()?), inside.u8()? == 1);
        let mut chain = Vec::new();
        while let certificate @ [_, ..] = inside.long()? {
            chain.push(certificate.to_vec().into());
        }
        Some((Self { since, verified, chain }, inside.0.to_vec()))
    }
}

/// The place and policy in which a ticket is good. A hash of content, so that replicas agree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Binding([u8; 32]);

impl Binding {
    pub(crate) fn new(
        port: &str,
        listener: Option<&HostPattern>,
        mode: ClientMode,
        profile: &Profile,
    ) -> Self {
        let hostname = listener.map(HostPattern::to_string).unwrap_or_default();
        let mut hash = Sha256::new();
        for part in [
            &[FORMAT],
            port.as_bytes(),
            hostname.as_bytes(),
            mode.name().as_bytes(),
            &profile.canonical_bytes(),
        ] {
            hash.update(&(part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        Self(hash.finish())
    }

    /// The same listener's over QUIC, so that no ticket crosses between the transports.
    pub(crate) fn over_quic(self) -> Self {
        let mut hash = Sha256::new();
        [b"quic", &self.0[..]].into_iter().for_each(|part| hash.update(part));
        Self(hash.finish())
    }
}

const FORMAT: u8 = 1;
const HEADER: usize = 1 + size_of::<KeyId>() + NONCE_LENGTH;
/// Larger tickets push hellos past the buffers of middleboxes. Such a client gets full handshakes.
const MAX_TICKET: usize = 16 << 10;

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;
    use crate::policy::ticket::TicketKeys;

    fn binding(port: &str, listener: Option<&str>, mode: ClientMode, profile: Profile) -> Binding {
        Binding::new(port, listener.map(|name| name.parse().unwrap()).as_ref(), mode, &profile)
    }

    #[test]
    fn a_ticket_opens_only_unaltered_and_under_its_own_binding() {
        let now = SystemTime::now();
        let ring = TicketKeys::random(now).ring(now, Duration::from_secs(60));
        let own = binding("443", None, ClientMode::Optional, Profile::intermediate());
        let claim = Claim { since: 7, verified: true, chain: vec![vec![1; 300].into(), vec![2; 9].into()] };
        let ticket = claim.seal(b"state", &ring, &own).unwrap();
        assert_eq!(Claim::open(&ticket, &ring, &own), Some((claim, b"state".to_vec())));

        for other in [
            binding("8443", None, ClientMode::Optional, Profile::intermediate()),
            binding("443", Some("a.test"), ClientMode::Optional, Profile::intermediate()),
            binding("443", None, ClientMode::Require, Profile::intermediate()),
            binding("443", None, ClientMode::Optional, Profile::modern()),
        ] {
            assert_eq!(Claim::open(&ticket, &ring, &other), None);
        }
        for index in 0..ticket.len() {
            let mut altered = ticket.clone();
            altered[index] ^= 1;
            assert_eq!(Claim::open(&altered, &ring, &own), None);
            assert_eq!(Claim::open(&ticket[..index], &ring, &own), None);
        }
        let huge = Claim { since: 7, verified: true, chain: vec![vec![1; MAX_TICKET].into()] };
        assert_eq!(huge.seal(b"state", &ring, &own), None);
    }
}
