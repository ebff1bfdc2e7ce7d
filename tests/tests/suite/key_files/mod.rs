//! Keys, certificates and OCSP responses as OpenSSL writes them.

mod staples;
mod stores;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use handclasp::config::{CertificateConfig, PortConfig, Source};
use handclasp::{Diagnostic, Engine, KeyPair, KeyType, Moment, Port};
use handclasp_tests::client::Client;
use handclasp_tests::pair::{Meeting, connect, take_output};
use handclasp_tests::{config, tools};
use tempfile::TempDir;

#[test]
fn every_supported_key_is_served_in_every_encoding() {
    let Some(openssl) = OpenSsl::find() else { return };
    for (generate, key_type) in [
        ("ecparam -genkey -name prime256v1 -out key", KeyType::EcdsaP256),
        ("ecparam -genkey -name secp384r1 -noout -out key", KeyType::EcdsaP384),
        ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521 -out key", KeyType::EcdsaP521),
        ("genpkey -algorithm ED25519 -out key", KeyType::Ed25519),
        ("genrsa -out key 2048", KeyType::Rsa),
    ] {
        openssl.certify(generate);
        openssl.run("x509 -in crt -outform DER -out crt.der; x509 -in crt -text -out crt.text");
        openssl.run("x509 -in crt -addtrust serverAuth -out crt.trusted");
        openssl.run("pkey -in key -text -out key.text; pkey -in key -outform DER -out key.der");
        openssl.run("pkcs8 -topk8 -nocrypt -in key -outform DER -out key.p8");
        openssl.run("pkcs12 -export -in crt -inkey key -passout pass:secret -out p12");
        openssl.run("pkcs12 -in p12 -passin pass:secret -nodes -out bag");
        let mut pairs = vec![("crt", "key"), ("crt.der", "key.der"), ("crt.text", "key.text")];
        pairs.extend([("crt.trusted", "key.p8"), ("bag", "bag")]);
        if key_type != KeyType::Ed25519 {
            openssl.run("pkey -in key -traditional -out key.old");
            pairs.push(("crt", "key.old"));
        }
        for (chain, key) in pairs {
            let (port, found) = openssl.load(openssl.pair(chain, key));
            assert_eq!(
                (port.certificates()[0].key_pairs()[0].key_type(), found),
                (key_type, vec![]),
                "{chain}, {key}"
            );
            let pair = connect(&port, &Client::default(), "a.test").unwrap();
            assert_eq!(**pair.served(), fs::read(openssl.path("crt.der")).unwrap());
        }
    }
}

#[test]
fn a_key_that_cannot_be_served_is_named_at_load() {
    let Some(openssl) = OpenSsl::find() else { return };
    for (generate, code, says) in [
        ("genrsa -out key 1024", "weak_key", "RSA key of 1024 bits"),
        ("genrsa -traditional -out key 2040", "weak_key", "RSA key of 2040 bits"),
        ("genpkey -algorithm RSA-PSS -out key", "unsupported_key", "RSA-PSS"),
        ("genrsa -primes 3 -out key 2048", "unsupported_key", "more than two primes"),
        ("genpkey -algorithm ED448 -out key", "unsupported_key", "Ed448"),
        ("ecparam -genkey -name secp256k1 -out key", "unsupported_key", "secp256k1"),
        ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-224 -out key", "unsupported_key", "P-224"),
        ("dsaparam -genkey -noout -out key 1024", "unsupported_key", "DSA"),
    ] {
        openssl.certify(generate);
        let fault = openssl.refusal("crt", "key");
        assert!(fault.code() == code && fault.message().contains(says), "{generate}: {fault}");
        assert_eq!(fault.origin().file(), Some(&*openssl.path("key")));
    }
}

#[test]
fn an_unusual_form_of_ec_key_is_not_called_a_mismatch() {
    let Some(openssl) = OpenSsl::find() else { return };
    for (form, says) in [("-param_enc explicit", "parameters"), ("-conv_form compressed", "compressed")] {
        openssl.certify(&format!("{P256}; ec -in key {form} -out key"));
        let fault = openssl.refusal("crt", "key");
        assert!(fault.code() == "unsupported_key" && fault.message().contains(says), "{fault}");
    }
}

