//! A listener's backends, with the material for TLS towards them.

use std::sync::Arc;

use super::files::{FileCache, TrustFile};
use crate::base::diagnostic::Diagnostics;
use crate::base::profile::Profile;
use crate::config::{BackendAddress, BackendConfig, BackendTlsConfig};
use crate::pki::x509::Fingerprint;
use crate::policy::{Backend, BackendTls};

pub(super) fn load(
    all: &[BackendConfig],
    profile: &Arc<Profile>,
    files: &mut FileCache,
    found: &mut Diagnostics,
) -> Vec<Backend> {
    let name = |each: &BackendConfig| each.tls.as_ref()?.name_for(&each.address);
    let mut backends = Vec::with_capacity(all.len());
    // The endpoints of one Service share their TLS, whose CAs may be large.
    for alike in all.chunk_by(|a, b| a.tls == b.tls && name(a).is_some() && name(a) == name(b)) {
        let BackendConfig { address, tls, .. } = &alike[0];
        let tls = tls.as_ref().and_then(|tls| load_tls(address, tls, profile, files, found)).map(Arc::new);
        backends.extend(alike.iter().map(|each| {
            // A backend whose TLS cannot be set up refuses its share: it never falls back to plaintext.
            let is_broken = each.tls.is_some() && tls.is_none();
            let address = if is_broken { BackendAddress::Refuse } else { each.address.clone() };
            Backend { address, weight: each.weight, tls: tls.clone() }
        }));
    }
    backends
}

fn load_tls(
    address: &BackendAddress,
    tls: &BackendTlsConfig,
    profile: &Arc<Profile>,
    files: &mut FileCache,
    found: &mut Diagnostics,
) -> Option<BackendTls> {
    let load = |source| {
        let TrustFile { good, remains } = files.server_cas.load(source, None, &mut files.pass, found);
        let mut cas = good?.to_vec();
        cas.retain(|ca| remains.as_ref().is_none_or(|left| left.whole.contains(&Fingerprint::of(ca))));
        Some(cas)
    };
    let cas = Vec::from_iter(tls.cas.iter().map(load));
    let certificate = match &tls.certificate {
        Some((chain, key)) => Some(files.client_certificate(chain, key.as_ref(), found)?),
        None => None,
    };
    Some(BackendTls {
        profile: profile.clone(),
        server_name: tls.name_for(address)?,
        cas: Some(cas.into_iter().collect::<Option<Vec<_>>>()?.concat())
            .filter(|cas| tls.system_roots || !cas.is_empty())?,
        system_roots: tls.system_roots,
        dns_names: tls.dns_names.clone(),
        uris: tls.uris.clone(),
        certificate,
        attachments: Default::default(),
    })
}
