//! What few clients ask for: exported keys, channel bindings, small records, ML-DSA and compressed certificates.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use handclasp::config::{ListenerConfig, PortConfig};
use handclasp::testing::Pki;
use handclasp::{Cipher, FailureKind, Profile, Version};
use handclasp_tests::client::Offer;
use handclasp_tests::mtls::client;
use handclasp_tests::pair::connect;
use handclasp_tests::pki::Ca;
use handclasp_tests::port;
use handclasp_tests::serve::{Process, Site};
use handclasp_tests::tools::openssl_with_ml_kem;
use rustls::CertificateCompressionAlgorithm::{self, Brotli, Zlib, Zstd};
use rustls::compress::{CertDecompressor, DecompressionFailed};

#[test]
fn both_ends_export_the_same_keys() {
    let port = exporting(true);
    for &cipher in Cipher::ALL.iter().filter(|cipher| cipher.version() == Version::Tls13) {
        let client = Offer { ciphers: vec![cipher], ..Offer::only(Version::Tls13) }.client();
        for resumed in [false, true] {
            let pair = connect(&port, &client, "a.test").unwrap();
            let theirs = |label, context, length| {
                pair.client.export_keying_material(vec![0; length], label, context).unwrap()
            };
            assert_eq!(pair.session().resumed(), resumed);
            assert_eq!(pair.session().tls_exporter().unwrap(), theirs(b"EXPORTER-Channel-Binding", None, 32));
            assert_eq!(
                pair.session().export_keying_material(b"l", b"c", 99).unwrap(),
                theirs(b"l", Some(b"c"), 99)
            );
            assert!(pair.session().export_keying_material(&[b'l'; 250], b"", 1).is_err());
            assert!(pair.session().export_keying_material(b"l", b"", usize::MAX).is_err());
        }
    }
}

#[test]
fn a_session_that_cannot_export_says_why() {
    for (export, version, says) in [(false, Version::Tls13, "export_keys"), (true, Version::Tls12, "TLS 1.3")]
    {
        let pair = connect(&exporting(export), &client(version, None), "a.test").unwrap();
        assert!(pair.session().tls_exporter().unwrap_err().remedy().contains(says));
    }
}

#[test]
fn the_end_point_binding_is_the_hash_that_the_issuer_signed_with() {
    let (pki, client) = (Pki::new(), client(Version::Tls13, None));
    let server = pki.issue("a", &["a.test"]);
    let by_sha256 = port(PortConfig::named("p").certificate(server.certificate()));
    let [full, resumed] = [(); 2].map(|()| connect(&by_sha256, &client, "a.test").unwrap().session().clone());
    assert_eq!(full.tls_server_end_point().unwrap(), full.server_certificate().unwrap().as_bytes());
    assert_eq!(resumed.tls_server_end_point(), None);
    let by_sha384 = connect(&exporting(false), &client, "a.test").unwrap();
    assert_eq!(by_sha384.session().tls_server_end_point().unwrap().len(), 48);
}

#[test]
fn max_version_holds_a_port_to_tls_1_2() {
    let profile = Profile::default().with_max_version(Version::Tls12);
    let port = port(
        PortConfig::named("p").certificate(Ca::new("ca").server(&["a.test"]).certificate()).profile(profile),
    );
    assert_eq!(
        connect(&port, &Offer::default().client(), "a.test").unwrap().session().version(),
        Version::Tls12
    );
    let refused = connect(&port, &client(Version::Tls13, None), "a.test").unwrap_err();
    assert_eq!(refused.failure.kind(), FailureKind::NoCommonVersion);
}

#[test]
fn ml_dsa_serves_and_identifies_those_who_list_it() {
    let Some(site) = openssl_with_ml_kem().map(|_| Site::new()) else { return };
    site.write_leaf("classic.pem", &Ca::new("ca").server(&["a.test"]));
    for size in ["44", "65", "87"] {
        let make = format!("req -x509 -newkey ML-DSA-{size} -nodes -days 90");
        openssl(&site, &format!("{make} -subj /CN=ca -keyout ca.key -out ca.crt"));
        let leaf =
            "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:false -addext subjectAltName=DNS:a.test";
        openssl(&site, &format!("{make} {leaf} -subj /CN=quantum -keyout pq.key -out pq.crt"));
        let server = serve(
            &site,
            "{cert_file: classic.pem}, {cert_file: pq.crt, key_file: pq.key}",
            "client_validation: {ca_files: [ca.crt], mode: optional},",
        );
        let said = visit(&site, &server, "-CAfile ca.crt -verify_return_error -cert pq.crt -key pq.key");
        assert!(
            said.contains(&format!("Peer signature type: mldsa{size}")) && said.contains("\"verified\""),
            "{said}"
        );
        for without in ["-sigalgs ECDSA+SHA256", "-tls1_2"] {
            assert!(visit(&site, &server, without).contains("Peer signature type: ecdsa"), "{without}");
        }
    }
}

