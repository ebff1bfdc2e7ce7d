//! The one reader of certificates, keys, CAs and CRLs, in whatever state a tool or an editor left them.

#[cfg(feature = "pkcs")]
mod ber;
#[cfg(feature = "spiffe")]
mod bundle;
mod chain;
mod der;
mod distrust;
#[cfg(all(feature = "pkcs", not(feature = "fips")))]
mod encrypted;
#[cfg(test)]
pub(crate) mod fixture;
mod item;
mod key;
mod key_pair;
mod key_type;
mod kind;
#[cfg(any(feature = "yaml", feature = "watch"))]
mod listing;
mod matched;
mod ocsp;
mod pem;
#[cfg(feature = "pkcs")]
mod pkcs;
#[cfg(feature = "pkcs")]
mod pkcs7;
mod read;
mod scan;
mod signer;
#[cfg(test)]
mod tests;
mod text;

use std::path::Path;

use rustls_pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use zeroize::Zeroizing;

#[cfg(feature = "spiffe")]
pub(crate) use self::bundle::spiffe_bundle;
pub(crate) use self::distrust::Purpose;
use self::item::Item;
pub(crate) use self::key::Loading;
pub use self::key_pair::KeyPair;
pub use self::key_type::{KeyType, SignatureScheme};
use self::kind::Kind;
#[cfg(any(feature = "yaml", feature = "watch"))]
pub(crate) use self::listing::documents_at;
pub(crate) use self::matched::{Input, Matched};
pub(crate) use self::ocsp::Staple;
#[cfg(any(feature = "yaml", feature = "watch"))]
pub(crate) use self::read::CONFIG_LIMIT;
use self::read::DISTRUSTED;
pub(crate) use self::read::{
    CA_LIMIT, CRL_LIMIT, ReadError, SMALL_LIMIT, check_size, read_file, read_known_file, unreadable,
};
pub use self::signer::Signer;
pub(crate) use self::text::ascii;
use self::text::text;
#[cfg(feature = "yaml")]
pub(crate) use self::text::{lossy_text, undecodable};
use crate::base::diagnostic::{Diagnostic, Origin};

/// Reads the CAs by which a client is to verify servers, as the engine reads a backend's: PEM or DER, however it
/// was saved.
pub fn read_server_cas(path: impl AsRef<Path>) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
    server_cas(&read_file(path.as_ref(), CA_LIMIT)?, &Origin::new(path))
}

/// Reads a chain and its key as the engine reads its own, for use as a client. The paths may be the same.
pub fn read_chain_and_key(
    chain: impl AsRef<Path>,
    key: impl AsRef<Path>,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Diagnostic> {
    let read = |path| Ok::<_, Diagnostic>((read_file(path, SMALL_LIMIT)?, Origin::new(path)));
    let (chain, key) = (chain.as_ref(), key.as_ref());
    let ((bytes, origin), key) = (read(chain)?, (key != chain).then(|| read(key)).transpose()?);
    let key = key.as_ref().map(|(bytes, origin)| Input { bytes, origin, password: None });
    let (chain, key) =
        Matched::read(Input { bytes: &bytes, origin: &origin, password: None }, key, Loading::Now)?
            .into_der();
    Ok((chain, key.clone_key()))
}

/// Reads the certificates in a file, in their order, and passes over a key beside them.
pub fn read_chain(path: impl AsRef<Path>) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
    let items = scan::read(&read_file(path.as_ref(), SMALL_LIMIT)?, &Origin::new(path), Kind::Certificate)?;
    let (chain, others) = items.into_iter().partition::<Vec<_>, _>(|item| item.kind == Kind::Certificate);
    match others.first() {
        Some(other) if chain.is_empty() => Err(other.misplaced(Kind::Certificate)),
        _ => Ok(chain.into_iter().map(|item| item.into_der().into()).collect()),
    }
}

/// Reads a password or a PIN as the engine reads a `password_file`: the first line that is not empty.
pub fn read_password(path: impl AsRef<Path>) -> Result<String, Diagnostic> {
    password(&read_file(path.as_ref(), SMALL_LIMIT)?, &Origin::new(path)).map(|line| line.to_string())
}

