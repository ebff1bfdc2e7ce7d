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

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Engine;
pub use super::needs::Needs;
use super::needs::OnChange;
use super::reload::Reloader;
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::base::name::{HostPattern, Hostname};
pub use crate::handshake::Challenge;
use crate::loading::files::{FetchedCrls, Owner};
use crate::loading::trust::fetched::CrlUrl;
use crate::pki::key_files::{CRL_LIMIT, KeyPair, check_size};
use crate::pki::responder::Question;
use crate::pki::validation::authority::Authorities;
use crate::pki::validation::crl::CrlFile;

/// Hands an engine what has been fetched for it. Each call may wait for a reload, but holds up no handshake.
///
/// What it has handed over stays in force after it is dropped, for as long as the configuration asks for it.
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let certificate = pki.issue("site", &["localhost"]).certificate();
/// use handclasp::Engine;
/// use handclasp::config::{ClientValidation, Config, PortConfig};
/// use handclasp::supply::Supplier;
///
/// let validation = ClientValidation::require(pki.ca()).crl_url("http://ca.example.org/clients.crl");
/// let port = PortConfig::named("api").certificate(certificate).client_validation(validation);
/// let supplier = Supplier::new(&Engine::new(Config::builder().state_dir("state").port(port).build()?)?);
///
/// for url in supplier.needs().crl_urls() {
///     assert!(supplier.crl(url, b"<html>Sign in to the network</html>").is_err());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Supplier {
    engine: Engine,
    is_batching: bool,
    _on_change: Option<Arc<OnChange>>,
}

impl Supplier {
    /// One for `engine`.
    pub fn new(engine: &Engine) -> Self {
        Self { engine: engine.clone(), is_batching: false, _on_change: None }
    }

    /// One that has `on_change` told of the needs now and after each load that changes them, until its last clone is
    /// dropped. It replaces any earlier one. `on_change` runs within the load, so it must not call a supplier or reload.
    pub fn following(engine: &Engine, on_change: impl Fn(&Needs) + Send + Sync + 'static) -> Self {
        let (on_change, mut reloader): (Arc<OnChange>, _) = (Arc::new(on_change), engine.0.reloader.lock());
        reloader.subscriber.on_change = Some(Arc::downgrade(&on_change));
        on_change(&reloader.subscriber.needs);
        Self { engine: engine.clone(), is_batching: false, _on_change: Some(on_change) }
    }

    /// Has it judge and keep what it is given, but put that in force only at [`publish`](Self::publish) or the next reload.
    ///
    /// Otherwise each change costs a load, which adds up with hundreds of URLs or names. A revocation waits too, so publish soon.
    #[must_use]
    pub fn batching(self) -> Self {
        Self { is_batching: true, ..self }
    }

    /// Puts in force, in one load, all that [batching](Self::batching) has kept back. It says whether there was anything.
    pub fn publish(&self) -> bool {
        let mut reloader = self.engine.0.reloader.lock();
        let is_ahead = !reloader.loader.files.supplied.ahead.is_empty();
        reloader.catch_up(&self.engine.0.published);
        is_ahead
    }

    /// What the engine wants now.
    pub fn needs(&self) -> Needs {
        self.engine.0.reloader.lock().subscriber.needs.clone()
    }

