//! The guard for a file of defaults whose ports come from a source that is never held up, such as a cluster.

use super::demands::Demands;
use super::omissions;
use crate::base::diagnostic::{Diagnostics, Origin};
use crate::config::{CertificateConfig, ConfigBuilder, ListenerConfig, PortConfig, Source};

impl ConfigBuilder {
    /// Refuses these [defaults](Self::defaults_from_yaml) if they would weaken a port that follows the `earlier` ones, by
    /// what they leave out.
    pub fn check_defaults_against(&self, earlier: &Self) -> Result<(), Diagnostics> {
        let follower = |defaults: &Self| {
            let never_loaded = CertificateConfig::combined(Source::bytes("", ""));
            let listener = ListenerConfig::new().certificate(never_loaded);
            let file = defaults.read.first().map(|file| Origin::new(&file.path)).unwrap_or_default();
            defaults.clone().port(PortConfig::named("*").at(&file).listener(listener)).build()
        };
        let (before, now) = (follower(earlier)?, follower(self)?);
        let mut found = Diagnostics::default();
        found.extend(omissions::find(
            &now.ports[0],
            Some("*"),
            &Demands::of(&before.ports[0], None),
            now.dialect,
        ));
        found.extend(omissions::tickets(&now).filter(|_| !before.tickets.are_enabled()));
        if found.is_empty() { Ok(()) } else { Err(found) }
    }
}
