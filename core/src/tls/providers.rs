//! rustls ranks groups by a fixed order of its own, so each handshake is given only the group that we chose.

use std::sync::{Arc, OnceLock};

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;

use crate::base::algorithm::{Cipher, Group};
use crate::base::profile::Profile;

/// One provider for each group of a profile, all with the profile's suites.
#[derive(Debug)]
pub(crate) struct Providers(Vec<Narrowed>);

#[derive(Debug)]
pub(super) struct Narrowed {
    group: Group,
    pub(super) provider: Arc<CryptoProvider>,
    /// A configuration that asks for no certificate and serves none, for handshakes to copy.
    pub(super) blank: OnceLock<ServerConfig>,
}

impl Providers {
    pub(crate) fn new(profile: &Profile) -> Self {
        let narrowed = |group: &Group| {
            let provider = handclasp_crypto::provider(profile.ciphers().map(Cipher::code), group.code());
            // rustls insists on the extended master secret only for a provider that it finds approved.
            assert!(!cfg!(feature = "fips") || provider.fips(), "a profile holds only what is approved");
            Narrowed { group: *group, provider: Arc::new(provider), blank: OnceLock::new() }
        };
        Self(profile.groups().flatten().map(narrowed).collect())
    }

    pub(super) fn narrowed_to(&self, group: Group) -> Option<&Narrowed> {
        self.0.iter().find(|each| each.group == group)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rustls_has_every_group_and_suite_that_we_name() {
        let providers = Providers::new(&Profile::intermediate().with_groups([Group::ALL.to_vec()]));
        for group in Group::ALL {
            let provider = &providers.narrowed_to(*group).unwrap().provider;
            assert!(format!("{:?}", provider.kx_groups[0].name()).eq_ignore_ascii_case(group.name()));
            let names = provider
                .cipher_suites
                .iter()
                .map(|suite| format!("{:?}", suite.suite()).replace("TLS13", "TLS"));
            assert!(names.eq(Cipher::ALL.iter().map(|cipher| cipher.iana_name())));
        }
    }
}
