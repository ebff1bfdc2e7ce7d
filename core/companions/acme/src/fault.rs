//! What can go wrong with an order, and what is said about it.

use std::time::Duration;

use handclasp::Diagnostic;
use instant_acme::{Error, Problem};
use tokio::time::Instant;

/// Why an attempt has failed.
pub(crate) enum Fault {
    Ca(Error),
    /// It says all there is to say.
    Local(Diagnostic),
    /// Another replica is at it, or has been. Look again.
    Overtaken,
    /// It has been judged already.
    Failed(Setback),
    /// It was not made, since an earlier one or a limit says to wait.
    Wait(Setback),
}

/// A fault that stands, and when to try again.
pub(crate) struct Setback {
    pub(crate) finding: Box<Diagnostic>,
    /// By the CA, so nothing cuts it short.
    pub(crate) asked: Instant,
    pub(crate) own: Instant,
}

impl Setback {
    pub(crate) fn new(finding: Diagnostic, asked: Duration, own: Duration) -> Self {
        Self { finding: finding.into(), asked: Instant::now() + asked, own: Instant::now() + own }
    }

    pub(crate) fn time_left(&self) -> Duration {
        self.asked.max(self.own).saturating_duration_since(Instant::now())
    }
}

impl Fault {
    /// Whether the CA has answered with this one of the error types of RFC 8555 section 6.7.
    pub(crate) fn is(&self, kind: &str) -> bool {
        let Self::Ca(Error::Api(Problem { r#type: Some(urn), .. })) = self else { return false };
        urn.strip_prefix("urn:ietf:params:acme:error:") == Some(kind)
    }

    /// Whether the CA has understood, and said no. An error without a type may be that of a proxy before it.
    pub(crate) fn is_refusal(&self) -> bool {
        let Self::Ca(Error::Api(problem)) = self else { return false };
        let is_its_own =
            |status| problem.r#type.is_some() && status < 500 || matches!(status, 404 | 410 | 429);
        problem.status.is_none_or(is_its_own) && !self.is("badNonce")
    }

    /// Whether it is a refusal that waiting does not mend.
    pub(crate) fn is_final(&self) -> bool {
        self.is_refusal() && !self.is_rate_limit()
    }

    fn is_rate_limit(&self) -> bool {
        self.is("rateLimited") || matches!(self, Self::Ca(Error::Api(Problem { status: Some(429), .. })))
    }

    /// `of_a_refusal` is the remedy when the CA says no for a reason that we do not know.
    pub(crate) fn finding(
        self,
        name: impl std::fmt::Display,
        of_a_refusal: &str,
        suffix: &str,
    ) -> Diagnostic {
        let said = match &self {
            Self::Ca(error) => shorten(&error.to_string()),
            Self::Overtaken => "another replica keeps changing what is stored".into(),
            Self::Local(finding) => return finding.clone(),
            Self::Failed(Setback { finding, .. }) | Self::Wait(Setback { finding, .. }) => {
                return *finding.clone();
            }
        };
        let remedy = match () {
            () if self.is("externalAccountRequired") => {
                "set `eab_key_id` and `eab_key_file` to what the CA gave you"
            }
            () if self.is_rate_limit() && said.contains("https://") => {
                "follow the CA's link, since waiting may not be enough; it is ordered again when the CA allows"
            }
            () if self.is_rate_limit() => "wait: it is ordered again when the CA allows",
            () if self.is_refusal() => of_a_refusal,
            () => "check `directory`, `ca_file` and the way to the CA",
        };
        Diagnostic::error(
            "acme_failed",
            format!("cannot get a certificate for {name}: {said}{suffix}"),
            remedy,
        )
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Ca(error)
    }
}

impl From<Diagnostic> for Fault {
    fn from(fault: Diagnostic) -> Self {
        Self::Local(fault)
    }
}

pub(crate) fn other(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Fault {
    Fault::Ca(Error::Other(why.into()))
}

/// A failure that the CA's limits may count, so that the next attempt waits as after a refusal of its own.
pub(crate) fn refusal(detail: String) -> Fault {
    Error::Api(Problem { r#type: None, detail: Some(detail), status: None, subproblems: Vec::new() }).into()
}

/// For a write that an order can go on without.
pub(crate) fn bear(outcome: Result<(), Fault>) -> Result<(), Fault> {
    let Err(Fault::Local(finding)) = outcome else { return outcome };
    tracing::warn!("{finding}");
    Ok(())
}

/// A link stays whole, since it may be the remedy. Let's Encrypt's to lift a pause is long, and follows a list of names.
fn shorten(text: &str) -> String {
    let (before, link) = text.split_at(text.rfind("https://").unwrap_or(text.len()));
    let gap = if before.chars().nth(500).is_some() { "... " } else { "" };
    format!("{before:.500}{gap}{link:.8000}")
}

pub(crate) const UNUSABLE: &str = "state_unusable";