#[test]
fn the_command_that_a_refusal_gives_mends_it() {
    let Some(openssl) = OpenSsl::find() else { return };
    openssl.certify(P256);
    for (make, files, code, mended) in [
        ("pkey -in key -aes128 -passout pass:secret", ("crt", "bad"), "encrypted_key", ("crt", "plain.key")),
        ("ec -in key -aes128 -passout pass:secret", ("crt", "bad"), "encrypted_key", ("crt", "plain.key")),
        (
            "pkcs8 -topk8 -in key -outform DER -passout pass:secret",
            ("crt", "bad"),
            "encrypted_key",
            ("crt", "plain.key"),
        ),
        (
            "pkcs12 -export -in crt -inkey key -passout pass:secret",
            ("bad", "bad"),
            "pkcs12",
            ("out.pem", "out.pem"),
        ),
        ("base64 -A -in crt", ("bad", "key"), "no_content", ("decoded", "key")),
    ] {
        openssl.run(&format!("{make} -out bad"));
        let fault = openssl.refusal(files.0, files.1);
        assert_eq!((fault.code(), fault.origin().file()), (code, Some(&*openssl.path("bad"))), "{fault}");
        let (_, command) = fault.remedy().split_once("openssl ").unwrap();
        let password = if make.contains("secret") { " -passin pass:secret" } else { "" };
        openssl.run(&format!("{command}{password}"));
        assert_eq!(openssl.load(openssl.pair(mended.0, mended.1)).1, [], "{command}");
        fs::remove_file(openssl.path(if mended.0 == "crt" { mended.1 } else { mended.0 })).unwrap();
    }
}

#[test]
fn archives_bundles_and_encrypted_keys_open() {
    let Some(openssl) = OpenSsl::find() else { return };
    openssl.run("req -x509 -newkey ED25519 -nodes -keyout ca.key -subj /CN=ca -days 90 -out ca");
    openssl.run(&format!("{P256}; req -x509 -key key -CA ca -CAkey ca.key -subj /CN=a -addext subjectAltName=DNS:a.test -days 80 -out crt"));
    let export = "pkcs12 -export -in crt -inkey key -certfile ca -passout pass:s\u{e9}cret";
    for (make, chain, key, length) in [
        (export, "made", "made", 2),
        (&format!("{export} -legacy"), "made", "made", 2),
        ("pkcs8 -topk8 -in key -passout pass:s\u{e9}cret", "crt", "made", 1),
        ("pkcs8 -topk8 -scrypt -in key -outform DER -passout pass:s\u{e9}cret", "crt", "made", 1),
        ("crl2pkcs7 -nocrl -certfile ca -certfile crt", "made", "key", 2),
        ("crl2pkcs7 -nocrl -certfile ca -certfile crt -outform DER", "made", "key", 2),
    ] {
        openssl.run(&format!("{make} -out made"));
        let with = |password: &str| {
            openssl.load(openssl.pair(chain, key).password(Source::bytes("password", password)))
        };
        for password in ["s\u{e9}cret", "\u{feff}s\u{e9}cret\r\n", "\ns\u{e9}cret\n\n"] {
            let (port, found) = with(password);
            let pair = connect(&port, &Client::default(), "a.test").unwrap();
            assert_eq!((pair.client.peer_certificates().unwrap().len(), found), (length, vec![]), "{make}");
        }
        if make.contains("pass:") {
            let fault = with("hunter2").1.remove(0);
            assert!(
                fault.code() == "wrong_password" && !format!("{fault:?}").contains("hunter2"),
                "{make}: {fault}"
            );
            let [chain, key] = [chain, key].map(|name| fs::read(openssl.path(name)).unwrap());
            let in_memory = |password| KeyPair::from_encrypted(&chain, &key, password);
            assert_eq!(in_memory("s\u{e9}cret").unwrap().chain().len(), length, "{make}");
            assert_eq!(in_memory("hunter2").unwrap_err().code(), "wrong_password", "{make}");
        }
    }
}

#[test]
fn a_count_of_iterations_past_the_limit_is_refused() {
    let Some(openssl) = OpenSsl::find() else { return };
    openssl.certify(P256);
    for (make, chain) in [
        ("pkcs8 -topk8 -in key -iter 1000001", "crt"),
        ("pkcs12 -export -in crt -inkey key -iter 1500000", "made"),
    ] {
        openssl.run(&format!("{make} -passout pass:secret -out made"));
        let (_, found) =
            openssl.load(openssl.pair(chain, "made").password(Source::bytes("password", "secret")));
        assert_eq!(found[0].code(), "too_many_iterations", "{make}");
    }
}

#[test]
fn both_java_key_stores_get_the_keytool_line() {
    let Some(openssl) = OpenSsl::find() else { return };
    for magic in [0xfeed_feed_u32, 0xcece_cece] {
        fs::write(openssl.path("store"), [magic, 2, 0].map(u32::to_be_bytes).concat()).unwrap();
        assert!(openssl.refusal("store", "store").remedy().contains("keytool -importkeystore"));
    }
}