    /// Serves `pair` for the [entry](crate::config::CertificateConfig::acme) whose first name is `name`, if there is one.
    pub fn certificate(&self, name: &HostPattern, pair: &KeyPair) {
        let mut reloader = self.engine.0.reloader.lock();
        let owners = Vec::from_iter(reloader.subscriber.needs.owners_of_certificate(name).cloned());
        let held = &mut reloader.loader.files.supplied.certificates;
        if !owners.is_empty() && held.get(name).is_none_or(|held| held.chain() != pair.chain()) {
            held.insert(name.clone(), pair.with_origin(Origin::new(format!("acme:{name}"))));
            self.changed(&mut reloader, owners);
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
    /// If one is damaged, does not verify, is older than the last or has gone. The last one then stays in force. The
    /// others in the answer still count, unless it is the first.
    ///
    /// Each tenant that lists `url` judges the answer by itself. If it is good for some, the others' faults are among the
    /// engine's diagnostics instead.
    pub fn crl(&self, url: &str, answer: &[u8]) -> Result<Option<SystemTime>, Diagnostic> {
        let new = parse_crls(url, answer)?;
        let due = new.crls.iter().filter_map(|crl| crl.next_update).min();
        self.change_crls(url, new, |judge, new| judge.take_answer(new)).map(|_| due)
    }

    /// What to keep on disk for `url`, after each answer, good or not: the latest CRLs that it has given.
    pub fn saved_crls(&self, url: &str) -> Vec<u8> {
        let (reloader, mut seen) = (self.engine.0.reloader.lock(), HashSet::new());
        let held = |(owner, _): (&Owner, _)| {
            reloader.loader.files.supplied.crls.get(&(url.to_owned(), owner.clone()))
        };
        let all = reloader.subscriber.needs.judges(url).filter_map(held).flat_map(FetchedCrls::all);
        // Tenants' copies share their bytes, and are told apart without reading those.
        let mut copies = Vec::from_iter(all.map(|crl| crl.der()).filter(|der| seen.insert(der.as_ptr())));
        let mut distinct = HashSet::new();
        copies.retain(|der| distinct.insert(*der));
        copies.concat()
    }

    /// Puts in force those of [`saved_crls`](Self::saved_crls) that are later than the engine's, and whose CA is still
    /// listed. It says whether any CRL of `url` is then in force.
    ///
    /// # Errors
    ///
    /// If they are damaged. Nothing has then changed.
    pub fn restore_crls(&self, url: &str, saved: &[u8]) -> Result<bool, Diagnostic> {
        let saved = parse_crls(url, saved)?;
        self.change_crls(url, saved, |judge, saved| judge.take_saved(saved))
    }

    /// The URL of `pair`'s OCSP responder, and the request to send there.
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
        let held = &mut reloader.loader.files.supplied.staples;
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
        // Part of an answer is not signed, so the same statement again is no reason to take other bytes.
        let is_held = last == Some((made, is_revoked))
            && held.get(&pair.fingerprint()).is_some_and(|last| last.check(pair, now) == verdict);
        if (verdict.is_ok() || is_revoked) && !is_held {
            held.insert(pair.fingerprint(), Arc::new(new));
            let owners =
                Vec::from_iter(reloader.subscriber.needs.owners_of_staple(pair.fingerprint()).cloned());
            self.changed(&mut reloader, owners);
        }
        let error =
            |why: Diagnostic| Diagnostic::error(why.code(), why.message(), why.remedy()).at(why.origin());
        verdict.map(|until| (made, until.unwrap_or(now))).map_err(error)
    }

    /// Has `findings` stand among the engine's [diagnostics](Engine::diagnostics), in the place of those last reported.
    ///
    /// It takes no load. One that is at a CRL's URL which only one tenant lists is given that tenant's name.
    pub fn report(&self, findings: Diagnostics) {
        let mut reloader = self.engine.0.reloader.lock();
        let needs = &reloader.subscriber.needs;
        let named = findings.into_iter().map(|finding| {
            let url = finding.origin().file().and_then(Path::to_str);
            match Vec::from_iter(url.into_iter().flat_map(|url| needs.judges(url)).take(2))[..] {
                [(Some(tenant), _)] => finding.on_port(tenant),
                _ => finding,
            }
        });
        reloader.loader.files.supplied.findings = named.collect();
        self.changed(&mut reloader, []);
    }

    /// Says whether any CRL of `url` is then in force.
    fn change_crls(
        &self,
        url: &str,
        crls: CrlFile,
        change: impl Fn(&mut CrlUrl<'_>, CrlFile) -> Result<(), Diagnostic>,
    ) -> Result<bool, Diagnostic> {
        let mut reloader = self.engine.0.reloader.lock();
        let (needs, held) = (reloader.subscriber.needs.clone(), &mut reloader.loader.files.supplied.crls);
        let judge = |(owner, judges): (&Owner, &Vec<Arc<Authorities>>)| {
            let key = (url.to_owned(), owner.clone());
            let mut judge = CrlUrl::new(url, judges.iter().map(|each| &**each).collect(), held.get(&key));
            let fault = change(&mut judge, crls.unjudged()).err();
            match judge.finish() {
                Ok(new) => (key, Some(new), fault),
                Err(too_large) => (key, None, Some(too_large)),
            }
        };
        let judged = Vec::from_iter(needs.judges(url).map(judge));
        let is_good_for_any = judged.iter().any(|(.., fault)| fault.is_none());
        let told = match judged.first() {
            None => Some(
                Diagnostic::error("invalid_url", "no port lists it", "add it to `crl_urls`")
                    .at(&Origin::new(url)),
            ),
            Some(((_, owner), _, fault)) => fault.clone().filter(|_| owner.is_none() || !is_good_for_any),
        };
        let (mut changed, mut is_in_force) = (Vec::new(), false);
        for (key, new, fault) in judged {
            let last = held.get(&key);
            let Some(mut new) = new.or(last.cloned()) else { continue };
            new.fault = fault.filter(|fault| key.1.is_some() && told.as_ref() != Some(fault));
            let same = last.filter(|last| last.file.ders().eq(new.file.ders()));
            changed.extend(same.is_none_or(|same| same.fault != new.fault).then(|| key.1.clone()));
            // Ports know an unchanged file by its address.
            new.file = same.map_or(new.file, |same| same.file.clone());
            is_in_force |= new.in_force().is_some();
            held.insert(key, new);
        }
        self.changed(&mut reloader, changed);
        told.map_or(Ok(is_in_force), Err)
    }

    fn changed(&self, reloader: &mut Reloader, owners: impl IntoIterator<Item = Owner>) {
        reloader.loader.files.supplied.ahead.extend(owners);
        if !self.is_batching {
            reloader.catch_up(&self.engine.0.published);
        }
    }
}

impl fmt::Debug for Supplier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supplier").finish_non_exhaustive()
    }
}

fn parse_crls(url: &str, bytes: &[u8]) -> Result<CrlFile, Diagnostic> {
    let origin = Origin::new(url);
    check_size(bytes.len() as u64, CRL_LIMIT).map_err(|fault| fault.at(&origin))?;
    CrlFile::parse(bytes, &origin)
}

const CLOCK_SKEW: Duration = Duration::from_secs(300);
