//! A reload weakens a port only if its configuration says so, and never by what it leaves out.
//!
//! The guard remembers what each port has demanded, and holds each new configuration against that.

#[cfg(feature = "yaml")]
mod cut;
mod hooks;
mod lineage;
mod omissions;

use self::lineage::{Lineage, Memory};
use crate::base::diagnostic::Diagnostics;
use crate::config::Config;
use crate::handshake::Hooks;

#[derive(Default)]
pub(super) struct Guard {
    ports: Memory,
    bans_tickets: bool,
    #[cfg(feature = "yaml")]
    texts: cut::Texts,
}

/// A configuration that has passed the guard.
pub(super) struct Vetted {
    pub(super) config: Config,
    /// For each port.
    lineages: Vec<Lineage>,
}

impl Guard {
    /// The first configuration means what it says.
    pub(super) fn new(config: &Config) -> Self {
        let mut this = Self::default();
        this.remember(config, &this.ports.lineages(config));
        this
    }

    /// Takes note of a configuration that is about to be in force, and gives its ports the hooks that are theirs.
    pub(super) fn accept(&mut self, Vetted { config, lineages }: Vetted, hooks: &Hooks) -> Config {
        for (port, lineage) in config.ports.iter().zip(&lineages) {
            hooks::hand_over(port, lineage, hooks);
        }
        self.remember(&config, &lineages);
        config
    }

    pub(super) fn vet(&self, mut config: Config, hooks: &Hooks) -> Result<Vetted, Diagnostics> {
        let lineages = self.check(&config, hooks)?;
        for (port, lineage) in config.ports.iter_mut().zip(&lineages).filter(|_| !config.is_whole) {
            for earlier in lineage.names() {
                config.diagnostics.extend(omissions::keep_domains(
                    port,
                    self.ports.get(earlier),
                    config.dialect,
                ));
            }
        }
        Ok(Vetted { config, lineages })
    }

    /// Why `config` would be refused, if it would.
    #[cfg(feature = "watch")]
    pub(super) fn objections(&self, config: &Config, hooks: &Hooks) -> Option<Diagnostics> {
        self.check(config, hooks).err()
    }

    fn remember(&mut self, config: &Config, lineages: &[Lineage]) {
        self.ports.remember(config, lineages);
        self.bans_tickets = !config.tickets.are_enabled();
        #[cfg(feature = "yaml")]
        self.texts.remember(&config.read);
    }

    #[cfg(feature = "yaml")]
    fn loses_crls(&self, config: &Config, lineages: &[Lineage]) -> bool {
        use crate::config::Key;

        config.ports.iter().zip(lineages).any(|(port, lineage)| {
            let mut pairs = lineage
                .names()
                .filter_map(|name| port.client_validation.as_ref().zip(Some(self.ports.get(name))));
            pairs.any(|(now, earlier)| {
                [Key::CrlFiles, Key::CrlUrls].iter().any(|key| now.is_weaker(*key, &earlier.validation))
            })
        })
    }

    fn check(&self, config: &Config, hooks: &Hooks) -> Result<Vec<Lineage>, Diagnostics> {
        let lineages = self.ports.lineages(config);
        if config.is_whole {
            return Ok(lineages);
        }
        let mut found = Diagnostics::default();
        #[cfg(feature = "yaml")]
        found.extend(self.texts.cut_short(&config.read, self.loses_crls(config, &lineages)));
        found.extend(omissions::tickets(config).filter(|_| self.bans_tickets));
        for (port, lineage) in config.ports.iter().zip(&lineages) {
            let against = |name| omissions::find(port, name, self.ports.get(name), config.dialect);
            found.extend(lineage.names().map(against).find(|faults| !faults.is_empty()).unwrap_or_default());
            found.extend(hooks::in_doubt(port, lineage, hooks));
        }
        if found.is_empty() { Ok(lineages) } else { Err(found) }
    }
}