#[test]
fn a_certificate_without_extensions_is_served_for_its_common_name() {
    let Some(openssl) = OpenSsl::find() else { return };
    openssl.run(&format!("{P256}; req -new -key key -subj /CN=A.test -out csr"));
    openssl.run("x509 -req -in csr -signkey key -days 90 -out crt");
    let (port, found) = openssl.load(openssl.pair("crt", "key"));
    assert_eq!(Vec::from_iter(found.iter().map(Diagnostic::code)), ["common_name_only"]);
    assert_eq!(port.certificates()[0].key_pairs()[0].hostnames(), ["a.test".parse().unwrap()]);
}

#[test]
fn an_ocsp_response_is_stapled_only_while_it_says_that_its_own_certificate_is_good() {
    let Some(openssl) = OpenSsl::find() else { return };
    let issue = |name: &str| {
        openssl.run(P256);
        openssl.run(&format!("req -x509 -key key -subj /CN={name} -addext subjectAltName=DNS:a.test -set_serial 7 -days 90 -out crt"));
    };
    let respond = |index: &str| {
        fs::write(openssl.path("index"), index).unwrap();
        openssl.run("ocsp -issuer crt -cert crt -no_nonce -reqout request");
        openssl.run("ocsp -index index -rsigner crt -rkey key -CA crt -reqin request -ndays 1 -respout ocsp");
    };
    let outcome = |file: &str, hours_later: u64| {
        let (port, found) = openssl.load(openssl.pair("crt", "key").ocsp(openssl.path(file)));
        let response = fs::read(openssl.path(file)).unwrap();
        let flight = first_flight(&port, Moment::now() + Duration::from_secs(3600 * hours_later));
        (
            flight.windows(response.len()).any(|part| part == response),
            Vec::from_iter(found.iter().map(Diagnostic::code)),
        )
    };
    let (good, withheld) = ("V\t491231235959Z\t\t07\tunknown\t/CN=a\n", (false, vec!["ocsp_not_stapled"]));
    issue("a");
    for unknown_or_revoked in ["", "R\t491231235959Z\t200101000000Z\t07\tunknown\t/CN=a\n"] {
        respond(unknown_or_revoked);
        assert_eq!(outcome("ocsp", 0), withheld);
    }
    respond(good);
    assert_eq!((outcome("ocsp", 0), outcome("ocsp", 25).0), ((true, vec![]), false));
    assert_eq!(outcome("request", 0), (false, vec!["bad_ocsp"]));
    for same_serial_under in ["a", "b"] {
        issue(same_serial_under);
        assert_eq!(outcome("ocsp", 0), withheld);
    }
}

/// The answer to a TLS 1.2 hello, in which the certificate and its staple are in the clear.
fn first_flight(port: &Port, now: Moment) -> Vec<u8> {
    let client = handclasp_tests::client::Offer::only(handclasp::Version::Tls12).client();
    let (mut hello, mut out) =
        (take_output(&mut Meeting::new(port, &client, "a.test", now).client), Vec::new());
    let Ok(handclasp::Step::Hello(hello)) = port.handshake(None, now).receive(&mut hello, now, &mut out)
    else {
        panic!("the hello was not taken");
    };
    drop(hello.accept(now, &mut out).unwrap());
    out
}

struct OpenSsl {
    program: PathBuf,
    folder: TempDir,
}

impl OpenSsl {
    fn find() -> Option<Self> {
        let program =
            tools::program_where("openssl", "OpenSSL 3", "version", |says| says.starts_with("OpenSSL 3"))?;
        Some(Self { program, folder: TempDir::new().unwrap() })
    }

    fn run(&self, commands: &str) {
        for command in commands.split(';') {
            let mut openssl = Command::new(&self.program);
            let output = openssl.args(command.split_whitespace()).current_dir(&self.folder).output().unwrap();
            assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        }
    }

    /// Makes `key` with that command, and `crt` for it.
    fn certify(&self, generate: &str) {
        self.run(generate);
        self.run("req -x509 -key key -subj /CN=test -addext subjectAltName=DNS:a.test -days 90 -out crt");
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn pair(&self, chain: &str, key: &str) -> CertificateConfig {
        CertificateConfig::pair(self.path(chain), self.path(key))
    }

    fn load(&self, certificate: CertificateConfig) -> (Port, Vec<Diagnostic>) {
        let engine = Engine::new_despite_errors(config([PortConfig::named("p").certificate(certificate)]));
        (engine.ports().remove(0), engine.diagnostics().into_iter().collect())
    }

    fn refusal(&self, chain: &str, key: &str) -> Diagnostic {
        let (port, mut found) = self.load(self.pair(chain, key));
        assert!(port.certificates()[0].key_pairs().is_empty());
        found.remove(0)
    }
}

const P256: &str = "ecparam -genkey -name prime256v1 -out key";
