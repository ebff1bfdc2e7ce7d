//! One tenant added, changed or removed, at a cost that does not grow with the number of the others.

use std::sync::Arc;
use std::time::SystemTime;

use super::Engine;
use super::needs::Wants;
use super::reload::{Published, Reloader};
use super::tenants::{LiveTenants, Loaded};
use crate::base::diagnostic::Diagnostics;
use crate::config::PortConfig;
use crate::loading::files::Scope;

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
    /// It reads the tenant's files. If one that other ports use too has changed, they are reloaded as well. The tenant stays through later reloads,
    /// unless one lists a tenant of its name, which then takes its place.
    #[must_use = "the tenant may have been refused"]
    pub fn put_port(&self, tenant: PortConfig) -> Diagnostics {
        let reloader = &mut *self.0.reloader.lock();
        let (name, handovers) = match reloader.tenants.put(&tenant, &reloader.config, &reloader.guard) {
            Ok(accepted) => accepted,
            Err(why) => return why,
        };
        let engine = &self.0.published;
        handovers.iter().for_each(|handover| handover.apply(&engine.hooks));
        let (loaded, wants) = reloader.load_tenant(&name, Scope::All);
        match reloader.loader.files.is_stale_for(&name) {
            true => drop(reloader.run(engine, None, Scope::Polled)),
            false => reloader.publish_tenant(engine, &name, loaded, wants),
        }
        engine.tenants.load().findings_of(&name)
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
        let (loaded, wants) = reloader.load_tenant(&name, Scope::Supplied);
        reloader.publish_tenant(&self.0.published, &name, loaded, wants);
        reloader.tenants.forget(&name);
        true
    }
}

impl Reloader {
    /// Puts in force what a supplier has brought. What is only for tenants costs a load of only those.
    pub(super) fn catch_up(&mut self, engine: &Published) {
        let ahead = std::mem::take(&mut self.loader.files.supplied.ahead);
        if ahead.contains(&None) {
            return drop(self.run(engine, None, Scope::Supplied));
        }
        for name in ahead.into_iter().flatten().filter(|name| engine.tenants.load().get(name).is_some()) {
            let (loaded, wants) = self.load_tenant(&name, Scope::Supplied);
            self.publish_tenant(engine, &name, loaded, wants);
        }
        self.publish_report(engine);
    }

    /// Call after what was supplied is in force, so that no fault is withdrawn before it is mended.
    pub(super) fn publish_report(&self, engine: &Published) {
        engine.reported.store(Arc::new(self.loader.files.supplied.findings.clone()));
    }

    fn load_tenant(&mut self, name: &Arc<str>, scope: Scope) -> (Loaded, [Wants; 2]) {
        self.tenants.load_one(name, &self.config, &mut self.loader, (scope, SystemTime::now()))
    }

    fn publish_tenant(&mut self, engine: &Published, name: &str, mut loaded: Loaded, wants: [Wants; 2]) {
        loaded.check_transports(&engine.hooks);
        let mut live = LiveTenants::clone(&engine.tenants.load());
        let before = live.get(name).cloned();
        live.replace([loaded], &engine.live.load().by_name, &mut self.retired);
        live.changes += 1;
        engine.tenants.store(Arc::new(live));
        before.iter().for_each(|port| engine.hooks.tenant_changed(port, SystemTime::now()));
        self.subscriber.replace(wants, &mut self.loader.files.supplied);
        self.tidy_up();
    }
}
