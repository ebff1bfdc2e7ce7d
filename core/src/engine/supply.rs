//! For whatever fetches an engine's certificates, CRLs and OCSP responses, since the engine opens no connection.
//!
//! The `handclasp-acme` crate is one. A fetcher only moves bytes: whether they are good is decided here.
//!
//! ```
//! use handclasp::Engine;
//! use handclasp::config::{AcmeConfig, CertificateConfig, Config, PortConfig};
//! use handclasp::supply::Supplier;
//!
//! let mut acme = AcmeConfig::new("https://ca.example.org/directory");
//! acme.accept_terms = true;
//! let port = PortConfig::named("https").certificate(CertificateConfig::acme(["example.org".parse()?]));
//! let engine = Engine::new(Config::builder().acme(acme).state_dir("state").port(port).build()?)?;
//!
//! let supplier = Supplier::new(&engine);
//! for names in supplier.needs().certificates() {
//! #   let made = rcgen::generate_simple_self_signed([names[0].to_string()]).unwrap();
//! #   let (chain, key) = (made.cert.pem(), made.signing_key.serialize_pem());
//! #   let order = |_| handclasp::KeyPair::from_bytes(chain.as_bytes(), key.as_bytes());
//!     supplier.certificate(&names[0], &order(names)?);
//! }
//! assert!(engine.diagnostics().is_empty());
//! # Ok::<(), handclasp::Diagnostics>(())
//! ```

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Engine;
pub use super::needs::Needs;
use super::needs::OnChange;
use super::reload::Reloader;
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::base::name::Hostname;
use crate::file_cache::Scope;
pub use crate::handshake::Challenge;
use crate::pki::key_files::{CRL_LIMIT, KeyPair, check_size};
use crate::pki::responder::Question;
use crate::pki::validation::crl::CrlFile;
use crate::policy::trust::fetched;

/// Hands an engine what has been fetched for it. Each call may wait for a reload, but holds up no handshake.
///
/// What it has handed over stays in force after it is dropped, for as long as the configuration asks for it.
#[derive(Clone)]
pub struct Supplier {
    engine: Engine,
    _on_change: Option<Arc<OnChange>>,
}

impl Supplier {
    /// One for `engine`.
    pub fn new(engine: &Engine) -> Self {
        Self { engine: engine.clone(), _on_change: None }
    }

    /// One that has `on_change` told of the needs now and after each load that changes them, until its last clone is
    /// dropped. It replaces any earlier one. `on_change` runs within the load, so it must not call a supplier or reload.
    pub fn following(engine: &Engine, on_change: impl Fn(&Needs) + Send + Sync + 'static) -> Self {
        let (on_change, mut reloader): (Arc<OnChange>, _) = (Arc::new(on_change), engine.0.reloader.lock());
        reloader.subscriber.on_change = Some(Arc::downgrade(&on_change));
        on_change(&reloader.subscriber.needs);
        Self { engine: engine.clone(), _on_change: Some(on_change) }
    }

    /// What the engine wants now.
    pub fn needs(&self) -> Needs {
        self.engine.0.reloader.lock().subscriber.needs.clone()
    }

    /// Serves `pair` for the [entry](crate::config::CertificateConfig::acme) whose first name is `name`, if there is one.
    pub fn certificate(&self, name: &Hostname, pair: &KeyPair) {
        let mut reloader = self.engine.0.reloader.lock();
        let is_wanted = reloader.subscriber.needs.certificates().any(|names| names[0] == *name);
        let held = &mut reloader.compiler.files.supplied.certificates;
        if is_wanted && held.get(name).is_none_or(|held| held.chain() != pair.chain()) {
            held.insert(name.clone(), pair.with_origin(Origin::new(format!("acme:{name}"))));
            self.publish(&mut reloader);
        }
    }

    /// Answers a CA's TLS-ALPN-01 validation of `name` with `certificate`, on every port, until the result is dropped.
    ///
    /// Only a hello for that name whose sole ALPN protocol is `acme-tls/1` gets it. That connection is asked for no
    /// certificate, gets no ticket and ends as [`AcmeChallenge`](crate::FailureKind::AcmeChallenge), before the pause.
    pub fn challenge(&self, name: &Hostname, certificate: KeyPair) -> Challenge {
        self.engine.hooks().challenges.open(name.clone(), certificate)
    }

