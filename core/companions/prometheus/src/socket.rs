//! A port with its tenants, of which only a few ever have series of their own.

use std::collections::HashMap;

use handclasp::{Engine, Port};

pub(crate) struct Socket {
    pub(crate) port: Port,
    pub(crate) tenants: Vec<Port>,
}

impl Socket {
    pub(crate) fn all(engine: &Engine) -> Vec<Self> {
        let (ports, tenants): (Vec<_>, Vec<_>) =
            engine.ports().into_iter().partition(|port| port.via().is_none());
        let mut by_front = HashMap::<_, Vec<_>>::new();
        tenants.iter().for_each(|tenant| by_front.entry(tenant.via()).or_default().push(tenant.clone()));
        let tenants_of = |port: &Port| by_front.get(&Some(port.name())).cloned().unwrap_or_default();
        ports.into_iter().map(|port| Self { tenants: tenants_of(&port), port }).collect()
    }

    /// What `read` gives for the port, and for the first few tenants whose value `is_bad`.
    pub(crate) fn read(
        &self,
        read: fn(&Port) -> Option<u64>,
        is_bad: fn(u64) -> bool,
    ) -> impl Iterator<Item = (&Port, u64)> {
        let with_value = move |port| Some((port, read(port)?));
        let bad = self.tenants.iter().filter_map(with_value).filter(move |(_, value)| is_bad(*value));
        with_value(&self.port).into_iter().chain(bad.take(LISTED))
    }
}

/// How many series a port's certificates, or its tenants, get in one metric.
pub(crate) const LISTED: usize = 20;
