//! Path validation, on certificates of the kinds that company, government and device PKIs have.

mod anchors;
mod constraints;
mod differential;
#[cfg(unix)]
mod explain;
mod names;
mod revocation;
mod spiffe;

use handclasp::config::{ClientMode, ClientValidation, CrlPolicy, Source};
use handclasp::{Diagnostic, Engine, Identity, Rejection, Verdict};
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

fn strict(validation: ClientValidation) -> ClientValidation {
    validation.missing_crl(CrlPolicy::Refuse).stale_crl(CrlPolicy::Refuse)
}

/// See [`general`].
fn generals(texts: &str) -> Vec<Vec<u8>> {
    texts.split_terminator(' ').map(general).collect()
}
