//! The configuration that rustls is given for one handshake.

use std::sync::Arc;

use rustls::{ServerConfig, SupportedProtocolVersion, version};

use super::{Callbacks, Error, KeyLog, Providers, Records, Shared, early_data};
use crate::base::algorithm::{Group, Version};

/// What we chose for one hello.
pub(crate) struct Settings<'a> {
    pub(crate) providers: &'a Providers,
    pub(crate) group: Group,
    pub(crate) min_version: Version,
    pub(crate) alpn: Vec<Vec<u8>>,
    /// Whether the suite is chosen by our order rather than the client's.
    pub(crate) our_suite_order: bool,
    pub(crate) skips_early_data: bool,
    pub(crate) key_log: Option<Arc<KeyLog>>,
}

impl Settings<'_> {
    pub(crate) fn start<C: Callbacks>(self, callbacks: &Shared<C>) -> Result<Records, Error> {
        let (provider, shared) = (self.providers.narrowed_to(self.group), &callbacks.0);
        let provider =
            provider.expect("the group was chosen from the profile that the providers were made for");
        let provider = if self.skips_early_data { early_data::watched(provider) } else { provider.clone() };
        let mut config = ServerConfig::builder_with_details(provider, shared.clone())
            .with_protocol_versions(versions(self.min_version))
            .map_err(Error)?
            .with_client_cert_verifier(shared.clone())
            .with_cert_resolver(shared.clone());
        config.ticketer = shared.clone();
        config.session_storage = shared.clone();
        config.send_tls13_tickets = callbacks.has_tickets().into();
        config.alpn_protocols = self.alpn;
        config.ignore_client_order = self.our_suite_order;
        // Another crate in the build may turn on rustls's compression features, which must not change what we accept.
        config.cert_compressors.clear();
        config.cert_decompressors.clear();
        if self.skips_early_data {
            // rustls accepts early data only for a session from its cache, and there is none. So this only sets
            // how much it skips.
            config.max_early_data_size = early_data::LIMIT;
        }
        if let Some(log) = self.key_log {
            config.key_log = log;
        }
        Records::new(config)
    }
}

/// All of the profile's, whichever was chosen: a server that hid TLS 1.3 would send no downgrade sentinel.
fn versions(oldest: Version) -> &'static [&'static SupportedProtocolVersion] {
    static NEWEST_FIRST: [&SupportedProtocolVersion; 2] = [&version::TLS13, &version::TLS12];
    match oldest {
        Version::Tls12 => &NEWEST_FIRST,
        Version::Tls13 => &NEWEST_FIRST[..1],
    }
}
