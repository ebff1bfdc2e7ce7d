//! What can be known about an engine's fetching without the network.

use std::path::Path;

use handclasp::config::AcmeChallenge;
use handclasp::supply::Supplier;
use handclasp::{Diagnostic, Diagnostics, Engine, KeyPair, Origin};

use crate::ca::no_dns_hook;
use crate::state::{Folder, key_of_ca, key_of_name};
use crate::{account, certificate, crl};

/// Gives `engine` the certificates and CRLs that its state folder has. It fetches nothing and writes nothing.
///
/// Call it before you accept, so that the first clients after a restart are served. It gives what is wrong with the
/// folder, none of which stops a [`Fetcher`](crate::Fetcher) from trying.
pub fn restore(engine: &Engine) -> Diagnostics {
    let (supplier, mut found) = (Supplier::new(engine).batching(), Diagnostics::default());
    let needs = supplier.needs();
    let Some(folder) = needs.state_dir().map(Folder::new) else { return found };
    for url in needs.crl_urls() {
        found.extend(crl::restore(&supplier, &folder, url).err());
    }
    for (ca, names) in
        needs.acme().into_iter().flat_map(|ca| needs.certificates().map(move |names| (ca, names)))
    {
        let key =
            format!("{}/names/{}/{}", key_of_ca(&ca.directory), key_of_name(&names[0]), certificate::FILE);
        let open = |pem: Vec<u8>| {
            KeyPair::from_bytes(&pem, &pem).map_err(|fault| fault.at(&Origin::new(folder.root.join(&key))))
        };
        match folder.read(&key).and_then(|pem| pem.map(open).transpose()) {
            Ok(pair) => pair.iter().for_each(|pair| supplier.certificate(&names[0], pair)),
            Err(fault) => found.push(fault),
        }
    }
    supplier.publish();
    found
}

/// Says what an order would fail on in the files and the program that `engine`'s ACME settings name. It runs nothing.
///
/// It does not know of a [`DnsProvider`](crate::DnsProvider), and so misses a hook if you have one of those.
pub fn check(engine: &Engine) -> Diagnostics {
    let (needs, mut found) = (Supplier::new(engine).needs(), Diagnostics::default());
    let Some(config) = needs.acme() else { return found };
    found.extend(config.ca_file.iter().filter_map(|path| handclasp::files::read_server_cas(path).err()));
    // It is needed only until the account is registered, and may then be deleted.
    let warn = |fault: Diagnostic| {
        Diagnostic::warning(fault.code(), fault.message(), fault.remedy()).at(fault.origin())
    };
    found.extend(config.eab_key_file.iter().filter_map(|path| account::read_binding(path).err()).map(warn));
    match config.dns_hook.first().map(Path::new) {
        _ if config.challenge != AcmeChallenge::Dns01 => {}
        None => found.push(no_dns_hook()),
        Some(program) => found.extend(which::which(program).err().map(|_| {
            let remedy =
                "give `dns_hook` the program's path first, then each argument as an item, and `chmod +x` it";
            Diagnostic::error("dns_hook_failed", "it is not a program that this user can run", remedy)
                .at(&Origin::new(program))
        })),
    }
    found
}
