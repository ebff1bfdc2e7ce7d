use std::sync::Arc;

use clap::{Args as _, FromArgMatches};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{CertificateError, RootCertStore};

use super::layout::{CA_CERT, RENEWED};
use super::*;

#[test]
fn revoking_adds_one_client_and_raises_the_number() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    create(&args(dir, &["--clients", "2"])).unwrap();
    let revoked = Err(CertificateError::Revoked.into());
    assert_eq!(judge(dir, "client.crt"), Ok(()));
    assert_eq!(judge(dir, "revoked.crt"), revoked);

    assert_eq!(revoke::revoke(dir, "client").unwrap(), Some(3));
    assert_eq!(revoke::revoke(dir, "client").unwrap(), None);
    assert_eq!(revoke::revoke(dir, "client-2").unwrap(), Some(4));
    for file in ["client.crt", "revoked.crt", "clients/client-2.pem"] {
        assert_eq!(judge(dir, file), revoked, "{file}");
    }
    assert_eq!(judge(dir, "clients/client-1.pem"), Ok(()));
}

#[test]
fn revoking_refuses_what_the_ca_did_not_issue() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    create(&args(dir, &[])).unwrap();
    let before = fs::read(dir.join(CRL)).unwrap();
    fs::write(dir.join("other.crt"), Authority::new().unwrap().client("other").unwrap().cert_pem).unwrap();
    for (name, complaint) in [("other", "does not belong"), ("ca", "itself"), ("nobody", "nobody.crt")] {
        let error = revoke::revoke(dir, name).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
    assert_eq!(fs::read(dir.join(CRL)).unwrap(), before);
}

#[test]
fn renewing_keeps_the_names_and_the_kind_of_key() {
    let facts = |dir: &Path| {
        let [chain, key] = ["server.crt", "server.key"].map(|file| fs::read(dir.join(file)).unwrap());
        let pair = handclasp::KeyPair::from_bytes(&chain, &key).unwrap();
        let (_, leaf) = x509_parser::parse_x509_certificate(&pair.chain()[0]).unwrap();
        let names = format!("{:?}", leaf.subject_alternative_name().unwrap().unwrap().value);
        ((names, pair.key_type(), leaf.public_key().raw.len()), leaf.public_key().raw.to_vec())
    };
    for key_type in ["p256", "p384", "ed25519", "rsa2048"] {
        let dir = tempfile::tempdir().unwrap();
        create(&args(dir.path(), &["--name", "*.a.test,10.0.0.1,fd00::1", "--key-type", key_type])).unwrap();
        let before = facts(dir.path());
        renew::renew(dir.path(), "server").unwrap();
        let after = facts(dir.path());
        assert_eq!(before.0, after.0);
        assert_ne!(before.1, after.1);
    }
}

#[test]
fn a_revoked_client_is_good_again_once_renewed_and_a_failed_renewal_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    create(&args(dir, &["--clients", "1"])).unwrap();
    for (name, file) in [("client", "client.crt"), ("client-1", "clients/client-1.pem")] {
        revoke::revoke(dir, name).unwrap();
        renew::renew(dir, name).unwrap();
        assert_eq!(judge(dir, file), Ok(()));
    }
    let before = fs::read(dir.join("client.crt")).unwrap();
    fs::remove_file(dir.join("client.key")).unwrap();
    assert!(renew::renew(dir, "client").unwrap_err().to_string().contains("client.key"));
    assert_eq!(fs::read(dir.join("client.crt")).unwrap(), before);
}

#[test]
fn revoking_reaches_what_was_renewed_and_no_key_lands_in_a_public_file() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    create(&args(dir, &["--clients", "1"])).unwrap();
    fs::copy(dir.join("client.crt"), dir.join("first.pem")).unwrap();
    assert!(renew::renew(dir, "first.pem").unwrap_err().to_string().contains("holds no key"));
    for name in ["client", "client", "client-1"] {
        renew::renew(dir, name).unwrap();
    }
    assert_eq!(judge(dir, "first.pem"), Ok(()));
    revoke::revoke(dir, "client").unwrap();
    let verdicts = ["first.pem", "client.crt", "clients/client-1.pem"].map(|file| judge(dir, file).is_ok());
    assert_eq!(verdicts, [false, false, true]);
}

