//! Following one kind: whether the cluster has it, a list of it, and then its changes.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use kube::Client;
use kube::api::Api;
use kube::runtime::watcher::{self, Event};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::api::{self, FORBIDDEN, Failure, NOT_FOUND};
use crate::kinds::{GATEWAY, Kind, Role, Scope};
use crate::lenient::Lenient;
use crate::message::{Link, Message, Object, Task};

/// Never ends. After any failure it lists again: a restored etcd knows nothing of the version that was reached.
pub(crate) async fn follow(link: Link, scope: Scope) {
    let (kind, mut is_absent) = (scope.kind, false);
    loop {
        let outcome = match find(&link.client, kind, is_absent).await {
            Ok(Some(version)) => {
                is_absent = false;
                let watch = Watch { scope: &scope, version, link: &link };
                match kind.role {
                    Role::Referenced | Role::Definition => watch.run::<true>().await,
                    _ => watch.run::<false>().await,
                }
            }
            Ok(None) => {
                if !std::mem::replace(&mut is_absent, true) {
                    link.send(Message::Listed(scope.clone(), None, Vec::new()));
                }
                link.mended(Task::Watch(scope.clone()));
                sleep(LOOK_AGAIN).await;
                continue;
            }
            Err(failure) => failure,
        };
        // It serves only to warn, so a role that lacks it must not keep the rest from serving.
        if kind.role == Role::Definition && outcome.code == Some(FORBIDDEN) {
            link.send(Message::Listed(scope.clone(), Some(kind.versions[0]), Vec::new()));
            link.mended(Task::Watch(scope.clone()));
            link.fault(Task::Version, &outcome.as_warning());
            sleep(12 * LOOK_AGAIN).await;
            continue;
        }
        // The history has moved on, or the CRD has gone. Neither is a fault.
        if !matches!(outcome.code, Some(GONE | NOT_FOUND)) {
            link.fault(Task::Watch(scope.clone()), &outcome.finding);
        }
        outcome.back_off().await;
    }
}

/// The best version that the cluster serves. Discovery needs no permission, and a list would be refused before it
/// could say that there is no such kind.
async fn find(client: &Client, kind: &Kind, is_absent: bool) -> Result<Option<&'static str>, Failure> {
    if !kind.is_custom() {
        return Ok(Some(kind.versions[0]));
    }
    let found = discover(client, kind).await?;
    if found.is_some() || is_absent {
        return Ok(found);
    }
    // A server that is starting may not know its CRDs yet, and taking its word would close every listener.
    let ready = http::Request::get("/readyz").body(Vec::new()).expect("it is a valid request");
    match api::call("get", "/readyz", client.request_text(ready)).await {
        Err(failure) if failure.code != Some(FORBIDDEN) => Err(failure),
        _ => discover(client, kind).await,
    }
}

async fn discover(client: &Client, kind: &Kind) -> Result<Option<&'static str>, Failure> {
    for version in kind.versions {
        let path = format!("{}/{version}", kind.group);
        match api::call("get", format!("/apis/{path}"), client.list_api_group_resources(&path)).await {
            Ok(list) if list.resources.iter().any(|each| each.name == kind.plural) => {
                return Ok(Some(version));
            }
            Err(failure) if failure.code != Some(NOT_FOUND) => return Err(failure),
            _ => {}
        }
    }
    Ok(None)
}

struct Watch<'a> {
    scope: &'a Scope,
    version: &'static str,
    link: &'a Link,
}

impl Watch<'_> {
    /// kube's watcher pages the list, follows bookmarks, and resumes a watch that the server has ended.
    async fn run<const ONLY_METADATA: bool>(&self) -> Failure {
        let (client, resource) = (self.link.client.clone(), self.scope.kind.resource(self.version));
        let api = match &self.scope.namespace {
            Some(namespace) => Api::<Lenient<ONLY_METADATA>>::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        let mut config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE);
        if self.scope.kind.role == Role::Definition {
            config = config.fields(&format!("metadata.name=gateways.{GATEWAY}"));
        }
        let (mut events, mut listed) = (pin!(watcher::watcher(api, config)), Vec::new());
        let object = |Lenient { metadata, body }| {
            Object::new(self.scope.kind, metadata, body, self.version, &self.link.controller)
        };
        let mut stage = Stage::Listing;
        loop {
            let next = match stage {
                Stage::Listing => timeout(LIST_PATIENCE, events.next()).await,
                Stage::Starting(until) => timeout_at(until, events.next()).await,
                Stage::Watching => Ok(events.next().await),
            };
            match next {
                Ok(Some(Ok(Event::Init))) => listed.clear(),
                Ok(Some(Ok(Event::InitApply(each)))) => listed.push(object(each)),
                Ok(Some(Ok(Event::InitDone))) => {
                    self.link.send(Message::Listed(
                        self.scope.clone(),
                        Some(self.version),
                        std::mem::take(&mut listed),
                    ));
                    if self.scope.kind.role == Role::Definition {
                        self.link.mended(Task::Version);
                    }
                    stage = Stage::Starting(Instant::now() + START);
                }
                Ok(Some(Ok(Event::Apply(each)))) => self.link.send(Message::Changed(object(each))),
                Ok(Some(Ok(Event::Delete(each)))) => self.link.send(Message::Deleted(object(each).key)),
                Ok(Some(Err(error))) => return self.failure(error),
                Err(_) if stage != Stage::Listing => {
                    self.link.mended(Task::Watch(self.scope.clone()));
                    stage = Stage::Watching;
                }
                Err(_) | Ok(None) => return Failure::unreachable("it does not answer"),
            }
        }
    }

    fn failure(&self, error: watcher::Error) -> Failure {
        match error {
            watcher::Error::InitialListFailed(error) => Failure::new("list", self.scope, &error),
            watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error) => {
                Failure::new("watch", self.scope, &error)
            }
            watcher::Error::WatchError(status) => {
                Failure::new("watch", self.scope, &kube::Error::Api(status))
            }
            other @ watcher::Error::NoResourceVersion => Failure::unreachable(other),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Listing,
    /// The watcher does not say when a watch has begun, only when it has failed to.
    Starting(Instant),
    Watching,
}

const GONE: u16 = 410;
/// How often to ask for a kind that the cluster lacks.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// A connection that has died without a word is noticed five seconds after this.
const WATCH_SECONDS: u32 = 25;
/// Even metadata may have 256 KiB of annotations.
const PAGE: u32 = 250;
/// The API server's own limit for a request.
const LIST_PATIENCE: Duration = Duration::from_secs(60);
const START: Duration = Duration::from_millis(250);
