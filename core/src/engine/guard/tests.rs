use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;

use super::demands::Demands;
use super::omissions;
use crate::config::{
    Allow, BackendConfig, BackendTlsConfig, ClientValidation, Config, Dialect, ListenerConfig, PortConfig,
};

/// Each number chooses a value for one setting. With `inherits` it is the default, and the port states none itself.
fn port([ca, crl, allow, lifetime, domain, backend]: [u64; 6], inherits: bool) -> PortConfig {
    let mut validation = ClientValidation::require("shared");
    if ca > 0 {
        validation = validation.ca(format!("{ca}.crt"));
    }
    if crl > 0 {
        validation = validation.crl(format!("{crl}.crl"));
    }
    if allow > 0 {
        validation = validation.allow(Allow::new().uri(format!("urn:{allow}")));
    }
    if lifetime > 0 {
        validation = validation.max_lifetime(Duration::from_secs(lifetime));
    }
    if domain > 0 {
        validation.bundles.push((format!("{domain}.test"), "bundle".into()));
    }
    let mut to = BackendConfig::new(format!("backend{}:1", backend / 2).parse().unwrap());
    if backend % 2 == 1 {
        to = to.tls(BackendTlsConfig::new().system_roots(true));
    }
    let listener = ListenerConfig::new().hostname(format!("{ca}.test").parse().unwrap());
    let port = PortConfig::named("port").listener(listener.on_demand(true).backend(to));
    let config = match inherits {
        true => Config::builder().client_validation(validation).port(port),
        false => Config::builder().port(port.client_validation(validation)),
    };
    config.build().unwrap().ports.remove(0)
}

fn any_port() -> impl Strategy<Value = PortConfig> {
    (prop::array::uniform6(0..4u64), any::<bool>()).prop_map(|(values, inherits)| port(values, inherits))
}

proptest! {
    #[test]
    fn merged_demands_find_what_each_alone_would(
        going in prop::collection::vec(any_port(), 1..8),
        mut new in any_port(),
        states_nothing: bool,
    ) {
        if states_nothing {
            new.stated = Default::default();
        }
        let each = Vec::from_iter(going.iter().map(|port| Demands::of(port, None)));
        let merged = Demands::merged(each.iter().map(|demands| ("gone", demands)));
        let findings = |all: Vec<&Demands>| {
            let mut found = Vec::new();
            for earlier in all {
                found.extend(omissions::find(&new, None, earlier, Dialect::Code));
                found.extend(omissions::keep_domains(&mut new.clone(), earlier, Dialect::Code));
            }
            BTreeSet::from_iter(found.iter().map(ToString::to_string))
        };
        let merged = findings(merged.iter().map(|(_, demands)| demands).collect());
        prop_assert_eq!(merged, findings(each.iter().collect()));
    }
}

#[test]
fn a_thousand_ports_that_differ_only_in_their_values_are_one_comparison() {
    let each = Vec::from_iter((1..=1000).map(|number| Demands::of(&port([number; 6], false), None)));
    assert_eq!(Demands::merged(each.iter().map(|demands| ("gone", demands))).len(), 1);
}