    /// Puts the CRLs that `url` gave in force, and gives the earliest `nextUpdate` among them.
    ///
    /// # Errors
    ///
    /// If they are damaged, do not verify, or are older than the last. Nothing has then changed.
    pub fn crl(&self, url: &str, answer: &[u8]) -> Result<Option<SystemTime>, Diagnostic> {
        let origin = Origin::new(url);
        check_size(answer.len() as u64, CRL_LIMIT).map_err(|fault| fault.at(&origin))?;
        let new = CrlFile::parse(answer, &origin)?;
        let due = new.crls.iter().filter_map(|crl| crl.next_update).min();
        let mut reloader = self.engine.0.reloader.lock();
        let last = reloader.compiler.files.supplied.crls.get(url).map(Arc::as_ref);
        let verdicts =
            reloader.compiler.trust.authorities_for(url).map(|cas| fetched::check(url, &new, last, cas));
        // A port that can tell that it is older must not be outvoted by one that cannot.
        let rank = |verdict: &Result<(), Diagnostic>| match verdict {
            Err(fault) if fault.code() == "crl_rolled_back" => 0,
            Ok(()) => 1,
            Err(_) => 2,
        };
        let unwanted =
            || Diagnostic::error("invalid_url", "no port lists it", "add it to `crl_urls`").at(&origin);
        verdicts.min_by_key(rank).ok_or_else(unwanted)??;
        if last.is_none_or(|last| {
            !last.crls.iter().map(|crl| crl.der()).eq(new.crls.iter().map(|crl| crl.der()))
        }) {
            reloader.compiler.files.supplied.crls.insert(url.into(), Arc::new(new));
            self.publish(&mut reloader);
        }
        Ok(due)
    }

    /// The URL of `pair`'s OCSP responder, and the request to post there.
    ///
    /// # Errors
    ///
    /// If it names no responder, or its chain lacks its issuer.
    pub fn ocsp_request(&self, pair: &KeyPair) -> Result<(String, Vec<u8>), Diagnostic> {
        Question::about(pair).map(|question| (question.url.clone(), question.request()))
    }

    /// Staples the responder's `answer` to `pair`, and gives its `thisUpdate` and the time at which it will be dropped.
    ///
    /// # Errors
    ///
    /// If it does not verify, is not current, is older than the last or does not say `good`. The last one then stays,
    /// unless this one proves that the certificate is revoked.
    pub fn staple(&self, pair: &KeyPair, answer: &[u8]) -> Result<(SystemTime, SystemTime), Diagnostic> {
        let (question, now) = (Question::about(pair)?, SystemTime::now());
        let (new, mut reloader) = (question.verify(answer, now)?, self.engine.0.reloader.lock());
        let held = &mut reloader.compiler.files.supplied.staples;
        let last = held.get(&pair.fingerprint()).and_then(|last| last.says(pair));
        let refuse = |what| {
            let message = format!("the OCSP response for {} is {what}", pair.origin());
            Err(Diagnostic::error("bad_ocsp", message, "check the responder, and both clocks")
                .at(&Origin::new(&question.url)))
        };
        let (made, is_revoked) = new.says(pair).unwrap_or((now, false));
        if made > now + CLOCK_SKEW {
            return refuse("from the future");
        } else if last.is_some_and(|(before, was_revoked)| {
            made < before || made == before && was_revoked && !is_revoked
        }) {
            return refuse("older than the last");
        }
        let verdict = new.check(pair, now);
        if verdict.is_ok() || is_revoked {
            held.insert(pair.fingerprint(), Arc::new(new));
            self.publish(&mut reloader);
        }
        let error =
            |why: Diagnostic| Diagnostic::error(why.code(), why.message(), why.remedy()).at(why.origin());
        verdict.map(|until| (made, until.unwrap_or(now))).map_err(error)
    }

    /// Has `findings` stand among the engine's [diagnostics](Engine::diagnostics), in the place of those last reported.
    pub fn report(&self, findings: Diagnostics) {
        let mut reloader = self.engine.0.reloader.lock();
        if reloader.compiler.files.supplied.findings != findings {
            reloader.compiler.files.supplied.findings = findings;
            self.publish(&mut reloader);
        }
    }

    fn publish(&self, reloader: &mut Reloader) {
        reloader.run(&self.engine.0.published, None, Scope::Supplied);
    }
}

impl fmt::Debug for Supplier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supplier").finish_non_exhaustive()
    }
}

const CLOCK_SKEW: Duration = Duration::from_secs(300);
