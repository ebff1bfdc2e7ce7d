//! Reaching the API server, and saying why that failed.

use std::error::Error;
use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use handclasp::{Diagnostic, Origin};
use kube::api::Api;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::kinds::Key;
use crate::lenient::Lenient;

pub(crate) async fn connect(kubeconfig: Option<&Path>) -> Result<Client, Diagnostic> {
    let make = async || -> Result<Client, Box<dyn Error>> {
        let mut config = match kubeconfig {
            Some(path) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default())
                    .await?
            }
            None => Config::infer().await?,
        };
        // Its waits grow to minutes, and hide an outage from the metric.
        config.default_retry = false;
        config.connect_timeout = Some(PATIENCE);
        crate::client::new(config)
    };
    make().await.map_err(|error| {
        // The rest quotes the file, with its tokens.
        let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
        let remedy = "give a kubeconfig that `kubectl` accepts, or run in a Pod with a service account";
        Diagnostic::error("kubernetes_credentials", format!("cannot get credentials: {cause}"), remedy)
            .at(&kubeconfig.map(Origin::new).unwrap_or_default())
    })
}

/// For requests about one object.
pub(crate) fn of(client: &Client, key: &Key, version: &str) -> Api<Lenient<false>> {
    let (client, resource) = (client.clone(), key.kind.resource(version));
    match key.namespace.is_empty() {
        true => Api::all_with(client, &resource),
        false => Api::namespaced_with(client, &key.namespace, &resource),
    }
}

/// The answer to a request that is to `verb` a `resource`, both as RBAC names them.
pub(crate) async fn call<T>(
    verb: &str,
    resource: impl Display,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Failure> {
    match tokio::time::timeout(PATIENCE, request).await {
        Ok(answer) => answer.map_err(|error| Failure::new(verb, resource, &error)),
        Err(_) => Err(Failure::unreachable("it does not answer")),
    }
}

pub(crate) struct Failure {
    /// The HTTP status, if there was an answer.
    pub(crate) code: Option<u16>,
    pub(crate) finding: Diagnostic,
}

impl Failure {
    pub(crate) fn new(verb: &str, resource: impl Display, error: &kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            let causes = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
            return Self::unreachable(causes.last().unwrap_or(error));
        };
        let finding = match status.code {
            FORBIDDEN => Diagnostic::error(
                "kubernetes_forbidden",
                format!("not allowed to `{verb}` {resource}"),
                format!(
                    "grant the service account the verb `{verb}` on that resource{}",
                    if verb == "list" {
                        "; with a Role for some namespaces, name those in --watch-namespace"
                    } else {
                        ""
                    }
                ),
            ),
            401 => Diagnostic::error(
                "kubernetes_credentials",
                "the API server does not accept the credentials",
                "renew the token or the client certificate",
            ),
            code => Diagnostic::error(
                "kubernetes_refused",
                format!(
                    "cannot `{verb}` {resource}: {code} {}",
                    status.message.lines().next().unwrap_or_default()
                ),
                "check the API server; the request is repeated until it succeeds",
            ),
        };
        Self { code: Some(status.code), finding }
    }

    pub(crate) fn unreachable(cause: impl Display) -> Self {
        let message = format!("cannot reach the API server: {cause}");
        let remedy = "check the API server and the way to it; what was last read stays in force";
        Self { code: None, finding: Diagnostic::error(UNREACHABLE, message, remedy) }
    }

    /// For what can be done without.
    pub(crate) fn as_warning(&self) -> Diagnostic {
        Diagnostic::warning(self.finding.code(), self.finding.message(), self.finding.remedy())
    }

    /// Waits before the next attempt. Only an answer has cost the server anything.
    pub(crate) async fn back_off(&self) {
        let longest = match self.code {
            None => 1000,
            Some(FORBIDDEN) => 5000,
            Some(_) => 2000,
        };
        tokio::time::sleep(Duration::from_millis(fastrand::u64(longest / 2..longest))).await;
    }
}

pub(crate) const UNREACHABLE: &str = "kubernetes_unreachable";
pub(crate) const FORBIDDEN: u16 = 403;
pub(crate) const NOT_FOUND: u16 = 404;
pub(crate) const CONFLICT: u16 = 409;
const PATIENCE: Duration = Duration::from_secs(10);
