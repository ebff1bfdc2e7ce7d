//! What PKCS#7 bundles hold, and the order of certificates that come in none.

use super::item::Item;
use super::kind::Kind;
use super::pkcs7::Bundle;
use crate::pki::x509::Certificate;

/// Puts its content in the place of each PKCS#7 bundle. One that cannot be read stays, and so is refused.
pub(super) fn unbundle(items: Vec<Item>) -> Vec<Item> {
    let open =
        |item: Item| (item.kind == Kind::Pkcs7).then(|| bundled(&item)).flatten().unwrap_or(vec![item]);
    items.into_iter().flat_map(open).collect()
}

fn bundled(item: &Item) -> Option<Vec<Item>> {
    let Bundle { certificates, crls } = Bundle::parse(&item.der)?;
    let mut items = leaf_first(certificates.into_iter().map(<[u8]>::to_vec).collect(), item)?;
    items.extend(crls.into_iter().map(|crl| item.holding(Kind::Crl, crl.to_vec())));
    Some(items).filter(|items| !items.is_empty())
}

/// Neither a bundle nor an archive gives its certificates an order. This puts each behind those that it issued.
pub(super) fn leaf_first(certificates: Vec<Vec<u8>>, container: &Item) -> Option<Vec<Item>> {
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

/// Ends the walk through CAs that have signed each other.
const MAX_DEPTH: usize = 16;
