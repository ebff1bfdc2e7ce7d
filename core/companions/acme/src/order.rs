//! One order (RFC 8555 section 7.4), which a later attempt or another process takes up where it was left.

use std::collections::HashMap;
use std::time::Duration;

use handclasp::supply::{Challenge, Supplier};
use handclasp::{Hostname, KeyPair};
use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeStatus, ChallengeType, Error, Identifier,
    NewOrder, Order, OrderStatus, Problem, RetryPolicy,
};
use rcgen::{CertificateParams, CustomExtension, DistinguishedName};
use serde::{Deserialize, Serialize};

use crate::ca::{Fault, other};
use crate::state::Folder;

/// The key is on disk before the CA is asked to certify it.
#[derive(Deserialize, Serialize)]
struct Stored {
    url: String,
    names: Vec<String>,
    /// In PEM.
    key: String,
}

pub(crate) struct Ordering<'a> {
    pub(crate) supplier: &'a Supplier,
    pub(crate) folder: &'a Folder,
    pub(crate) names: &'a [Hostname],
    /// The certificate whose place it takes, as renewal information names that.
    pub(crate) replaces: Option<CertificateIdentifier<'static>>,
    /// They outlast a request that fails, since the CA may be validating meanwhile.
    pub(crate) challenges: HashMap<Hostname, Challenge>,
}

impl Ordering<'_> {
    /// Gives the key and the chain, in PEM. Call [`finish`] once they are stored.
    pub(crate) async fn advance(&mut self, account: &Account) -> Result<String, Fault> {
        let (mut order, key) = match self.resume(account).await? {
            Some(earlier) => earlier,
            None => self.place(account).await?,
        };
        if order.state().status == OrderStatus::Pending {
            self.prove(&mut order).await?;
            if order.poll_ready(&POLLING).await.map_err(Fault::from).or_else(is_invalid)?
                == OrderStatus::Invalid
            {
                return Err(why_invalid(account, &mut order).await);
            }
        }
        self.challenges.clear();
        match self.collect(&mut order, &key).await {
            // To take it up again would only be refused again.
            Err(fault) if fault.is_final() => finish(self.folder).and(Err(fault)),
            chain => Ok(key.serialize_pem() + &chain?),
        }
    }

    async fn collect(&self, order: &mut Order, key: &rcgen::KeyPair) -> Result<String, Fault> {
        if order.state().status == OrderStatus::Ready {
            let request = params(self.names)?.serialize_request(key).map_err(other)?;
            order.finalize_csr(request.der()).await?;
        }
        Ok(order.poll_certificate(&POLLING).await?)
    }

    async fn resume(&self, account: &Account) -> Result<Option<(Order, rcgen::KeyPair)>, Fault> {
        let stored = self.folder.read_json::<Stored>(FILE)?;
        let Some(stored) =
            stored.filter(|stored| stored.names.iter().eq(self.names.iter().map(Hostname::as_str)))
        else {
            return Ok(None);
        };
        match account.order(stored.url).await.map_err(Fault::from) {
            Ok(mut order) => {
                let is_alive = order.state().status != OrderStatus::Invalid;
                Ok(rcgen::KeyPair::from_pem(&stored.key).ok().filter(|_| is_alive).map(|key| (order, key)))
            }
            // The CA has forgotten it.
            Err(fault) if fault.is_final() => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    async fn place(&mut self, account: &Account) -> Result<(Order, rcgen::KeyPair), Fault> {
        let names = Vec::from_iter(self.names.iter().map(ToString::to_string));
        let identifiers = Vec::from_iter(names.iter().cloned().map(Identifier::Dns));
        let wish = self.replaces.iter().cloned().fold(NewOrder::new(&identifiers), NewOrder::replaces);
        let order = match account.new_order(&wish).await.map_err(Fault::from) {
            Err(fault) if may_be_about_replacing(&fault) && self.replaces.take().is_some() => {
                account.new_order(&NewOrder::new(&identifiers)).await?
            }
            outcome => outcome?,
        };
        let key = new_key()?;
        self.challenges.clear();
        self.folder.write_json(FILE, &Stored { url: order.url().into(), names, key: key.serialize_pem() })?;
        Ok((order, key))
    }

    /// RFC 8737 section 3.
    async fn prove(&mut self, order: &mut Order) -> Result<(), Fault> {
        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status != AuthorizationStatus::Pending {
                continue;
            }
            let asked = authorization.identifier().to_string();
            let name = self.names.iter().find(|name| name.as_str().eq_ignore_ascii_case(&asked));
            let name = name.ok_or_else(|| other("the CA asks for proof of a name that was not ordered"))?;
            let challenge = authorization.challenge(ChallengeType::TlsAlpn01);
            let mut challenge = challenge.ok_or_else(|| other("the CA does not offer TLS-ALPN-01"))?;
            let (mut params, key) = (params(std::slice::from_ref(name))?, new_key()?);
            params.custom_extensions =
                vec![CustomExtension::new_acme_identifier(challenge.key_authorization().digest().as_ref())];
            let pair =
                KeyPair::from_bytes(params.self_signed(&key).map_err(other)?.der(), &key.serialize_der())?;
            self.challenges.insert(name.clone(), self.supplier.challenge(name, pair));
            if challenge.status == ChallengeStatus::Pending {
                challenge.set_ready().await?;
            }
        }
        Ok(())
    }
}

pub(crate) fn finish(folder: &Folder) -> Result<(), Fault> {
    Ok(folder.remove(FILE)?)
}

/// The CA has no renewal information, ignores it, does not know that certificate, or has replaced it already.
///
/// After any other fault the order must still say what it replaces, which exempts it from rate limits.
fn may_be_about_replacing(fault: &Fault) -> bool {
    match fault {
        Fault::Ca(Error::Unsupported(_)) => true,
        // instant-acme has no variant for it.
        Fault::Ca(Error::Other(why)) => why.to_string().starts_with("replaces field mismatch"),
        _ => fault.is_final(),
    }
}

/// An order that has failed may carry an error of its own, which says less than its challenge's.
fn is_invalid(fault: Fault) -> Result<OrderStatus, Fault> {
    if fault.is_final() { Ok(OrderStatus::Invalid) } else { Err(fault) }
}

async fn why_invalid(account: &Account, order: &mut Order) -> Fault {
    let own = order.state().error.clone();
    let of_a_challenge = async {
        // The first holds its authorizations as they were.
        let mut order = account.order(order.url().into()).await.ok()?;
        let mut authorizations = order.authorizations();
        loop {
            let authorization = authorizations.next().await?.ok()?;
            if let Some(problem) = authorization.challenges.iter().find_map(|each| each.error.clone()) {
                return Some(problem);
            }
        }
    };
    let problem = of_a_challenge.await.or(own);
    problem.map_or_else(
        || refusal("the CA found the order invalid".into()),
        |problem| Error::Api(problem).into(),
    )
}

/// A failure that the CA's limits may count, so that the next attempt waits as after a refusal of its own.
pub(crate) fn refusal(detail: String) -> Fault {
    Error::Api(Problem { r#type: None, detail: Some(detail), status: None, subproblems: Vec::new() }).into()
}

fn params(names: &[Hostname]) -> Result<CertificateParams, Fault> {
    let mut params =
        CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string))).map_err(other)?;
    params.distinguished_name = DistinguishedName::new();
    Ok(params)
}

fn new_key() -> Result<rcgen::KeyPair, Fault> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(other)
}

const FILE: &str = "order.json";
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));