pub(crate) fn password(bytes: &[u8], origin: &Origin) -> Result<Zeroizing<String>, Diagnostic> {
    Ok(text(bytes, origin)?.lines().find(|line| !line.is_empty()).unwrap_or_default().to_owned().into())
}

/// Whether a file can be read and has a private key in it, usable or not.
pub(crate) fn holds_key(path: &Path) -> bool {
    let items =
        read_file(path, SMALL_LIMIT).and_then(|bytes| scan::read(&bytes, &Origin::new(path), Kind::Key));
    items.is_ok_and(|items| items.iter().any(|item| item.kind == Kind::Key || item.kind.is_encrypted()))
}

/// Every certificate in a file that must hold nothing but certificates to trust for clients, or say `none`.
pub(crate) fn client_cas(bytes: &[u8], origin: &Origin) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
    // An empty file is what a failed write leaves, so it cannot be the way to withdraw the last one.
    let says_none = |text: &str| {
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.next().is_some_and(|line| line.eq_ignore_ascii_case("none")) && lines.next().is_none()
    };
    trusted_for(Purpose::Clients, bytes, origin).or_else(|fault| match fault.code() {
        _ if says_none(text::ascii(bytes).trim_end_matches('\u{1a}')) => Ok(Vec::new()),
        code @ "no_content" => {
            let remedy = format!("{}; to trust nothing from it, write the word `none` in it", fault.remedy());
            Err(Diagnostic::error(code, fault.message(), remedy).at(fault.origin()))
        }
        _ => Err(fault),
    })
}

/// The certificates that are still whole in a file that cannot be read as a whole.
pub(crate) fn remaining_certificates(bytes: &[u8], origin: &Origin) -> impl Iterator<Item = Vec<u8>> + use<> {
    let items =
        scan::read(bytes, origin, Kind::Certificate).unwrap_or_else(|_| pem::standing_blocks(bytes, origin));
    items.into_iter().filter(|item| item.kind == Kind::Certificate).map(Item::into_der)
}

/// The certificates whose trust settings rule out `purpose`, whatever else is wrong with their file.
pub(crate) fn distrusted_for(
    purpose: Purpose,
    bytes: &[u8],
    origin: &Origin,
) -> impl Iterator<Item = Vec<u8>> + use<> {
    let items = only(Kind::Certificate, bytes, origin).unwrap_or_else(|_| pem::intact_blocks(bytes, origin));
    items.into_iter().filter(move |item| item.distrusted.contains(&purpose)).map(Item::into_der)
}

/// Every certificate in a file that must hold nothing but certificates to trust for servers.
pub(crate) fn server_cas(bytes: &[u8], origin: &Origin) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
    trusted_for(Purpose::Servers, bytes, origin)
}

/// Every CRL in a file that must hold CRLs and nothing else.
pub(crate) fn crls(
    bytes: &[u8],
    origin: &Origin,
) -> Result<Vec<CertificateRevocationListDer<'static>>, Diagnostic> {
    Ok(only(Kind::Crl, bytes, origin)?.into_iter().map(|item| item.into_der().into()).collect())
}

fn trusted_for(
    purpose: Purpose,
    bytes: &[u8],
    origin: &Origin,
) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
    let check = |items: &[Item]| match items.iter().find(|item| item.distrusted.contains(&purpose)) {
        Some(item) => {
            let message = format!("this certificate's trust settings rule out {}", purpose.name());
            let remedy = "remove it from the file, or if you do trust it, clear them: openssl x509 -clrtrust -clrreject";
            Err(Diagnostic::error(DISTRUSTED, message, remedy).at(&item.origin))
        }
        None => Ok(()),
    };
    // Distrust comes before every other fault, since those leave the file's last good content in use.
    let items = only(Kind::Certificate, bytes, origin)
        .or_else(|fault| check(&pem::intact_blocks(bytes, origin)).and(Err(fault)))?;
    check(&items)?;
    Ok(items.into_iter().map(|item| item.into_der().into()).collect())
}

fn only(wanted: Kind, bytes: &[u8], origin: &Origin) -> Result<Vec<Item>, Diagnostic> {
    let items = scan::read(bytes, origin, wanted)?;
    match items.iter().find(|item| item.kind != wanted) {
        Some(other) => Err(other.misplaced(wanted)),
        None => Ok(items),
    }
}
