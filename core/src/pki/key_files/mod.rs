//! The one reader of certificates, keys, CAs and CRLs, in whatever state a tool or an editor left them.

mod der;
mod distrust;
#[cfg(test)]
pub(crate) mod fixture;
mod item;
mod key;
mod key_pair;
mod kind;
#[cfg(any(feature = "gateway", feature = "watch"))]
mod listing;
mod ocsp;
mod pem;
mod read;
mod scan;
#[cfg(test)]
mod tests;
mod text;

use std::path::Path;

use rustls_pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};

use self::distrust::Purpose;
use self::item::Item;
pub use self::key::KeyType;
pub use self::key_pair::KeyPair;
pub(crate) use self::key_pair::{Input, Matched};
use self::kind::Kind;
#[cfg(any(feature = "gateway", feature = "watch"))]
pub(crate) use self::listing::documents_at;
pub(crate) use self::ocsp::Staple;
#[cfg(any(feature = "yaml", feature = "watch"))]
pub(crate) use self::read::CONFIG_LIMIT;
#[cfg(feature = "watch")]
pub(crate) use self::read::UNREADABLE;
pub(crate) use self::read::{
    CA_LIMIT, CRL_LIMIT, DISTRUSTED, MISSING, SMALL_LIMIT, check_size, read_file, unreadable,
};
#[cfg(feature = "yaml")]
pub(crate) use self::text::document_text;
pub(crate) use self::text::text;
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
    let key = key.as_ref().map(|(bytes, origin)| Input { bytes, origin });
    let (chain, key) = Matched::read(Input { bytes: &bytes, origin: &origin }, key)?.into_der();
    Ok((chain, key.clone_key()))
}

/// Every certificate in a file that must hold nothing but certificates to trust for clients.
pub(crate) fn client_cas(bytes: &[u8], origin: &Origin) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
    trusted_for(Purpose::Clients, bytes, origin)
}

/// The same for servers.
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
