//! Path validation, on certificates of the kinds that company, government and device PKIs have.

mod anchors;
mod bundles;
mod constraints;
mod differential;
#[cfg(unix)]
mod explain;
mod names;
mod revocation;
mod spiffe;
mod unchecked;

use handclasp::config::{ClientMode, ClientValidation, CrlPolicy, Source};
use handclasp::{Diagnostic, Engine, Identity, Rejection, Severity, Verdict};
use handclasp_tests::config;
use handclasp_tests::mtls::{NAME, port_config};
use handclasp_tests::pki::Ca;
use handclasp_tests::x509::*;

struct Trust(Engine);

impl Trust {
    fn new(validation: ClientValidation) -> Self {
        let server = Ca::new("servers").server(&[NAME]);
        Self(Engine::new_despite_errors(config([port_config("gate", &server, validation)])))
    }

    fn judge(&self, chain: &[&Cert]) -> Result<Verdict, Rejection> {
        self.0.ports()[0].explain_client(&chain[0].sent_with(&chain[1..]).chain, now())
    }

    /// The status of an admitted client, or the reason for refusing it. What is remembered must not change it.
    fn says(&self, chain: &[&Cert]) -> &'static str {
        let verdict = self.judge(chain);
        assert_eq!(verdict, self.judge(chain));
        verdict.map_or_else(|why| why.reason().name(), |verdict| verdict.status())
    }

    fn detail(&self, chain: &[&Cert]) -> String {
        self.judge(chain).unwrap_err().detail().unwrap().to_owned()
    }

    fn identity(&self, chain: &[&Cert]) -> Identity {
        self.judge(chain).unwrap().verified().unwrap().clone()
    }

    fn codes(&self) -> Vec<&'static str> {
        self.0.diagnostics().iter().map(Diagnostic::code).collect()
    }
}

fn root() -> Cert {
    Draft::ca("O=Example/CN=Our Root").self_signed()
}

fn deck() -> Draft {
    Draft::leaf("O=Example/CN=deck")
}

fn file(certs: &[&Cert]) -> Source {
    Source::bytes("certificates", bundle(certs))
}

fn require(cas: &[&Cert]) -> ClientValidation {
    ClientValidation::require(file(cas))
}

fn nothing() -> ClientValidation {
    ClientValidation::new(ClientMode::Require)
}

fn crls(all: &[Crl]) -> Source {
    Source::bytes("crls", String::from_iter(all.iter().map(Crl::pem)))
}

fn lenient(validation: ClientValidation) -> ClientValidation {
    validation.missing_crl(CrlPolicy::Admit).stale_crl(CrlPolicy::Admit)
}

/// The error that stops a start, if there is one.
fn start(validation: ClientValidation) -> Option<Diagnostic> {
    let server = Ca::new("servers").server(&[NAME]);
    let found = Engine::new(config([port_config("gate", &server, validation)])).err()?;
    found.into_iter().find(|each| each.severity() == Severity::Error)
}

fn strict(validation: ClientValidation) -> ClientValidation {
    validation.missing_crl(CrlPolicy::Refuse).stale_crl(CrlPolicy::Refuse)
}

/// See [`general`].
fn generals(texts: &str) -> Vec<Vec<u8>> {
    texts.split_terminator(' ').map(general).collect()
}
