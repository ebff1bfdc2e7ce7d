//! From a port's settings and files to its policy, reload after reload.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::SystemTime;

use super::ca_history::{CaHistories, CaHistory};
use super::crl_history::{CrlHistory, Predecessors};
use super::inputs::{CasKey, Inputs};
use super::withdrawal::Withdrawals;
use super::{advice, guessed};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Severity};
use crate::config::{ClientValidation, Content};
use crate::loading::files::{Deadline, FileCache};
use crate::pki::validation::barred::Barred;
use crate::policy::trust::{AllowList, Cas, Chains, ClientPolicy, Trust};

#[derive(Clone, Debug, Default)]
pub(crate) struct TrustLoader {
    ports: HashMap<String, Loaded>,
    /// Those that a port may take over, as the last load left them.
    histories: Predecessors,
    ca_histories: CaHistories,
    /// During a load, what any port has or had. The inputs keep the addresses in the key from being used again.
    cas: HashMap<CasKey, (Arc<Cas>, Arc<Inputs>)>,
    /// The same for allow-lists, by their digests.
    allow_lists: HashMap<[u8; 32], Arc<AllowList>>,
    /// One for all tenants, or their number would multiply its bound.
    tenants_chains: Option<Arc<Chains>>,
    pub(crate) schedule: Schedule,
}

/// All that is remembered of one tenant's trust.
#[derive(Clone, Default)]
pub(crate) struct TenantTrust {
    loaded: Option<Loaded>,
    /// Its CRLs while it is closed, so that an older one does not come back with it.
    crl_history: Option<CrlHistory>,
    ca_history: CaHistory,
}

impl TenantTrust {
    pub(crate) fn close(&mut self) {
        self.crl_history = self.loaded.take().map(|loaded| loaded.history).or(self.crl_history.take());
    }

    /// A new one takes over what `other` knows of files, since a path is one file to both. A label is not.
    pub(crate) fn succeed(&mut self, other: &Self) {
        if self.loaded.is_none() && self.crl_history.is_none() {
            let history = other.loaded.as_ref().map(|loaded| &loaded.history).or(other.crl_history.as_ref());
            self.crl_history = history.filter(|history| !history.has_labels()).cloned();
            self.ca_history = other.ca_history.clone();
        }
    }
}

enum Kind {
    Port,
    /// With the history of its CRLs, if it has been closed.
    Tenant(Option<CrlHistory>),
}

/// What trust needs of the engine between loads.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Schedule {
    /// When time alone changes what a load would give.
    pub(crate) due: Deadline,
    /// A CRL is stale or soon will be, so its successor must be found as soon as it is on disk.
    pub(crate) rereads_crls: bool,
}

impl Schedule {
    pub(crate) fn is_needed(self) -> bool {
        self.due.0.is_some() || self.rereads_crls
    }
}

impl TrustLoader {
    /// Begins a load of these ports, and forgets every other.
    pub(crate) fn begin(&mut self, ports: &HashSet<&str>) {
        // A path is one file on every port. A label may mean something else on each, so it only follows a rename.
        let is_inherited = |(port, loaded): &(&String, &Loaded)| {
            !ports.contains(port.as_str()) || !loaded.history.has_labels()
        };
        self.histories =
            Predecessors::new(self.ports.iter().filter(is_inherited).map(|(_, loaded)| &loaded.history));
        self.ca_histories.begin(ports, self.ports.keys().filter(|port| !ports.contains(port.as_str())));
        let mut known = mem::take(&mut self.ports);
        known.values().for_each(|loaded| self.share(loaded));
        known.retain(|port, _| ports.contains(port.as_str()));
        self.ports = known;
        self.schedule = Schedule::default();
    }

    /// Lets go of what no port has taken over.
    pub(crate) fn finish(&mut self) {
        (self.histories, self.cas, self.allow_lists) = Default::default();
    }

    /// The port's policy: the same one, with its warm cache, for as long as its inputs are the same.
    pub(crate) fn policy(
        &mut self,
        port: &str,
        validation: &ClientValidation,
        files: &mut FileCache,
        now: SystemTime,
        found: &mut Diagnostics,
    ) -> Arc<ClientPolicy> {
        let (mut ca_history, mut own) = (mem::take(self.ca_histories.of(port)), Diagnostics::default());
        let earlier = self.ports.remove(port);
        let inputs = Inputs::load(validation, earlier.as_ref().map(|earlier| &*earlier.inputs), files, found);
        let loaded = self.refresh(inputs, earlier, (&mut ca_history, Kind::Port), now);
        let policy = self.review(&loaded, files, now, &mut own);
        found.extend(own.into_iter().map(|finding| finding.on_port(port)));
        *self.ca_histories.of(port) = ca_history;
        self.ports.insert(port.to_owned(), loaded);
        policy
    }

    /// The same for a tenant, whose labels and fetched CRLs are its own.
    pub(crate) fn tenant_policy(
        &mut self,
        tenant: &mut TenantTrust,
        validation: &ClientValidation,
        files: &mut FileCache,
        now: SystemTime,
        found: &mut Diagnostics,
    ) -> Arc<ClientPolicy> {
        let earlier = tenant.loaded.take();
        let inputs = Inputs::load(validation, earlier.as_ref().map(|earlier| &*earlier.inputs), files, found);
        let loaded = self.refresh(
            inputs,
            earlier,
            (&mut tenant.ca_history, Kind::Tenant(tenant.crl_history.take())),
            now,
        );
        self.review(tenant.loaded.insert(loaded), files, now, found)
    }

