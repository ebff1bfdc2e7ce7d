//! What PKCS#7 bundles, PKCS#12 archives and encrypted PKCS#8 keys hold.

use p12_keystore::error::Error as ArchiveError;
use p12_keystore::{Pkcs12Archive, Pkcs12Limits};
use pkcs8::EncryptedPrivateKeyInfoRef;
use pkcs8::der::Decode;
use pkcs8::pkcs5::pbes2::Kdf;

use super::der::identify;
use super::item::Item;
use super::kind::Kind;
use super::pkcs7::Bundle;
use crate::base::diagnostic::Diagnostic;
use crate::pki::x509::Certificate;

/// Puts its content in the place of each PKCS#7 bundle. One that cannot be read stays, and so is refused.
pub(super) fn unbundle(items: Vec<Item>) -> Vec<Item> {
    let open =
        |item: Item| (item.kind == Kind::Pkcs7).then(|| bundled(&item)).flatten().unwrap_or(vec![item]);
    items.into_iter().flat_map(open).collect()
}

/// Puts its content in the place of each encrypted key and archive. One in a form that cannot be read stays.
pub(super) fn decrypt(items: Vec<Item>, password: Option<&str>) -> Result<Vec<Item>, Diagnostic> {
    let mut encrypted = items.iter().filter(|item| matches!(item.kind, Kind::EncryptedKey | Kind::Pkcs12));
    if cfg!(feature = "fips")
        && let Some(first) = encrypted.next()
    {
        let message = "it is encrypted, and the FIPS module is not what would decrypt it";
        let remedy = "convert it to plain PEM with `openssl pkey` or `openssl pkcs12 -nodes`, or keep the key in an HSM";
        return Err(Diagnostic::error("not_fips", message, remedy).at(&first.origin));
    }
    // The limit on work is for each, so there must not be thousands.
    if let Some(second) = encrypted.nth(1) {
        let remedy = "keep only the key of this certificate; each pair needs files of its own";
        return Err(
            Diagnostic::error("several_keys", "it holds several encrypted keys", remedy).at(&second.origin)
        );
    }
    let mut plain = Vec::new();
    for item in items {
        let content = match (item.kind, password) {
            (Kind::EncryptedKey, Some(password)) => key(&item, password),
            // Many archives have the empty password.
            (Kind::Pkcs12, None) => Ok(archive(&item, "").unwrap_or_default()),
            (Kind::Pkcs12, Some(password)) => archive(&item, password),
            _ => Ok(None),
        };
        plain.extend(content.map_err(|fault| fault.at(&item.origin))?.unwrap_or(vec![item]));
    }
    Ok(plain)
}

fn bundled(item: &Item) -> Option<Vec<Item>> {
    let Bundle { certificates, crls } = Bundle::parse(&item.der)?;
    let mut items = leaf_first(certificates.into_iter().map(<[u8]>::to_vec).collect(), item)?;
    items.extend(crls.into_iter().map(|crl| item.holding(Kind::Crl, crl.to_vec())));
    Some(items).filter(|items| !items.is_empty())
}

fn archive(item: &Item, password: &str) -> Result<Option<Vec<Item>>, Diagnostic> {
    let limits = Pkcs12Limits::default().max_kdf_cost(4 * u64::from(MAX_ITERATIONS)).allow_scrypt(false);
    let archive = match Pkcs12Archive::from_pkcs12_with_limits(&item.der, password, &limits) {
        Ok(archive) => archive,
        Err(ArchiveError::MacError(_) | ArchiveError::UnpadError | ArchiveError::Pkcs5Error(_)) => {
            return Err(wrong_password());
        }
        Err(ArchiveError::InvalidParameters) => return Err(too_costly()),
        Err(_) => return Ok(None),
    };
    let keys = archive.keys.iter().map(|bag| item.holding(Kind::Key, bag.key.as_der().to_vec()));
    let certificates = leaf_first(archive.certs.iter().map(|bag| bag.cert.as_der().to_vec()).collect(), item);
    Ok(certificates.map(|all| Vec::from_iter(all.into_iter().chain(keys))).filter(|items| !items.is_empty()))
}

fn key(item: &Item, password: &str) -> Result<Option<Vec<Item>>, Diagnostic> {
    let Ok(encrypted) = EncryptedPrivateKeyInfoRef::from_der(&item.der) else { return Ok(None) };
    let affordable = match encrypted.encryption_algorithm.pbes2().map(|scheme| &scheme.kdf) {
        Some(Kdf::Pbkdf2(kdf)) => kdf.iteration_count <= MAX_ITERATIONS,
        Some(Kdf::Scrypt(kdf)) => {
            let blocks = u128::from(kdf.block_size) * u128::from(kdf.parallelization);
            u128::from(kdf.cost_parameter) * blocks <= MAX_ITERATIONS.into()
        }
        _ => return Ok(None),
    };
    if !affordable {
        return Err(too_costly());
    }
    // A wrong password may give good padding by chance.
    let key = encrypted
        .decrypt(password)
        .ok()
        .filter(|key| matches!(identify(key.as_bytes()), Some((Kind::Key, _))));
    Ok(Some(vec![item.holding(Kind::Key, key.ok_or_else(wrong_password)?.as_bytes().to_vec())]))
}

/// Neither format gives its certificates an order. This puts each behind those that it issued.
fn leaf_first(certificates: Vec<Vec<u8>>, container: &Item) -> Option<Vec<Item>> {
    let parsed: Vec<_> = certificates.iter().map(|der| Certificate::parse(der)).collect::<Option<_>>()?;
    let by_subject = foldhash::HashMap::from_iter(parsed.iter().map(|each| (&each.subject, each)));
    let issuers = |first| {
        let issuer =
            |child: &&Certificate| by_subject.get(&child.issuer).copied().filter(|_| !child.is_self_issued());
        std::iter::successors(Some(first), issuer).take(MAX_DEPTH).count()
    };
    let mut ordered = Vec::from_iter(&parsed);
    ordered.sort_by_cached_key(|each| std::cmp::Reverse(issuers(*each)));
    Some(ordered.iter().map(|each| container.holding(Kind::Certificate, each.der.to_vec())).collect())
}

fn wrong_password() -> Diagnostic {
    let remedy = "check the password; of a `password_file`, the whole first line counts";
    Diagnostic::error("wrong_password", "the password does not open it", remedy)
}

fn too_costly() -> Diagnostic {
    let message =
        format!("its password needs more work than the limit of {MAX_ITERATIONS} iterations allows");
    Diagnostic::error(
        "too_many_iterations",
        message,
        "export it again with PBKDF2 and a lower count (`-iter`)",
    )
}

/// About a second. OWASP asks for 600,000.
const MAX_ITERATIONS: u32 = 1_000_000;
/// Ends the walk through CAs that have signed each other.
const MAX_DEPTH: usize = 16;
