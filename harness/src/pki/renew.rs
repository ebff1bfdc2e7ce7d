//! Replaces a certificate of an existing folder, and its key, with new ones for the same names.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::oid_registry::OID_SIG_ED25519;
use x509_parser::prelude::{GeneralName, X509Certificate};
use x509_parser::public_key::PublicKey;

use super::authority::{Authority, Identity, KeyType};
use super::folder::{Folder, replace};

/// Renews the certificate called `name`, and gives the files that it replaced.
pub(super) fn renew(dir: &Path, name: &str) -> Result<Vec<PathBuf>> {
    let folder = Folder::open(dir)?;
    folder.with_leaf(name, |path, old| {
        let new =
            successor(&folder.authority, old).with_context(|| format!("cannot renew {}", path.display()))?;
        let (key_path, both) = (path.with_extension("key"), new.cert_pem.clone() + &new.key_pem);
        let is_one_file = key_path.canonicalize().ok() == Some(path.canonicalize()?);
        let files = match path.extension().is_some_and(|extension| extension == "crt") && !is_one_file {
            true => vec![(path, &*new.cert_pem), (&key_path, &new.key_pem)],
            false if PrivateKeyDer::from_pem_file(path).is_ok() => vec![(path, &*both)],
            false => bail!("{} holds no key, so none is put there; name the .crt file", path.display()),
        };
        folder.remember(old)?;
        replace(&files)?;
        Ok(files.iter().map(|(path, _)| path.into()).collect())
    })
}

fn successor(authority: &Authority, old: &X509Certificate<'_>) -> Result<Identity> {
    if !old.extended_key_usage()?.is_some_and(|usage| usage.value.server_auth) {
        let name = old.subject().iter_common_name().next().context("it has no common name")?;
        return authority.client(name.as_str()?);
    }
    let names = old.subject_alternative_name()?.into_iter().flat_map(|names| &names.value.general_names);
    authority.server(&Vec::from_iter(names.filter_map(server_name)), key_type(old)?)
}

fn server_name(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
            Some(v4.or(<[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    }
}

fn key_type(certificate: &X509Certificate<'_>) -> Result<KeyType> {
    let key = certificate.public_key().parsed()?;
    Ok(match (&key, key.key_size()) {
        (PublicKey::EC(_), 256) => KeyType::P256,
        (PublicKey::EC(_), 384) => KeyType::P384,
        (PublicKey::RSA(_), 2048) => KeyType::Rsa2048,
        (PublicKey::RSA(_), 3072) => KeyType::Rsa3072,
        (PublicKey::RSA(_), 4096) => KeyType::Rsa4096,
        _ if certificate.public_key().algorithm.algorithm == OID_SIG_ED25519 => KeyType::Ed25519,
        _ => bail!("its key is of a kind that `pki` does not make"),
    })
}
