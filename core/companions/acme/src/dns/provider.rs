//! Changing a TXT record.

use std::error::Error;
use std::time::Duration;

use async_trait::async_trait;
use handclasp::Diagnostic;
use serde::{Deserialize, Serialize};

/// Writes TXT records for DNS-01, in the place of the configuration's `dns_hook`.
///
/// `name` is absolute, as in `_acme-challenge.example.org.`, and any CNAME there has been followed. Either call may be repeated
/// after a crash, and those of different orders may overlap. They run on the fetcher's own tokio runtime, and one that takes a
/// minute is dropped. An error that is a [`Diagnostic`] is reported as it is.
#[async_trait]
pub trait DnsProvider: Send + Sync + 'static {
    /// Adds `value` to those at `name`. Do not replace them: a wildcard and its base need two at once.
    async fn add(&self, name: &str, value: &str) -> Result<(), Box<dyn Error + Send + Sync>>;

    /// Removes that one value, if it is there.
    async fn remove(&self, name: &str, value: &str) -> Result<(), Box<dyn Error + Send + Sync>>;
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct Record {
    pub(crate) name: String,
    pub(crate) value: String,
}

impl Record {
    pub(crate) async fn add(&self, provider: &dyn DnsProvider) -> Result<(), Diagnostic> {
        self.change("add", provider.add(&self.name, &self.value)).await
    }

    pub(crate) async fn remove(&self, provider: &dyn DnsProvider) -> Result<(), Diagnostic> {
        self.change("remove", provider.remove(&self.name, &self.value)).await
    }

    async fn change(
        &self,
        verb: &str,
        call: impl Future<Output = Result<(), Box<dyn Error + Send + Sync>>>,
    ) -> Result<(), Diagnostic> {
        let late = |_| Err(format!("it had not ended after {} seconds", CHANGE_TIME.as_secs()).into());
        tokio::time::timeout(CHANGE_TIME, call).await.unwrap_or_else(late).map_err(|error| match error.downcast() {
            Ok(diagnostic) => *diagnostic,
            Err(error) => {
                let Self { name, value } = self;
                let remedy = format!(
                    "run the hook by hand with `{verb} {name} {value}`: it must exit with 0, and need not wait for the record to spread"
                );
                Diagnostic::error("dns_hook_failed", format!("cannot {verb} the TXT record {name}: {error}"), remedy)
            }
        })
    }
}

pub(crate) const CHANGE_TIME: Duration = Duration::from_secs(60);