    /// Whether every port's trust is whole and means one thing, or only waits for its CRLs to be fetched.
    pub(crate) fn is_fit_to_start(&self) -> bool {
        self.ports.values().all(|loaded| loaded.is_fit_to_start)
    }

    /// Says what there is to say of it now, and takes note of when that may change.
    fn review(
        &mut self,
        loaded: &Loaded,
        files: &mut FileCache,
        now: SystemTime,
        found: &mut Diagnostics,
    ) -> Arc<ClientPolicy> {
        found.extend(loaded.lasting.iter().cloned().chain(advice::on_dates(&loaded.policy, now)));
        let summary = loaded.policy.summary();
        let moments = summary.crls().iter().flat_map(advice::turning_points).chain(loaded.until);
        let (past, coming): (Vec<_>, Vec<_>) = moments.partition(|moment| *moment <= now);
        self.schedule.due.by(coming.into_iter().min());
        self.schedule.rereads_crls |= !past.is_empty();
        files.pass.due.by(self.schedule.due.0);
        loaded.policy.clone()
    }

    /// Offers what `loaded` has built to whichever port of this load has the same inputs.
    fn share(&mut self, loaded: &Loaded) {
        self.cas
            .entry(loaded.inputs.key_of_cas())
            .or_insert_with(|| (loaded.cas.clone(), loaded.inputs.clone()));
        let allow = loaded.inputs.validation.allow.as_ref().zip(loaded.policy.allow.clone());
        self.allow_lists.extend(allow.map(|(allow, list)| (allow.digest(), list)));
    }

    fn refresh(
        &mut self,
        inputs: Inputs,
        earlier: Option<Loaded>,
        (ca_history, kind): (&mut CaHistory, Kind),
        now: SystemTime,
    ) -> Loaded {
        let earlier = match earlier {
            Some(loaded) if *loaded.inputs == inputs && loaded.until.is_none_or(|until| now < until) => {
                return loaded;
            }
            earlier => earlier.inspect(|earlier| self.share(earlier)),
        };
        let (mut history, mut withdrawals) =
            earlier.map(|earlier| (earlier.history, earlier.withdrawals)).unwrap_or_default();
        let inputs = Arc::new(inputs);
        let Inputs { validation, pinned, crls, .. } = &*inputs;
        let new_cas = || (Arc::new(inputs.cas()), inputs.clone());
        let cas = self.cas.entry(inputs.key_of_cas()).or_insert_with(new_cas).0.clone();
        let mut lasting = cas.findings.clone();
        let mut pins = Vec::from_iter(pinned.usable().flat_map(|file| &file.0));
        pins.sort_by_key(|&each| each.rank());
        pins.dedup_by_key(|each| each.certificate.fingerprint());
        let has_labels = validation.crls.iter().any(|source| matches!(source.0, Content::Bytes { .. }));
        let (predecessors, chains) = match kind {
            Kind::Port => (&self.histories, Chains::for_a_port()),
            Kind::Tenant(kept) => {
                history = kept.unwrap_or(history);
                let chains = self.tenants_chains.get_or_insert_with(Chains::for_tenants).clone();
                // It may have been an ordinary port until now.
                (if has_labels { &Predecessors::default() } else { &self.histories }, chains)
            }
        };
        let crls_usable = history.update(crls, &cas.authorities, predecessors, &mut lasting);
        withdrawals.update(&inputs, now);
        let mut on_trust = Vec::new();
        lasting.extend(ca_history.update(&inputs, &cas.authorities));
        let guessed = guessed::bars(&cas.authorities, history.listed(), ca_history, &mut on_trust);
        let allow = validation.allow.as_ref().map(|allow| {
            self.allow_lists.entry(allow.digest()).or_insert_with(|| Arc::new(AllowList::new(allow))).clone()
        });
        let trust = Trust {
            allow,
            chains,
            cas: &cas,
            pinned: pins.into_iter().cloned().collect(),
            crls: history.in_force(),
            listed_crls: history.listed(),
            barred: Barred::new(withdrawals.bars(now).chain(guessed), ca_history.restrained.clone()),
            closed: cas.is_refused || !(crls_usable && inputs.has_all_certificates()),
        };
        let policy = Arc::new(ClientPolicy::new(validation, trust, &mut lasting));
        let awaited = Vec::from_iter(inputs.awaited().map(advice::awaiting));
        if !policy.is_closed() {
            on_trust.extend(advice::on_crls(&policy, validation, now));
            on_trust.extend(advice::on_cas(&policy, validation));
        } else if awaited.is_empty() || cas.is_refused {
            on_trust = vec![advice::closed(validation)];
        } else {
            on_trust.extend(awaited.into_iter().chain(advice::on_cas(&policy, validation)));
        }
        let is_fit_to_start = on_trust.iter().all(|finding| finding.severity() < Severity::Error);
        lasting.extend(on_trust);
        let until = withdrawals.next_end(now);
        Loaded { inputs, cas, history, withdrawals, policy, until, lasting, is_fit_to_start }
    }
}

#[derive(Clone, Debug)]
struct Loaded {
    inputs: Arc<Inputs>,
    cas: Arc<Cas>,
    history: CrlHistory,
    withdrawals: Withdrawals,
    policy: Arc<ClientPolicy>,
    /// When the policy must be made again, though its inputs are the same.
    until: Option<SystemTime>,
    /// The findings that hold for as long as the inputs do.
    lasting: Vec<Diagnostic>,
    is_fit_to_start: bool,
}
