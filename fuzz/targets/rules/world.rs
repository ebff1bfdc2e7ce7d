//! The engine, the model that it must follow, and the changes that the fuzzer makes to both.

use handclasp::config::ClientMode;
use handclasp::{Diagnostics, Engine, Port};
use handclasp_fuzz::Dice;

use crate::model::*;
use crate::pki::{FRONT, PKI};

pub struct World {
    engine: Engine,
    pub layout: Layout,
    pub ports: [PortModel; 2],
    pub minute: u64,
}

impl World {
    pub fn roll(layout: Layout, dice: &mut Dice) -> Self {
        let first = PortModel::roll(dice);
        // Twins are the hard case for tickets.
        let ports = [first.clone(), if dice.one_in(2) { PortModel::roll(dice) } else { first }];
        let engine = Engine::new_despite_errors(PKI.config(layout, &ports, dice));
        let world = Self { engine, layout, ports, minute: 0 };
        world.check_diagnostics();
        world
    }

    /// Where the clients of that port connect.
    pub fn socket(&self, port: usize) -> Port {
        let name = if self.layout == Layout::Tenants { FRONT.into() } else { port.to_string() };
        self.engine.port(&name).unwrap()
    }

    /// Moves the clock, or changes one thing about the port of that `number`.
    pub fn change(&mut self, number: usize, dice: &mut Dice) {
        let (port, is_tenant) = (&mut self.ports[number], self.layout == Layout::Tenants);
        match dice.below(8) {
            0 | 1 => return self.minute += dice.below(64) as u64,
            2 | 3 => port.trust = Trust { mode: port.trust.mode, ..Trust::roll(dice) },
            4 => port.trust.mode = Trust::roll(dice).mode,
            5 => port.profile = Ranking::roll(dice),
            6 => port.listeners[dice.below(4)] = Serves::roll(dice),
            // It goes, and may be back at once.
            _ if is_tenant => {
                assert_eq!(self.engine.remove_port(&number.to_string()), port.is_present);
                (port.is_present, port.removals) = (!port.is_present || dice.one_in(2), port.removals + 1);
            }
            _ => {}
        }
        if port.listeners == [Serves::Absent; 4] {
            port.listeners[0] = Serves::Closed;
        }
        // By the same byte as a reload's order, so that a history means the same in both layouts.
        if is_tenant && port.is_present && dice.0.first().is_some_and(|byte| byte % 2 == 1) {
            let _ = self.engine.put_port(PKI.port(self.layout, number, port, &mut Dice(&[dice.byte(); 16])));
        } else {
            let _ = self.engine.reload(PKI.config(self.layout, &self.ports, dice));
        }
        if is_tenant {
            self.intrude(number);
        }
        self.check_diagnostics();
    }

    /// Another tenant gets just those names that this one does not take.
    fn intrude(&self, number: usize) {
        for name in &NAMES[..5] {
            let found = self.engine.put_port(PKI.intruder(&self.layout.name(number, name)));
            assert_eq!(found.has_errors(), self.ports[number].listener(name).is_some(), "{name}: {found}");
            assert_eq!(self.engine.remove_port("intruder"), !found.has_errors());
        }
    }

    /// Nothing is skipped without an error, and nothing else is an error. A tenant's errors name it.
    fn check_diagnostics(&self) {
        let is_faulty = |port: &PortModel| {
            let has_bad_trust = port.trust.damage.is_some() && port.trust.mode != ClientMode::None;
            let has_bad_pair =
                port.listeners.iter().any(|serves| matches!(serves, Serves::Broken | Serves::BesideBroken));
            port.is_present && (has_bad_trust || has_bad_pair)
        };
        let found = self.engine.diagnostics();
        assert_eq!(found.has_errors(), self.ports.iter().any(is_faulty), "{found}\n{:?}", self.ports);
        for (number, port) in self.ports.iter().enumerate().filter(|_| self.layout == Layout::Tenants) {
            let own = found.iter().filter(|each| each.port() == Some(&number.to_string())).cloned();
            assert_eq!(Diagnostics::from_iter(own).has_errors(), is_faulty(port), "{found}\n{port:?}");
        }
    }
}
