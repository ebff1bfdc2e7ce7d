//! Choosing the one replica that writes status, as client-go does.
//!
//! Every write names the version that it replaces, and a Lease has lapsed when it has not changed for its duration by
//! our own clock. So the replicas' clocks need not agree.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::{Api, ObjectMeta, PostParams};
use tokio::time::{sleep, timeout};

use crate::api::{self, CONFLICT, FORBIDDEN, Failure, NOT_FOUND};
use crate::kinds::LEASE;
use crate::message::{Link, Message, Task};

pub(crate) struct Elector {
    /// That of the namespace in which the Lease was last sought.
    api: Api<Lease>,
    /// The first that the credentials can use is the one.
    namespaces: Vec<String>,
    name: String,
    identity: String,
    /// The Lease as it last was, and since when it has been so.
    seen: Option<(Lease, Instant)>,
}

impl Elector {
    pub(crate) fn new(client: Client, controller: &str, namespace: Option<String>) -> Self {
        // Replicas must meet, though their credentials be of different namespaces.
        let mut namespaces = namespace.map_or_else(
            || vec![USUAL_NAMESPACE.into(), client.default_namespace().into()],
            |given| vec![given],
        );
        namespaces.dedup();
        let name =
            controller.to_ascii_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "handclasp".into());
        Self {
            api: Api::default_namespaced(client),
            namespaces,
            name: name.trim_matches('-').into(),
            identity: format!("{host}_{}_{:08x}", std::process::id(), fastrand::u32(..)),
            seen: None,
        }
    }

    /// Never ends. It also tells of an API server that has gone silent, which a watch cannot.
    pub(crate) async fn campaign(&mut self, link: &Link) {
        loop {
            let outcome = timeout(RENEW_WITHIN, self.claim_in_first(&link.client)).await;
            let outcome = outcome.unwrap_or_else(|_| Err(Failure::unreachable("it does not answer")));
            link.send(Message::Leading(matches!(outcome, Ok(true))));
            match outcome {
                Err(failure) if failure.code != Some(CONFLICT) => link.fault(Task::Lease, &failure.finding),
                _ => link.mended(Task::Lease),
            }
            sleep(PERIOD).await;
        }
    }

    /// Lets another replica take over at once. If it fails, that only takes longer.
    pub(crate) async fn resign(&mut self) {
        let release = async {
            let mut lease = self.api.get(&self.name).await.ok()?;
            let spec =
                lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))?;
            spec.holder_identity = None;
            self.api.replace(&self.name, &PostParams::default(), &lease).await.ok()
        };
        let _ = timeout(PERIOD / 2, release).await;
    }

    async fn claim_in_first(&mut self, client: &Client) -> Result<bool, Failure> {
        let mut outcome = Ok(false);
        for namespace in self.namespaces.clone() {
            self.api = Api::namespaced(client.clone(), &namespace);
            outcome = self.claim().await;
            if !outcome.as_ref().is_err_and(|failure| matches!(failure.code, Some(FORBIDDEN | NOT_FOUND))) {
                break;
            }
        }
        outcome
    }

    /// Says whether it holds the Lease.
    async fn claim(&mut self) -> Result<bool, Failure> {
        let params = PostParams::default();
        let Some(mut lease) = api::call("get", &LEASE, self.api.get_opt(&self.name)).await? else {
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
            let lease = Lease { metadata, spec: Some(self.renewed(LeaseSpec::default())) };
            return api::call("create", &LEASE, self.api.create(&params, &lease)).await.map(|_| true);
        };
        self.seen.take_if(|(seen, _)| seen.spec != lease.spec);
        let unchanged_for = self.seen.get_or_insert_with(|| (lease.clone(), Instant::now())).1.elapsed();
        let spec = lease.spec.take().unwrap_or_default();
        let is_anothers = spec
            .holder_identity
            .as_ref()
            .is_some_and(|holder| !holder.is_empty() && *holder != self.identity);
        let duration = spec.lease_duration_seconds.unwrap_or(DURATION_SECONDS).unsigned_abs();
        if is_anothers && unchanged_for < Duration::from_secs(duration.into()) {
            return Ok(false);
        }
        lease.spec = Some(self.renewed(spec));
        api::call("update", &LEASE, self.api.replace(&self.name, &params, &lease)).await.map(|_| true)
    }

    fn renewed(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        LeaseSpec { renew_time: now, lease_duration_seconds: Some(DURATION_SECONDS), ..spec }
    }
}

/// That of the shipped manifests.
const USUAL_NAMESPACE: &str = "handclasp";
const PERIOD: Duration = Duration::from_secs(2);
/// Twice this and a period are less than the duration, so a leader stops writing before another may start.
const RENEW_WITHIN: Duration = Duration::from_secs(5);
const DURATION_SECONDS: i32 = 15;
