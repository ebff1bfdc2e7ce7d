//! Finds, in the files of a pair, one key and the chain that belongs to it.

use std::cmp::Reverse;
use std::sync::Arc;

use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use zeroize::Zeroizing;

use super::chain::{self, parse};
use super::item::{Item, shell_path};
use super::key::{self, Key, Loading};
use super::key_pair::{Chain, KeyPair};
use super::key_type::KeyType;
use super::kind::Kind;
use super::{SMALL_LIMIT, check_size, scan};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::x509::Certificate;
use crate::tls::{DeferredKey, PrivateKey};

impl KeyPair {
    /// Reads a chain and its key, each in any form that a file may have. If they are together, pass them twice.
    ///
    /// A pair that names no host is no error, since a listener can serve it as its default. It is logged, and is
    /// among the pair's [`diagnostics`](KeyPair::diagnostics).
    pub fn from_bytes(chain: &[u8], key: &[u8]) -> Result<Self, Diagnostic> {
        Self::read(chain, key, None)
    }

    /// The same for an encrypted key, or a PKCS#12 archive, which is passed twice.
    #[cfg(feature = "pkcs")]
    pub fn from_encrypted(chain: &[u8], key: &[u8], password: &str) -> Result<Self, Diagnostic> {
        Self::read(chain, key, Some(password))
    }

    fn read(chain: &[u8], key: &[u8], password: Option<&str>) -> Result<Self, Diagnostic> {
        check_size(chain.len().max(key.len()) as u64, SMALL_LIMIT)?;
        let chain = Input { bytes: chain, origin: &Origin::new("<chain>"), password };
        let key = Input { bytes: key, origin: &Origin::new("<key>"), password };
        let pair = Self::from(Matched::read(chain, Some(key), Loading::Now)?);
        pair.why_nameless().inspect(|warning| tracing::warn!(code = warning.code(), "{warning}"));
        Ok(pair)
    }
}

impl From<Matched> for KeyPair {
    fn from(matched: Matched) -> Self {
        Self::new(matched.chain, matched.signer, matched.key_type, None)
    }
}

/// The content of one file.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) origin: &'a Origin,
    /// For whatever in it is encrypted.
    #[cfg_attr(any(not(feature = "pkcs"), feature = "fips"), allow(dead_code))]
    pub(crate) password: Option<&'a str>,
}

impl Input<'_> {
    fn items(self, wanted: Kind) -> Result<Vec<Item>, Diagnostic> {
        let items = scan::read(self.bytes, self.origin, wanted)?;
        #[cfg(all(feature = "pkcs", feature = "fips"))]
        if let Some(first) = items.iter().find(|item| item.kind.is_encrypted()) {
            let message = "it is encrypted, and the FIPS module is not what would decrypt it";
            let remedy = "convert it to plain PEM with `openssl pkey` or `openssl pkcs12 -nodes`, or keep the key in an HSM";
            return Err(Diagnostic::error("not_fips", message, remedy).at(&first.origin));
        }
        #[cfg(all(feature = "pkcs", not(feature = "fips")))]
        let items = super::encrypted::open(items, self.password)?;
        Ok(items)
    }
}

/// A chain, leaf first, and the key of that leaf.
pub(crate) struct Matched {
    chain: Chain,
    key: Item,
    signer: PrivateKey,
    /// Present if the key has yet to be checked.
    pub(crate) deferred: Option<Arc<DeferredKey>>,
    key_type: KeyType,
}