#[test]
fn a_chain_is_compressed_for_those_who_ask() {
    #[derive(Debug)]
    struct Decompressor(CertificateCompressionAlgorithm, AtomicUsize);

    impl CertDecompressor for Decompressor {
        fn decompress(&self, input: &[u8], output: &mut [u8]) -> Result<(), DecompressionFailed> {
            assert!(input.len() < output.len() * 2 / 3);
            self.1.fetch_add(1, SeqCst);
            match self.0 {
                Brotli => brotli::Decompressor::new(input, 4096).read_exact(output).unwrap(),
                _ => output.copy_from_slice(&miniz_oxide::inflate::decompress_to_vec_zlib(input).unwrap()),
            }
            Ok(())
        }

        fn algorithm(&self) -> CertificateCompressionAlgorithm {
            self.0
        }
    }

    let names = Vec::from_iter((0..50).map(|n| format!("tenant-{n}.a.test")));
    let leaf = Ca::new("ca").server(&Vec::from_iter(names.iter().map(String::as_str)));
    let port = port(PortConfig::named("p").certificate(leaf.certificate()));
    for (algorithm, uses) in [(Brotli, 1), (Zlib, 1), (Zstd, 0), (Brotli, 1)] {
        let decompressor = &*Box::leak(Box::new(Decompressor(algorithm, 0.into())));
        let mut client = client(Version::Tls13, None);
        client.config.cert_decompressors = vec![decompressor];
        assert_eq!(*connect(&port, &client, &names[0]).unwrap().served(), leaf.chain[0]);
        assert_eq!(decompressor.1.load(SeqCst), uses, "{algorithm:?}");
    }
}

#[test]
fn records_stay_within_the_size_that_a_small_device_asks_for() {
    let Some(site) = openssl_with_ml_kem().map(|_| Site::new()) else { return };
    site.write_leaf("a.pem", &Ca::new("ca").intermediate("issuing").server(&["a.test"]));
    let server = serve(&site, "{cert_file: a.pem}", "");
    for version in ["-tls1_2", "-tls1_3"] {
        let longest = |flag: &str| {
            let said = visit(&site, &server, &format!("-msg {version} {flag}"));
            let lines = Vec::from_iter(said.lines());
            let headers =
                lines.windows(2).filter(|two| two[0].starts_with("<<<") && two[0].contains("RecordHeader"));
            assert!(said.contains("200 OK"), "{said}");
            headers
                .map(|two| usize::from_str_radix(&two[1].replace(' ', "")[6..], 16).unwrap())
                .max()
                .unwrap()
        };
        // A nonce and a tag come on top.
        assert!(longest("-maxfraglen 512") <= 512 + 24 && longest("") > 512 + 24, "{version}");
    }
}

fn exporting(export: bool) -> handclasp::Port {
    let listener = ListenerConfig::new().certificate(Ca::new("ca").server(&["a.test"]).certificate());
    port(PortConfig::named("p").listener(listener.export_keys(export)))
}

fn serve(site: &Site, certificates: &str, more: &str) -> Process {
    let listener = format!("{{certificates: [{certificates}], backend: 'builtin:inspect'}}");
    site.serve_yaml(&format!("ports: [{{listen: '127.0.0.1:0', {more} listeners: [{listener}]}}]"), &[])
}

fn visit(site: &Site, server: &Process, flags: &str) -> String {
    site.write("request", "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n");
    openssl(site, &format!("s_client -ign_eof -servername a.test -connect {} {flags}", server.address()))
}

fn openssl(site: &Site, arguments: &str) -> String {
    let mut command = Command::new(openssl_with_ml_kem().unwrap());
    command.stdin(std::fs::File::open(site.path("request")).map_or(Stdio::null(), Stdio::from));
    let output = command.current_dir(site.path("")).args(arguments.split_whitespace()).output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
