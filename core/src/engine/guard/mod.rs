//! A reload weakens a port only if its configuration says so, and never by what it leaves out.
//!
//! The guard remembers what each port has demanded, and holds each new configuration against that.

#[cfg(feature = "yaml")]
mod cut;
#[cfg(feature = "yaml")]
mod defaults;
mod demands;
mod history;
mod hooks;
mod omissions;
mod tenant;
#[cfg(test)]
mod tests;

use self::demands::Demands;
use self::history::{History, Predecessors};
pub(super) use self::hooks::Handover;
pub(super) use self::tenant::{TenantGuard, TenantGuards};
use crate::base::diagnostic::Diagnostics;
use crate::config::{Config, PortConfig};
use crate::handshake::Hooks;

#[derive(Default)]
pub(super) struct Guard {
    ports: History,
    bans_tickets: bool,
    #[cfg(feature = "yaml")]
    texts: cut::Texts,
    /// The top-level validation, which tenants may inherit where no port does.
    #[cfg(feature = "yaml")]
    default: crate::config::ClientValidation,
}

/// What else the guard needs to know.
#[derive(Clone, Copy)]
pub(super) struct Around<'a> {
    pub(super) hooks: &'a Hooks,
    pub(super) tenants: &'a dyn TenantGuards,
    /// The configuration in force.
    pub(super) last: &'a Config,
}

impl<'a> Around<'a> {
    /// The tenants whose hostnames the port `at` that place would serve itself, with their demands.
    fn displaced(self, port: &PortConfig, at: usize, earlier: &Predecessors) -> Vec<(&'a str, &'a Demands)> {
        let all = self.tenants.displaced_by(port, earlier.of(at, true), self.last);
        all.into_iter().filter_map(|(name, guard)| Some((name, guard.0.as_ref()?))).collect()
    }
}

/// A configuration that has passed the guard.
pub(crate) struct Checked {
    pub(super) config: Config,
    earlier: Predecessors,
}

impl Checked {
    /// The names of the earlier ports whose clients come to the port `at` that place, or with `guesses` may.
    pub(super) fn predecessors(&self, at: usize, guesses: bool) -> &[String] {
        self.earlier.of(at, guesses)
    }
}

impl Guard {
    /// The first configuration means what it says.
    pub(super) fn new(config: &Config) -> Self {
        let mut this = Self::default();
        this.remember(config, &this.ports.predecessors(config));
        this
    }

    /// Takes note of a configuration that is about to be in force, and gives its ports the hooks that are theirs.
    pub(super) fn accept(&mut self, Checked { config, earlier }: Checked, hooks: &Hooks) -> Config {
        hooks::hand_over(&config, &earlier, &self.ports, hooks);
        self.remember(&config, &earlier);
        config
    }

    /// Refuses `config`, or gives it back with the trust domains that it must keep.
    pub(super) fn check(&self, mut config: Config, around: Around<'_>) -> Result<Checked, Diagnostics> {
        let earlier = self.predecessors_unless_weaker(&config, around)?;
        for (at, port) in config.ports.iter_mut().enumerate().filter(|_| !config.is_whole) {
            let displaced = around.displaced(port, at, &earlier).into_iter().map(|(_, demands)| demands);
            for demands in earlier.demands_on(at, &self.ports).map(|(_, demands)| demands).chain(displaced) {
                config.diagnostics.extend(omissions::keep_domains(port, demands, config.dialect));
            }
        }
        Ok(Checked { config, earlier })
    }

    /// That of a new tenant, which may have been an ordinary port until now.
    pub(super) fn for_tenant(&self, name: &str) -> TenantGuard {
        TenantGuard(self.ports.find(name).cloned())
    }

    /// Why `config` would be refused, if it would.
    #[cfg(feature = "watch")]
    pub(super) fn objections(&self, config: &Config, around: Around<'_>) -> Option<Diagnostics> {
        self.predecessors_unless_weaker(config, around).err()
    }

    fn predecessors_unless_weaker(
        &self,
        config: &Config,
        around: Around<'_>,
    ) -> Result<Predecessors, Diagnostics> {
        let (earlier, mut found) = (self.ports.predecessors(config), Diagnostics::default());
        if config.is_whole {
            return Ok(earlier);
        }
        let as_tenant = |port| around.tenants.guard_of(port)?.0.as_ref();
        let displaced = Vec::from_iter(
            config.ports.iter().enumerate().map(|(at, port)| around.displaced(port, at, &earlier)),
        );
        let ports = config.ports.iter().enumerate().map(|(at, port)| {
            let name = port.resolved_name();
            let until_now =
                as_tenant(port).filter(|_| self.ports.is_new(name)).map(|demands| (Some(name), demands));
            let displaced = displaced[at].iter().map(|(name, demands)| (Some(*name), *demands));
            (port, earlier.demands_on(at, &self.ports).chain(until_now).chain(displaced))
        });
        #[cfg(feature = "yaml")]
        {
            let loses = |port: &PortConfig, demands: &Demands| {
                cut::loses_crls(&port.client_validation, &demands.validation)
            };
            let loses_crls = ports.clone().any(|(port, mut all)| all.any(|(_, each)| loses(port, each)))
                || config.tenants.iter().any(|port| as_tenant(port).is_some_and(|each| loses(port, each)))
                || !config.fronts.is_empty() && cut::loses_crls(&config.client_validation, &self.default);
            found.extend(self.texts.cut_short(&config.read, loses_crls));
        }
        found.extend(omissions::tickets(config).filter(|_| self.bans_tickets));
        for (port, all) in ports {
            let mut faults = all.map(|(name, demands)| omissions::find(port, name, demands, config.dialect));
            found.extend(faults.find(|faults| !faults.is_empty()).unwrap_or_default());
        }
        for (port, tenants) in config.ports.iter().zip(&displaced) {
            found.extend(
                tenants.iter().find_map(|(tenant, _)| hooks::left_behind(port, tenant, around.hooks)),
            );
        }
        found.extend(hooks::in_doubt(config, &earlier, around.hooks));
        if found.is_empty() { Ok(earlier) } else { Err(found) }
    }

    fn remember(&mut self, config: &Config, earlier: &Predecessors) {
        self.ports.remember(config, earlier);
        self.bans_tickets = !config.tickets.are_enabled();
        #[cfg(feature = "yaml")]
        {
            self.texts.remember(&config.read);
            self.default = config.client_validation.clone().unwrap_or_default();
        }
    }
}
