//! The TLS client of one backend: made when it is first dialled, and kept with its settings.

use std::io;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

use handclasp::{BackendTls, Profile};
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{ALL_CIPHER_SUITES, ALL_KX_GROUPS, default_provider};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::system_roots::SYSTEM_ROOTS;
use crate::verifier::{Trusted, Verifier};

/// rustls's configuration for one backend. Ask for it at each connection, and connect to [`BackendTls::server_name`].
///
/// It never waits for a disk. While the system's roots are being read it gives `Pending`, and wakes what `waker` gave.
///
/// # Errors
///
/// If no CA is usable, or rustls cannot sign with the key.
pub fn poll_client_config(
    tls: &BackendTls,
    waker: impl FnOnce() -> Waker,
) -> Poll<io::Result<Arc<ClientConfig>>> {
    let now = Instant::now();
    let system_roots = match tls.system_roots() {
        true => Some(ready!(SYSTEM_ROOTS.poll(now, waker))?),
        false => None,
    };
    Poll::Ready(client_config(tls, system_roots, now))
}

fn client_config(
    tls: &BackendTls,
    system_roots: Option<Arc<Trusted>>,
    now: Instant,
) -> io::Result<Arc<ClientConfig>> {
    let slot = tls.attachment::<Mutex<Option<Client>>>();
    let (mut slot, roots) = (slot.lock(), system_roots.as_ref().map(Arc::as_ptr));
    let is_current =
        |client: &&Client| now < client.until && client.system_roots.as_ref().map(Arc::as_ptr) == roots;
    if let Some(client) = slot.as_ref().filter(is_current) {
        return Ok(client.config.clone());
    }
    let config = build(tls, system_roots.clone())
        .map_err(|error| io::Error::other(format!("cannot set up TLS: {error}")))?;
    let client = Client { config: Arc::new(config), system_roots, until: now + LIFETIME };
    Ok(slot.insert(client).config.clone())
}

struct Client {
    /// It holds the tickets too.
    config: Arc<ClientConfig>,
    system_roots: Option<Arc<Trusted>>,
    until: Instant,
}

fn build(
    tls: &BackendTls,
    system_roots: Option<Arc<Trusted>>,
) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let provider = provider(tls.profile());
    let verifier = Verifier::of_backend(tls, system_roots)?;
    let versions = Vec::from_iter(rustls::ALL_VERSIONS.iter().copied().filter(|version| {
        provider.cipher_suites.iter().any(|suite| suite.version() == *version)
            && provider.kx_groups.iter().any(|group| group.usable_for_version(version.version))
    }));
    let keys = provider.key_provider;
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&versions)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match tls.certificate() {
        // The engine has matched the two. rustls would do so again, and refuse a certificate of version 1.
        Some((chain, key)) => {
            let pair = CertifiedKey::new(chain.to_vec(), keys.load_private_key(key.clone_key())?);
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair)))
        }
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::in_memory_sessions(TICKETS);
    Ok(config)
}

/// Offers the profile's suites and groups, in its order.
fn provider(profile: &Profile) -> CryptoProvider {
    let suite = |code| ALL_CIPHER_SUITES.iter().copied().find(|suite| u16::from(suite.suite()) == code);
    let group = |code| ALL_KX_GROUPS.iter().copied().find(|group| u16::from(group.name()) == code);
    CryptoProvider {
        cipher_suites: profile.ciphers().filter_map(|cipher| suite(cipher.code())).collect(),
        kx_groups: profile.groups().flatten().filter_map(|each| group(each.code())).collect(),
        ..default_provider()
    }
}

/// rustls checks no certificate when it resumes, and each resumption brings new tickets. So they must end somewhere.
const LIFETIME: Duration = Duration::from_secs(300);
/// As many as rustls keeps for one name. Its default reserves room for 32 names.
const TICKETS: usize = 8;

#[cfg(test)]
mod tests {
    use handclasp::Engine;
    use handclasp::config::{BackendConfig, BackendTlsConfig, Config, ListenerConfig, PortConfig};
    use handclasp::testing::Pki;

    use super::*;

    #[test]
    fn a_client_lasts_until_its_time_is_up_or_the_roots_change_and_goes_with_its_settings() {
        let pki = Pki::new();
        let backend =
            BackendConfig::new("127.0.0.1:1".parse().unwrap()).tls(BackendTlsConfig::new().ca(pki.ca()));
        let listener = ListenerConfig::new().certificate(pki.issue("a", &["a.test"]).certificate());
        let port = PortConfig::named("p").listener(listener.backend(backend));
        let engine = Engine::new(Config::builder().port(port).build().unwrap()).unwrap();
        let tls = engine.ports()[0].listeners()[0].backends()[0].tls().unwrap().clone();

        let start = Instant::now();
        let client = |roots, later| client_config(&tls, roots, start + later).unwrap();
        let first = client(None, Duration::ZERO);
        assert!(Arc::ptr_eq(&first, &client(None, LIFETIME / 2)));
        let second = client(None, LIFETIME);
        assert!(!Arc::ptr_eq(&first, &second));
        let third = client(Some(Trusted::new([]).into()), LIFETIME);
        assert!(!Arc::ptr_eq(&second, &third));

        assert_eq!(Arc::strong_count(&third), 2);
        drop((tls, engine));
        assert_eq!(Arc::strong_count(&third), 1);
    }
}
