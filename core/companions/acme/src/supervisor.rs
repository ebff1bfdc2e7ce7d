//! One task for each thing that the engine wants, started and stopped as its needs change.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use handclasp::Hostname;
use handclasp::config::AcmeConfig;
use handclasp::supply::Needs;
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};

use crate::ca::{Ca, Means};
use crate::certificate::{self, Certificate};
use crate::lease::{POLL, Watch};
use crate::on_demand::OnDemand;
use crate::reporter::{Job, Reporter};
use crate::state::Folder;
use crate::turns::Turns;
use crate::{crl, ocsp};

/// Nothing is sent on it. The other end learns when every clone is gone.
pub(crate) type Started = mpsc::Sender<()>;

pub(crate) struct Supervisor {
    pub(crate) reporter: Arc<Reporter>,
    on_demand: Option<Arc<OnDemand>>,
    settings: (Option<AcmeConfig>, Option<PathBuf>),
    means: Means,
    folder: Option<Folder>,
    ca: Option<Arc<Ca>>,
    /// Each with the length of its chain, if it is a staple.
    running: BTreeMap<Job, (AbortHandle, usize)>,
    /// Each URL's [version](Needs::crl_version). A change is told to its task, since a restart would lose a fetch that is under way.
    crl_versions: HashMap<String, watch::Sender<u64>>,
    looks: JoinSet<()>,
    crl_turns: Arc<Turns>,
    ocsp_turns: Arc<Semaphore>,
    nudges: watch::Sender<()>,
}

impl Supervisor {
    pub(crate) fn new(reporter: Arc<Reporter>, on_demand: Option<Arc<OnDemand>>, means: Means) -> Self {
        let (settings, folder, ca, running, crl_versions, looks, crl_turns, nudges) = Default::default();
        Self {
            reporter,
            on_demand,
            settings,
            means,
            folder,
            ca,
            running,
            crl_versions,
            looks,
            crl_turns,
            ocsp_turns: Semaphore::new(8).into(),
            nudges,
        }
    }

    pub(crate) fn follow(&mut self, needs: &Needs, started: Option<&Started>) {
        let settings = (needs.acme().cloned(), needs.state_dir().map(PathBuf::from));
        if settings != self.settings {
            self.settings = settings;
            self.folder = needs.state_dir().map(Folder::new);
            let new = |(config, folder)| Arc::new(Ca::new(config, folder, self.means.clone()));
            self.ca = needs.acme().zip(self.folder.as_ref()).map(new);
            self.running.values().for_each(|(task, _)| task.abort());
            self.running.clear();
            self.looks.abort_all();
            self.on_demand.iter().for_each(|on_demand| on_demand.clear());
        }
        let (reporter, mut earlier) = (&self.reporter, std::mem::take(&mut self.running));
        let mut run = |job: Job, version: usize, spawn: &dyn Fn(Job) -> AbortHandle| {
            let kept = earlier.extract_if(&job..=&job, |_, (_, known)| *known == version).next();
            self.running.insert(job.clone(), kept.map_or_else(|| (spawn(job), version), |(_, task)| task));
        };
        let (nudges, mut versions) = (&self.nudges, std::mem::take(&mut self.crl_versions));
        if let Some(ca) = &self.ca {
            run(Job::Leases, 0, &|_| {
                tokio::spawn(watch_leases(reporter.clone(), ca.clone(), started.cloned())).abort_handle()
            });
        }
        // What the folder has is served by `restore`.
        let first_read = started.filter(|_| self.means.storage.is_some());
        for (ca, names) in self.ca.iter().flat_map(|ca| needs.certificates().map(move |names| (ca, names))) {
            run(Job::Certificate(names.into()), 0, &|job| {
                let certificate = Certificate::new(ca.clone(), names.into(), None);
                tokio::spawn(certificate::keep(
                    certificate,
                    (reporter.clone(), job),
                    nudges.subscribe(),
                    first_read.cloned(),
                ))
                .abort_handle()
            });
        }
        for (folder, url) in
            self.folder.iter().flat_map(|folder| needs.crl_urls().map(move |url| (folder, url)))
        {
            let (new, version) = (needs.crl_version(url), versions.remove(url).unwrap_or_default());
            version.send_if_modified(|known| std::mem::replace(known, new) != new);
            run(Job::Crl(url.into()), 0, &|_| {
                tokio::spawn(crl::keep(
                    reporter.clone(),
                    folder.clone(),
                    url.into(),
                    self.crl_turns.clone(),
                    nudges.subscribe(),
                    version.subscribe(),
                    started.cloned(),
                ))
                .abort_handle()
            });
            self.crl_versions.insert(url.into(), version);
        }
        for pair in needs.staples() {
            run(Job::Staple(pair.fingerprint().to_string()), pair.chain().len(), &|job| {
                let turns = self.ocsp_turns.clone();
                tokio::spawn(ocsp::keep(reporter.clone(), job, pair.clone(), turns, nudges.subscribe()))
                    .abort_handle()
            });
        }
        earlier.values().for_each(|(task, _)| task.abort());
        self.tidy();
    }

    /// Gives its leases back, so that no other replica, nor the next start, must wait until they count as dead.
    pub(crate) async fn stop(&mut self) {
        self.running.values().for_each(|(task, _)| task.abort());
        self.looks.abort_all();
        if let Some(ca) = &self.ca {
            let _ = tokio::time::timeout(3 * POLL, ca.leases.all_given_back()).await;
        }
    }

    pub(crate) fn refresh(&self) {
        self.nudges.send_replace(());
    }

    pub(crate) fn look(&mut self, name: Hostname) {
        while self.looks.try_join_next().is_some() {}
        if let Some(on_demand) = &self.on_demand {
            self.looks.spawn(on_demand.clone().look(self.reporter.clone(), self.ca.clone(), name));
        }
    }

    /// Withdraws the findings of what is no longer kept.
    pub(crate) fn tidy(&self) {
        let names = HashSet::<_>::from_iter(self.on_demand.iter().flat_map(|on_demand| on_demand.prune()));
        self.reporter.retain(|job| match job {
            Job::OnDemand(name) => names.contains(name),
            job => self.running.contains_key(job),
        });
    }
}

/// Never ends. `started` is dropped once the challenges that are pending are answered.
async fn watch_leases(reporter: Arc<Reporter>, ca: Arc<Ca>, mut started: Option<Started>) {
    let (mut watch, mut reported) = (Watch::default(), None);
    loop {
        let fault = ca.leases.look(&mut watch, &ca.answers).await.err();
        if reported.replace(fault.clone()).as_ref() != Some(&fault) {
            reporter.set(&Job::Leases, fault.as_ref());
        }
        drop(started.take());
        tokio::time::sleep(POLL).await;
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.on_demand.iter().for_each(|on_demand| on_demand.clear());
        self.reporter.retain(|_| false);
        self.reporter.publish();
    }
}
