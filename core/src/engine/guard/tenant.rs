//! The guard of one tenant, which is refused by itself where any other port would hold up the whole reload.

use super::demands::Demands;
use super::omissions;
use crate::base::diagnostic::Diagnostics;
use crate::base::name::HostPattern;
use crate::config::{Config, PortConfig};

#[derive(Clone, Default)]
pub(crate) struct TenantGuard {
    own: Option<Demands>,
    /// Each hostname that it has asked to take over, with the name and the demands of the tenant that had it.
    inherited: Vec<(HostPattern, String, Demands)>,
}

impl TenantGuard {
    /// `own` are those of an ordinary port that had its name.
    pub(super) fn new(own: Option<Demands>) -> Self {
        Self { own, inherited: Vec::new() }
    }

    /// Holds it to the demands of the tenant `name` for as long as it asks for `hostname`, until it has met them.
    pub(crate) fn succeed(&mut self, hostname: &HostPattern, name: &str, other: &Self) {
        self.inherited.retain(|(known, ..)| known != hostname);
        self.inherited.extend(other.own.clone().map(|demands| (hostname.clone(), name.to_owned(), demands)));
    }

    /// Gives `port` back with the trust domains that it must keep, unless it is weaker by omission.
    pub(crate) fn check(
        &self,
        mut port: PortConfig,
        config: &Config,
        found: &mut Diagnostics,
    ) -> Option<PortConfig> {
        let own_name = port.resolved_name().to_owned();
        let inherited = self.inherited.iter().filter(|(hostname, ..)| port.overlaps(hostname));
        let all = self
            .own
            .iter()
            .map(|own| (&own_name, own))
            .chain(inherited.map(|(_, name, demands)| (name, demands)));
        for (name, demands) in Vec::from_iter(all.filter(|_| !config.is_whole)) {
            let faults = omissions::find(&port, Some(name), demands, config.dialect);
            if !faults.is_empty() {
                found.extend(faults);
                return None;
            }
            found.extend(omissions::keep_domains(&mut port, demands, config.dialect));
        }
        Some(port)
    }

    pub(crate) fn remember(&mut self, port: &PortConfig) {
        let earlier = self.own.as_ref().or(self.inherited.first().map(|(.., demands)| demands));
        *self = Self::new(Some(Demands::of(port, earlier)));
    }

    #[cfg(feature = "yaml")]
    pub(super) fn loses_crls(&self, port: &PortConfig) -> bool {
        self.own.iter().any(|own| super::cut::loses_crls(port, own))
    }
}
