//! The configuration that rustls is given for one handshake.

use std::ops::RangeInclusive;
use std::sync::Arc;

use handclasp_crypto::with_watched_decryption;
use rustls::server::ResolvesServerCertUsingSni;
use rustls::time_provider::DefaultTimeProvider;
use rustls::{ServerConfig, SupportedProtocolVersion, version};

use super::providers::Narrowed;
use super::records::MAX_EXPANSION;
use super::{Callbacks, Credential, Error, Exporter, KeyLog, Providers, Records, Shared};
use crate::base::algorithm::{Group, Version};

/// What we chose for one hello.
pub(crate) struct Settings<'a> {
    pub(crate) providers: &'a Providers,
    pub(crate) group: Group,
    /// The chain, if the client takes it compressed.
    #[cfg_attr(not(feature = "compression"), allow(dead_code))]
    pub(crate) compress: Option<&'a Credential>,
    pub(crate) versions: RangeInclusive<Version>,
    /// The largest record that the client can take.
    pub(crate) record_limit: Option<u16>,
    pub(crate) alpn: Vec<Vec<u8>>,
    /// Whether the suite is chosen by our order rather than the client's.
    pub(crate) our_suite_order: bool,
    pub(crate) skips_early_data: bool,
    pub(crate) key_log: Option<Arc<KeyLog>>,
    /// It passes everything on to the key log.
    pub(crate) exporter: Option<Arc<Exporter>>,
}

impl Settings<'_> {
    pub(crate) fn start<C: Callbacks>(self, callbacks: &Shared<C>) -> Result<Records, Error> {
        Records::new(self.config(callbacks)?)
    }

    /// QUIC has no records to limit, and its transport drops early data. `parameters` are that transport's.
    #[cfg(feature = "quic")]
    pub(crate) fn start_quic<C: Callbacks>(
        self,
        callbacks: &Shared<C>,
        parameters: Vec<u8>,
    ) -> Result<super::Messages, Error> {
        let settings = Self { record_limit: None, skips_early_data: false, ..self };
        super::Messages::new(settings.config(callbacks)?, parameters)
    }

    fn config<C: Callbacks>(self, callbacks: &Shared<C>) -> Result<ServerConfig, Error> {
        let (narrowed, shared) = (self.providers.narrowed_to(self.group), &callbacks.0);
        let Narrowed { provider, blank, .. } =
            narrowed.expect("the group was chosen from the profile that the providers were made for");
        let builder = |provider| {
            ServerConfig::builder_with_details(provider, Arc::new(DefaultTimeProvider))
                .with_protocol_versions(versions(&self.versions))
                .map_err(Error)
        };
        // Building makes a session cache of 30 KB only to drop it, but is the one way to set a verifier or a provider.
        let mut config = if self.skips_early_data || callbacks.asks_for_certificate() {
            builder(if self.skips_early_data { with_watched_decryption(provider) } else { provider.clone() })?
                .with_client_cert_verifier(shared.clone())
                .with_cert_resolver(shared.clone())
        } else if let Some(blank) = blank.get() {
            blank.clone()
        } else {
            let no_certificates = Arc::new(ResolvesServerCertUsingSni::new());
            let built = builder(provider.clone())?.with_no_client_auth().with_cert_resolver(no_certificates);
            blank.get_or_init(|| built).clone()
        };
        config.cert_resolver = shared.clone();
        config.time_provider = shared.clone();
        config.ticketer = shared.clone();
        config.session_storage = shared.clone();
        config.send_tls13_tickets = callbacks.has_tickets().into();
        config.alpn_protocols = self.alpn;
        config.ignore_client_order = self.our_suite_order;
        // Another crate in the build may turn on rustls's compression features, which must not change what we accept.
        config.cert_compressors.clear();
        config.cert_decompressors.clear();
        #[cfg(feature = "compression")]
        self.compress.iter().for_each(|credential| credential.compressed.offer(&mut config));
        // rustls cannot acknowledge the limit, so the client may hold all of a record against it.
        config.max_fragment_size = self.record_limit.map(|limit| usize::from(limit) - MAX_EXPANSION);
        if self.skips_early_data {
            // rustls accepts early data only for a session from its cache, and there is none. So this only sets
            // how much it skips.
            config.max_early_data_size = EARLY_DATA_LIMIT;
        }
        match (self.exporter, self.key_log) {
            (Some(exporter), _) => config.key_log = exporter,
            (None, Some(log)) => config.key_log = log,
            (None, None) => {}
        }
        Ok(config)
    }
}

/// All of the profile's, whichever was chosen: a server that hid TLS 1.3 would send no downgrade sentinel.
fn versions(allowed: &RangeInclusive<Version>) -> &'static [&'static SupportedProtocolVersion] {
    static NEWEST_FIRST: [&SupportedProtocolVersion; 2] = [&version::TLS13, &version::TLS12];
    match (allowed.start(), allowed.end()) {
        (Version::Tls13, _) => &NEWEST_FIRST[..1],
        (_, Version::Tls12) => &NEWEST_FIRST[1..],
        (Version::Tls12, Version::Tls13) => &NEWEST_FIRST,
    }
}

/// As ciphertext. Four times the 16 KiB that servers commonly allow, for clients that send small records.
const EARLY_DATA_LIMIT: u32 = 64 << 10;
