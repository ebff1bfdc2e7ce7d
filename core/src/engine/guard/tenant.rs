//! The guard of one tenant, which is refused by itself where any other port would hold up the whole reload.

use super::demands::Demands;
use super::omissions;
use crate::base::diagnostic::Diagnostics;
use crate::config::{Config, Dialect, PortConfig};

/// What it has demanded, if it has ever been in force.
#[derive(Clone, Default)]
pub(crate) struct TenantGuard(pub(super) Option<Demands>);

/// The guards of all tenants, even those that have gone.
pub(crate) trait TenantGuards {
    /// That of the tenant whose name `port` has.
    fn guard_of(&self, port: &PortConfig) -> Option<&TenantGuard>;

    /// The tenants whose names `port` would begin to serve itself. It succeeds the `earlier` ports of the `last` configuration.
    fn displaced_by(&self, port: &PortConfig, earlier: &[String], last: &Config)
    -> Vec<(&str, &TenantGuard)>;
}

impl TenantGuard {
    /// Says whether `port` meets the demands of this tenant, whose name is `name`, and has it keep their trust domains.
    pub(crate) fn admits(
        &self,
        name: &str,
        port: &mut PortConfig,
        dialect: Dialect,
        found: &mut Diagnostics,
    ) -> bool {
        let Some(demands) = &self.0 else { return true };
        let faults = omissions::find(port, Some(name), demands, dialect);
        let is_met = faults.is_empty();
        found.extend(if is_met { omissions::keep_domains(port, demands, dialect) } else { faults });
        is_met
    }

    /// Without what only a port with a socket can demand.
    pub(crate) fn without_socket(self) -> Self {
        let (is_confined, needs_proxy, delegated) = Default::default();
        Self(self.0.map(|demands| Demands { is_confined, needs_proxy, delegated, ..demands }))
    }

    pub(crate) fn remember(&mut self, port: &PortConfig) {
        self.0 = Some(Demands::of(port, self.0.as_ref()));
    }
}
