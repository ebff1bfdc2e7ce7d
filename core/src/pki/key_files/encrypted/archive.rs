//! The certificates and keys in a PKCS#12 archive (RFC 7292 section 4), byte for byte.
//!
//! aws-lc's reader refuses an archive with PBMAC1 or with no MAC, and p12-keystore one in BER. So the outline is read here.

use super::algorithms::{Fault, sequence};
use super::password::Password;
use crate::pki::key_files::ber;
use crate::pki::x509::{Element, oid, tag};
use crate::tls::passwords::Secret;

#[derive(Default)]
pub(super) struct Archive {
    pub(super) certificates: Vec<Vec<u8>>,
    pub(super) keys: Vec<Secret>,
}

impl Archive {
    pub(super) fn open(bytes: &[u8], mut password: Password<'_>) -> Result<Self, Fault> {
        let [_version, content, ref mac @ ..] = list(bytes)?[..] else { return Err(Fault::Damaged) };
        let (DATA, content) = typed(content)? else { return Err(public_key()) };
        let safes = octets(content)?;
        if let Some(mac) = mac.first() {
            password.verify(*mac, &safes)?;
        }
        let mut this = Self::default();
        for safe in list(&safes)? {
            let (bags, if_unreadable) = match typed(safe)? {
                (DATA, content) => (octets(content)?, Fault::Damaged),
                (ENCRYPTED_DATA, content) => (decrypt(content, &mut password)?, Fault::WrongPassword),
                _ => return Err(public_key()),
            };
            for bag in list(&bags).map_err(|_| if_unreadable)? {
                this.add(bag, &mut password)?;
            }
        }
        Ok(this)
    }

    fn add(&mut self, bag: Element<'_>, password: &mut Password<'_>) -> Result<(), Fault> {
        match typed(bag)? {
            (KEY_BAG, key) => self.keys.push(key.whole.to_vec().into()),
            (SHROUDED_KEY_BAG, key) => self.keys.push(password.open_key(key)?),
            (CERTIFICATE_BAG, inner) => self.certificates.push(octets(typed(inner)?.1)?.to_vec()),
            // CRLs, and Java's secrets, are no part of a pair.
            _ => {}
        }
        Ok(())
    }
}

/// `EncryptedData`: RFC 5652 section 8.
fn decrypt(content: Element<'_>, password: &mut Password<'_>) -> Result<Secret, Fault> {
    let [_version, info, ..] = sequence(content)?[..] else { return Err(Fault::Damaged) };
    let [_kind, scheme, data] = sequence(info)?[..] else { return Err(Fault::Damaged) };
    password.decrypt(scheme, data)
}

/// The identifier and the value of a `ContentInfo` or a bag.
fn typed(value: Element<'_>) -> Result<(&[u8], Element<'_>), Fault> {
    let [kind, wrapped, ..] = sequence(value)?[..] else { return Err(Fault::Damaged) };
    match ber::parts(wrapped, tag::constructed(0)).as_deref() {
        Some([inner]) => Ok((kind.content, *inner)),
        _ => Err(Fault::Damaged),
    }
}

/// The values of the sequence that `bytes` starts with.
fn list(bytes: &[u8]) -> Result<Vec<Element<'_>>, Fault> {
    sequence(ber::first(bytes).ok_or(Fault::Damaged)?)
}

fn octets(value: Element<'_>) -> Result<Secret, Fault> {
    ber::octets(value).ok_or(Fault::Damaged)
}

fn public_key() -> Fault {
    Fault::Unsupported("a public key in the place of a password".into())
}

const DATA: &[u8] = oid!("1.2.840.113549.1.7.1");
const ENCRYPTED_DATA: &[u8] = oid!("1.2.840.113549.1.7.6");
const KEY_BAG: &[u8] = oid!("1.2.840.113549.1.12.10.1.1");
const SHROUDED_KEY_BAG: &[u8] = oid!("1.2.840.113549.1.12.10.1.2");
const CERTIFICATE_BAG: &[u8] = oid!("1.2.840.113549.1.12.10.1.3");
