//! The account with a CA, whose key is stored before the CA hears of it.

use std::path::Path;

use ::http::Request;
use ::http::header::{CONTENT_TYPE, LOCATION};
use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair as _};
use base64::engine::general_purpose::URL_SAFE_PAD_INDIFFERENT;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine as _};
use handclasp::config::AcmeConfig;
use handclasp::{Diagnostic, Origin};
use instant_acme::{Account, Error, Key, Problem};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ca::{Ca, Line};
use crate::fault::{Fault, UNUSABLE, other};
use crate::http::Body;
use crate::lease::POLL;
use crate::schedule::jitter;
use crate::storage::Slot;

#[derive(Deserialize, Serialize)]
struct Stored {
    /// PKCS#8, in base64url.
    key: String,
    /// Once it is registered.
    url: Option<String>,
    /// What the CA was last told.
    contact: Vec<String>,
}

pub(crate) async fn open(ca: &Ca, line: &Line) -> Result<Account, Fault> {
    let mut slot = ca.store.slot(FILE);
    let (stored, url) = match slot.read_json::<Stored>().await? {
        Some(stored) if let Some(url) = stored.url.clone() => (stored, url),
        _ => {
            // A binding to an external account may be good for one request only. No hostname has an `@`.
            let lease = loop {
                match ca.leases.take("@account", Vec::new()).await {
                    Err(Fault::Overtaken) => tokio::time::sleep(jitter(POLL / 2)).await,
                    taken => break taken?,
                }
            };
            lease.hold(create(ca, line, &mut slot)).await?
        }
    };
    let builder = Account::builder_with_http(Box::new(line.clone()));
    let account = builder.from_parts(url, key(&stored, &slot)?.0.into(), ca.config.directory.clone()).await?;
    if stored.contact != ca.config.contact {
        // A CA that dislikes the new address must not cost a renewal.
        match account.update_contacts(&Vec::from_iter(ca.config.contact.iter().map(String::as_str))).await {
            Ok(()) => drop(slot.write_json(&Stored { contact: ca.config.contact.clone(), ..stored }).await),
            Err(error) => tracing::warn!(%error, "the CA has not taken the new `contact`"),
        }
    }
    Ok(account)
}

pub(crate) async fn is_registered(ca: &Ca) -> bool {
    matches!(ca.store.slot(FILE).read_json().await, Ok(Some(Stored { url: Some(_), .. })))
}

/// For a CA that has lost the account. The same key is then registered again.
pub(crate) async fn forget_url(ca: &Ca) -> Result<(), Fault> {
    let mut slot = ca.store.slot(FILE);
    let Some(stored) = slot.read_json::<Stored>().await? else { return Ok(()) };
    slot.write_json(&Stored { url: None, ..stored }).await
}

pub(crate) fn read_binding(file: &Path) -> Result<Vec<u8>, Diagnostic> {
    let text = handclasp::files::read_password(file)?;
    URL_SAFE_PAD_INDIFFERENT.decode(text.trim()).ok().filter(|secret| !secret.is_empty()).ok_or_else(|| {
        let remedy = "put in it the MAC key as the CA gave it, with `-` for any `+` and `_` for any `/`";
        Diagnostic::error("invalid_value", "it holds no key in base64url", remedy).at(&Origin::new(file))
    })
}

async fn create(ca: &Ca, line: &Line, slot: &mut Slot) -> Result<(Stored, String), Fault> {
    let mut stored = match slot.read_json::<Stored>().await? {
        Some(stored) if let Some(url) = stored.url.clone() => return Ok((stored, url)),
        Some(stored) => stored,
        None => {
            let key = BASE64.encode(Key::generate_pkcs8()?.1.secret_pkcs8_der());
            let stored = Stored { key, url: None, contact: ca.config.contact.clone() };
            slot.write_json(&stored).await?;
            stored
        }
    };
    let url = register(&ca.config, line, &key(&stored, slot)?.1).await?;
    stored.url = Some(url.clone());
    slot.write_json(&stored).await.map(|()| (stored, url))
}

/// In PKCS#8, and ready to sign.
fn key(stored: &Stored, slot: &Slot) -> Result<(Vec<u8>, EcdsaKeyPair), Diagnostic> {
    let pkcs8 = BASE64.decode(&stored.key).unwrap_or_default();
    let damaged = |_| {
        Diagnostic::error(UNUSABLE, "its key is damaged", "restore it, or move it away").at(&slot.origin())
    };
    EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &pkcs8)
        .map(|key| (pkcs8, key))
        .map_err(damaged)
}

/// RFC 8555 section 7.3. A key that is known already gives its account, so this may be repeated after a crash.
///
/// instant-acme binds an external account only to a key that it makes itself and returns afterwards. A crash in
/// between would lose the account, and many CAs let a binding be used once.
async fn register(config: &AcmeConfig, line: &Line, key: &EcdsaKeyPair) -> Result<String, Fault> {
    let send = async |request: ::http::request::Builder, body: Vec<u8>| {
        line.send(request.body(Body::from(body))?).await
    };
    let directory = send(Request::get(&config.directory), Vec::new()).await?;
    let directory: Value = serde_json::from_slice(directory.body()).unwrap_or_default();
    let (Some(url), Some(nonces)) = (directory["newAccount"].as_str(), directory["newNonce"].as_str()) else {
        return Err(other("`directory` does not lead to an ACME directory"));
    };
    let (x, y) = key.public_key().as_ref()[1..].split_at(32);
    let jwk = json!({"crv": "P-256", "kty": "EC", "x": BASE64.encode(x), "y": BASE64.encode(y)});
    let mut payload = json!({"termsOfServiceAgreed": config.accept_terms, "contact": config.contact});
    if let (Some(id), Some(file)) = (&config.eab_key_id, &config.eab_key_file) {
        let secret = read_binding(file)?;
        let sign = |message: &[u8]| Ok(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &secret), message));
        payload["externalAccountBinding"] = jws(&json!({"alg": "HS256", "kid": id, "url": url}), &jwk, sign)?;
    }
    let fresh = send(Request::head(nonces), Vec::new()).await?;
    let nonce = fresh.headers().get("replay-nonce").and_then(|nonce| nonce.to_str().ok());
    let header = json!({"alg": "ES256", "jwk": jwk, "nonce": nonce, "url": url});
    let signed =
        jws(&header, &payload, |message| key.sign(&SystemRandom::new(), message).map_err(|_| Error::Crypto))?;
    let answer =
        send(Request::post(url).header(CONTENT_TYPE, "application/jose+json"), signed.to_string().into())
            .await?;
    if !answer.status().is_success() {
        return Err(serde_json::from_slice::<Problem>(answer.body())
            .map_or_else(Error::from, Error::from)
            .into());
    }
    let location = answer.headers().get(LOCATION).and_then(|url| url.to_str().ok());
    location.map(String::from).ok_or_else(|| other("the CA gave the account no URL"))
}

/// RFC 7515 section 7.2.2.
fn jws<S: AsRef<[u8]>>(
    header: &Value,
    payload: &Value,
    sign: impl FnOnce(&[u8]) -> Result<S, Error>,
) -> Result<Value, Error> {
    let [protected, payload] = [header, payload].map(|part| BASE64.encode(part.to_string()));
    let signature = BASE64.encode(sign(format!("{protected}.{payload}").as_bytes())?);
    Ok(json!({"protected": protected, "payload": payload, "signature": signature}))
}

const FILE: &str = "account.json";