#[test]
fn a_kept_certificate_can_be_revoked_alone_and_stray_files_beside_it_do_no_harm() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    create(&args(dir, &[])).unwrap();
    fs::copy(dir.join("client.crt"), dir.join("first.pem")).unwrap();
    renew::renew(dir, "client").unwrap();
    let kept = fs::read_dir(dir.join(RENEWED)).unwrap().next().unwrap().unwrap().path();
    fs::write(dir.join(RENEWED).join(".gitkeep"), "").unwrap();
    revoke::revoke(dir, kept.to_str().unwrap()).unwrap();
    assert_eq!(["first.pem", "client.crt"].map(|file| judge(dir, file).is_ok()), [false, true]);
}

#[test]
fn renewing_keeps_both_parts_when_certificate_and_key_are_one_file() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    create(&args(dir, &["--clients", "1"])).unwrap();
    for link in ["linked.crt", "linked.key"] {
        std::os::unix::fs::symlink("clients/client-1.pem", dir.join(link)).unwrap();
    }
    renew::renew(dir, "linked").unwrap();
    handclasp::files::read_chain_and_key(dir.join("linked.crt"), dir.join("linked.key")).unwrap();
}

#[test]
fn one_existing_file_stops_everything() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("client.key"), "mine").unwrap();
    assert!(create(&args(dir.path(), &[])).unwrap_err().to_string().contains("client.key"));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(dir.path().join("client.key")).unwrap(), "mine");
}

#[cfg(unix)]
#[test]
fn only_the_owner_reads_keys() {
    use std::os::unix::fs::PermissionsExt;

    let dir = tempfile::tempdir().unwrap();
    create(&args(dir.path(), &["--clients", "1"])).unwrap();
    renew::renew(dir.path(), "server").unwrap();
    renew::renew(dir.path(), "client-1").unwrap();
    for file in ["ca.key", "server.key", "client.key", "revoked.key", "clients/client-1.pem"] {
        assert_eq!(fs::metadata(dir.path().join(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn the_server_certificate_covers_its_names_and_no_others() {
    let ca = Authority::new().unwrap();
    let verifier = WebPkiServerVerifier::builder_with_provider(
        roots(ca.identity().cert.clone()),
        default_provider().into(),
    );
    let verifier = verifier.build().unwrap();
    for key_type in [KeyType::P256, KeyType::P384, KeyType::Ed25519, KeyType::Rsa2048] {
        let server = ca.server(&["*.A.test.".into(), "127.0.0.9".into()], key_type).unwrap();
        let covers = |name: &str| {
            let name = name.try_into().unwrap();
            verifier.verify_server_cert(&server.cert, &[], &name, &[], UnixTime::now()).is_ok()
        };
        assert!(["localhost", "127.0.0.1", "::1", "x.a.test", "127.0.0.9"].into_iter().all(covers));
        assert!(!covers("a.test"));
    }
    for name in ["", "*", "a b", "a.test:443", "https://a.test", "x.*.test"] {
        assert!(ca.server(&[name.into()], KeyType::P256).is_err(), "{name}");
    }
}

fn args(dir: &Path, flags: &[&str]) -> Args {
    let line = ["pki", dir.to_str().unwrap()].into_iter().chain(flags.iter().copied());
    Args::from_arg_matches(&Args::augment_args(clap::Command::new("pki")).get_matches_from(line)).unwrap()
}

fn judge(dir: &Path, file: &str) -> Result<(), rustls::Error> {
    let read = |file| CertificateDer::from_pem_file(dir.join(file)).unwrap();
    WebPkiClientVerifier::builder_with_provider(roots(read(CA_CERT)), default_provider().into())
        .with_crls([CertificateRevocationListDer::from_pem_file(dir.join(CRL)).unwrap()])
        .build()
        .unwrap()
        .verify_client_cert(&read(file), &[], UnixTime::now())
        .map(drop)
}

fn roots(ca: CertificateDer<'static>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add(ca).unwrap();
    Arc::new(roots)
}