impl Matched {
    /// Without `key`, the key is beside the chain.
    pub(crate) fn read(
        chain: Input<'_>,
        key: Option<Input<'_>>,
        loading: Loading,
    ) -> Result<Self, Diagnostic> {
        let mut in_chain = chain.items(Kind::Certificate)?;
        let mut in_key = key.map(|key| key.items(Kind::Key)).transpose()?;
        let certificates = take(&mut in_chain, Kind::Certificate);
        let keys = take(in_key.as_mut().unwrap_or(&mut in_chain), Kind::Key);
        if certificates.is_empty() {
            return Err(no_certificate(&in_chain, &keys, in_key.as_deref(), chain.origin));
        }
        let key = match <[Item; 1]>::try_from(keys) {
            Ok([key]) => key,
            Err(keys) => return Err(not_one_key(&keys, &in_chain, in_key.as_deref(), chain.origin)),
        };
        let Key { signer, key_type, public, deferred } = Key::read(&key, loading)?;

        let mut warnings = Vec::new();
        for other in in_chain.iter().chain(in_key.iter().flatten()) {
            if !certificates.iter().chain([&key]).any(|used| used.der == other.der) {
                let message = format!("{} in it is not used", other.kind.name());
                let remedy = "remove it; a chain belongs in `cert_file` and its key in `key_file`";
                warnings.push(Diagnostic::warning("unused_block", message, remedy).at(&other.origin));
            }
        }

        let parsed = certificates.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        // A store may still hold the certificate that the key had before it was renewed.
        let newest = |at: &usize| Reverse(certificates[*at].is_from_store.then_some(parsed[*at].not_after));
        let Some(at) = (0..parsed.len()).filter(|at| parsed[*at].key() == public).min_by_key(newest) else {
            let fault =
                key::unusable_form(&parsed[0].key()).unwrap_or_else(|| mismatch(&parsed[0], &key, key_type));
            return Err(fault.at(chain.origin));
        };
        let mut chain = chain::of(at, &certificates, parsed, chain.origin);
        chain.warnings.splice(..0, warnings);
        Ok(Self { chain, key, signer, deferred, key_type })
    }

    /// The form in which a rustls client takes them.
    pub(crate) fn into_der(self) -> (Vec<CertificateDer<'static>>, Zeroizing<PrivateKeyDer<'static>>) {
        (self.chain.der, Zeroizing::new(self.key.into_der().try_into().expect("it loaded as a key")))
    }
}

/// A chain whose key is elsewhere. Its first certificate is the leaf.
pub(super) fn chain_alone(bytes: &[u8], origin: &Origin) -> Result<Chain, Diagnostic> {
    let mut items = scan::read(bytes, origin, Kind::Certificate)?;
    let certificates = take(&mut items, Kind::Certificate);
    if let Some(other) = items.first() {
        return Err(other.misplaced(Kind::Certificate));
    }
    Ok(chain::of(0, &certificates, certificates.iter().map(parse).collect::<Result<_, _>>()?, origin))
}

/// Removes the items of one kind, and returns them without repeats.
fn take(items: &mut Vec<Item>, kind: Kind) -> Vec<Item> {
    let mut taken = Vec::<Item>::new();
    for item in items.extract_if(.., |item| item.kind == kind) {
        if taken.iter().all(|earlier| earlier.der != item.der) {
            taken.push(item);
        }
    }
    taken
}

fn no_certificate(in_chain: &[Item], keys: &[Item], in_key: Option<&[Item]>, origin: &Origin) -> Diagnostic {
    let holds_key = in_chain.iter().any(|item| matches!(item.kind, Kind::Key | Kind::EncryptedKey));
    match in_key.unwrap_or_default().iter().find(|item| item.kind == Kind::Certificate) {
        Some(certificate) if holds_key => Diagnostic::error(
            "swapped_paths",
            format!("it holds the key, and {} holds the certificate", shell_path(&certificate.origin)),
            "swap the two paths",
        )
        .at(origin),
        _ => in_chain.iter().chain(keys).next().expect("a file has an item").misplaced(Kind::Certificate),
    }
}

fn not_one_key(keys: &[Item], in_chain: &[Item], in_key: Option<&[Item]>, origin: &Origin) -> Diagnostic {
    let unusable = |item: &&Item| item.kind.is_encrypted() || item.kind == Kind::OpenSshKey;
    if let [_, second, ..] = keys {
        let remedy = "keep only the key of this certificate; each pair needs files of its own";
        let message = format!("it holds {} different private keys", keys.len());
        return Diagnostic::error("several_keys", message, remedy).at(&second.origin);
    }
    match in_key.unwrap_or(in_chain).iter().find(unusable).or(in_key.and_then(<[Item]>::first)) {
        Some(item) => item.misplaced(Kind::Key),
        None => Diagnostic::error(
            "no_key",
            "it holds a certificate but no private key",
            "name its key file too (`key_file`, or `--key-file`), or append the key to this file",
        )
        .at(origin),
    }
}

fn mismatch(leaf: &Certificate, key: &Item, key_type: KeyType) -> Diagnostic {
    let file = shell_path(&key.origin);
    Diagnostic::error(
        "key_mismatch",
        format!("the {key_type} key in {file} does not match the certificate `{}`", leaf.subject_text()),
        format!(
            "use the key that it was issued for: `openssl x509 -noout -pubkey` of the certificate must print \
             the same as `openssl pkey -pubout -in {file}`"
        ),
    )
}
