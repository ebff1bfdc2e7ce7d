//! One tenant added, changed or removed, at a cost that does not grow with the number of the others.

use std::sync::Arc;
use std::time::SystemTime;

use super::Engine;
use super::reload::{Published, Reloader};
use super::tenants::LiveTenants;
use crate::base::diagnostic::Diagnostics;
use crate::config::PortConfig;

impl Engine {
    /// Adds a [tenant](PortConfig::via), or replaces the one of that name, and says what is wrong with it now.
    ///
    /// ```
    /// # let pki = handclasp::testing::Pki::new();
    /// # let certificate = pki.issue("shop", &["shop.test"]).certificate();
    /// use handclasp::Engine;
    /// use handclasp::config::{Config, ListenerConfig, ListenerMode, PortConfig};
    ///
    /// let edge = PortConfig::named("edge").listener(ListenerConfig::new().mode(ListenerMode::Delegate));
    /// let engine = Engine::new(Config::builder().port(edge).build()?)?;
    ///
    /// let site = ListenerConfig::new().hostname("shop.test".parse()?).certificate(certificate);
    /// assert!(engine.put_port(PortConfig::named("shop").via("edge").listener(site)).is_empty());
    /// let session = pki.connect(&engine.port("edge").unwrap(), "shop.test", None)?;
    ///
    /// engine.remove_port("shop");
    /// assert!(session.lapsed(std::time::SystemTime::now()).is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// It is a [reload](Engine::reload) of that tenant alone, by the same rules. If the tenant's settings are wrong, clash
    /// with another port's, or are weaker by omission, nothing changes. A CA that cannot be read admits no new client.
    ///
    /// It reads the tenant's files, except those that other ports use too. The tenant stays through later reloads,
    /// unless one lists a tenant of its name, which then takes its place.
    #[must_use = "the tenant may have been refused"]
    pub fn put_port(&self, tenant: PortConfig) -> Diagnostics {
        let reloader = &mut *self.0.reloader.lock();
        match reloader.tenants.put(tenant, &reloader.config, &reloader.guard) {
            Ok(name) => reloader.publish_tenant(&self.0.published, &name),
            Err(why) => why,
        }
    }

    /// Removes a [tenant](PortConfig::via), and says whether there was one of that name.
    ///
    /// Its names are refused and its connections end. A later tenant of that name revives no session and no ticket. If the
    /// configuration lists the tenant, the next reload of that brings it back.
    pub fn remove_port(&self, name: &str) -> bool {
        let reloader = &mut *self.0.reloader.lock();
        let Some(name) = reloader.tenants.withdraw(name, &reloader.config, SystemTime::now()) else {
            return false;
        };
        reloader.publish_tenant(&self.0.published, &name);
        reloader.tenants.forget(&name);
        true
    }
}

impl Reloader {
    fn publish_tenant(&mut self, engine: &Published, name: &Arc<str>) -> Diagnostics {
        let now = SystemTime::now();
        let (loaded, wants) = self.tenants.load_one(name, &self.config, &mut self.loader, now);
        let (found, mut live) = (loaded.found.clone(), LiveTenants::clone(&engine.tenants.load()));
        let before = live.get(name).cloned();
        live.replace([loaded], &engine.live.load().by_name, &mut self.retired);
        live.changes += 1;
        engine.tenants.store(Arc::new(live));
        before.iter().for_each(|port| engine.hooks.tenant_changed(port, now));
        self.subscriber.replace(wants, &mut self.loader.files.supplied);
        self.tidy_up();
        found
    }
}
