//! What users stored with a release still opens.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use handclasp::files::TicketKeyFile;
use handclasp_tests::pki::{Ca, client_params};
use handclasp_tests::serve::Site;
use serde_json::Value;

const NAME: &str = "a.example.test";

#[test]
fn a_version_1_configuration_loads() {
    let site = site();
    let report: Value = site.run(&["check", "--config", "v1.yaml", "--json"]).1.parse().unwrap();
    for (pointer, expected) in [
        ("/ports/0/tls/groups/1/1", "secp256r1"),
        ("/ports/0/client_validation/mode", "require"),
        ("/ports/0/client_validation/stale_crl", "refuse"),
        ("/ports/0/client_validation/allow/subjects/0", "CN=deck"),
        ("/ports/0/tickets/lifetime", "1h"),
        ("/ports/0/tickets/key_created", "2026-01-01T00:00:00Z"),
        ("/ports/0/listeners/1/backends/0/tls/server_name", "backend.test"),
        ("/ports/1/client_validation/mode", "insecure-fallback"),
        ("/ports/1/tls/profile", "modern"),
        ("/ports/2/listeners/0/mode", "passthrough"),
    ] {
        assert_eq!(report.pointer(pointer), Some(&expected.into()), "{pointer} in {report:#}");
    }
    // Only OpenSSL could make that file. Its key is read all the same.
    let errors = report["diagnostics"].as_array().unwrap().iter().filter(|each| each["severity"] == "error");
    assert_eq!(Vec::from_iter(errors.map(|each| &each["file"])), ["absent.ocsp"], "{report:#}");
}

#[test]
fn a_version_1_ticket_key_file_loads_and_is_written_the_same() {
    let mut written = Vec::new();
    let file = TicketKeyFile::parse(ticket_keys().as_bytes(), &Default::default()).unwrap();
    file.write_to(&mut written).unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), ticket_keys());
}

/// The files that `v1.yaml` names.
fn site() -> Site {
    let (site, ca) = (Site::new(), Ca::new("CA"));
    let (server, key) = (ca.server(&[NAME]), rcgen::KeyPair::generate().unwrap());
    site.write("v1.yaml", include_str!("v1.yaml"))
        .write("ticket.keys", ticket_keys())
        .write("ca.crt", ca.pem())
        .write("ca.crl", ca.crl(&[]))
        .write("intermediate.crt", ca.intermediate("below").pem())
        .write("pinned.crt", client_params("pinned").self_signed(&key).unwrap().pem())
        .write("server.crt", &server.chain_pem)
        .write("server.key", &server.key_pem)
        .write_leaf("tenants/app.pem", &ca.server(&["app.test"]));
    site
}

fn ticket_keys() -> String {
    let [next, current, previous] = [1, 2, 3].map(|byte| BASE64_STANDARD.encode([byte; 32]));
    format!(
        "handclasp-ticket-keys v1\n\
         next     2026-01-02T00:00:00Z {next}\n\
         current  2026-01-01T00:00:00Z {current}\n\
         previous 2025-12-31T00:00:00Z {previous}\n"
    )
}
