//! Keys on a SoftHSM token, through `serve` and through the companion's example.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod traits;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use handclasp::Version;
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::mtls::client;
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::{Process, Site, inspect};
use handclasp_tests::tools::program;
use handclasp_tests::wire::{dial, wait_until};
use rustls::SignatureScheme;

use crate::example_runner::Example;

#[test]
fn every_kind_of_key_signs_in_every_version() {
    let Some(token) = Token::new() else { return };
    let keys = [
        ("p256", &rcgen::PKCS_ECDSA_P256_SHA256),
        ("p384", &rcgen::PKCS_ECDSA_P384_SHA384),
        ("p521", &rcgen::PKCS_ECDSA_P521_SHA512),
        ("ed25519", &rcgen::PKCS_ED25519),
        ("rsa", &rcgen::PKCS_RSA_SHA256),
    ];
    keys.iter().for_each(|(name, algorithm)| token.import(name, algorithm));
    let server = token.serve(&keys.map(|(name, _)| name), "pin-source=file:pin");
    for (name, _) in keys {
        for &version in Version::ALL {
            inspect(&client(version, None), server.address(), &format!("{name}.test")).unwrap();
        }
    }
    assert_every_rsa_scheme_signs(&server);
}

fn assert_every_rsa_scheme_signs(server: &Process) {
    inspect(&Client::default(), server.address(), "rsa.test").unwrap();
    use SignatureScheme::{
        RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512, RSA_PSS_SHA384, RSA_PSS_SHA512,
    };
    for scheme in [RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512, RSA_PSS_SHA384, RSA_PSS_SHA512] {
        let offer = Offer { schemes: vec![scheme], ..Offer::only(Version::Tls12) };
        inspect(&offer.client(), server.address(), "rsa.test").unwrap();
    }
}

#[test]
fn a_token_may_go_away_and_come_back() {
    let Some(token) = Token::new() else { return };
    token.import("a", &rcgen::PKCS_ECDSA_P256_SHA256);
    let server = token.serve(&["a"], &format!("pin-value={PIN}"));
    let is_served = || inspect(&Client::default(), server.address(), "a.test").is_ok();
    assert!(is_served());
    fs::rename(token.site.path("tokens"), token.site.path("away")).unwrap();
    fs::create_dir(token.site.path("tokens")).unwrap();
    wait_until("the token is missed", || !is_served());
    server.wait_for_log("signer_failed");
    fs::rename(token.site.path("away"), token.site.path("tokens")).unwrap();
    wait_until("the token is found again", is_served);
    assert!(!server.stderr().contains(PIN));
}

#[test]
fn a_fault_is_named_and_the_pin_is_not() {
    let Some(token) = Token::new() else { return };
    ["a", "b"].iter().for_each(|name| token.import(name, &rcgen::PKCS_ECDSA_P256_SHA256));
    for (from, to, code) in [
        (PIN, "s3cret-but-wrong", "wrong_pin"),
        ("token=edge", "token=other", "token_unavailable"),
        ("object=a", "object=c", "no_such_key"),
        (";object=a", "", "no_such_key"),
        ("object=a", "object=b", "key_mismatch"),
        ("libsofthsm2", "nothing", "cannot_load_module"),
        ("pin-value", "pin-source", "no_pin"),
        ("key_uri", "key_file", "key_uri"),
        ("key_uri: ", "key_uri:", "unknown_key"),
    ] {
        let (passed, said) =
            check(&token, &token.yaml(&["a"], &format!("pin-value={PIN}")).replace(from, to));
        assert!(!passed && said.contains(code) && !said.contains("s3cret"), "{code}: {said}");
    }
}

#[test]
fn the_example_greets() {
    let Some(token) = Token::new() else { return };
    token.import("a", &rcgen::PKCS_ECDSA_P256_SHA256);
    let mut command =
        Example::command("hsm_greeter", &token.site.path(""), &["a.crt", &token.uri("a", "pin-source=pin")]);
    command.env("SOFTHSM2_CONF", token.site.path("softhsm.conf"));
    let (example, mut text) = (Example::spawn(command), String::new());
    dial(example.address, &Client::default(), "a.test").read_to_string(&mut text).unwrap();
    assert_eq!(text, "hello\n");
}

/// Whether `check` passes, and all that it says.
fn check(token: &Token, yaml: &str) -> (bool, String) {
    token.site.write("handclasp.yaml", yaml);
    let output = token.command(&["check", "--json", "--config", "handclasp.yaml"]).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

struct Token {
    site: Site,
    util: PathBuf,
    /// What `shim.c` is to change, if that stands before SoftHSM.
    traits: Option<&'static str>,
}

impl Token {
    fn new() -> Option<Self> {
        let token = Self { util: program("softhsm2-util")?, site: Site::new(), traits: None };
        let folder = token.site.path("tokens");
        fs::create_dir(&folder).unwrap();
        token.site.write("softhsm.conf", format!("directories.tokendir = {}\n", folder.display()));
        token.site.write("pin", format!("\u{feff}{PIN}\r\n"));
        token.util("--init-token --free --label edge --so-pin 12345678");
        Some(token)
    }

    fn shimmed(traits: &'static str) -> Option<Self> {
        let (token, mut compile) = (Self::new()?, Command::new(program("cc")?));
        token.site.write("shim.c", include_str!("shim.c"));
        compile.current_dir(token.site.path("")).args("-shared -fPIC -o libshim.so shim.c -ldl".split(' '));
        compile.args([format!("-DSOFTHSM={:?}", token.module()), format!("-DPIN={PIN:?}")]);
        let output = compile.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        Some(Self { traits: Some(traits), ..token })
    }

    fn module(&self) -> PathBuf {
        match self.traits {
            Some(_) => self.site.path("libshim.so"),
            None => self.util.parent().and_then(Path::parent).unwrap().join("lib/softhsm/libsofthsm2.so"),
        }
    }

    fn import(&self, name: &str, algorithm: &'static rcgen::SignatureAlgorithm) {
        let leaf = Ca::new("ca").server_with(&[&format!("{name}.test")], algorithm);
        self.site.write(&format!("{name}.crt"), &leaf.chain_pem).write("import.key", &leaf.key_pem);
        if algorithm == &rcgen::PKCS_ED25519 {
            // SoftHSM reads only version 1 of PKCS#8, which ends before the public key.
            let der = [&[0x30, 46, 2, 1, 0], &leaf.key().secret_der()[5..48]].concat();
            let label = "PRIVATE KEY-----";
            self.site.write(
                "import.key",
                format!("-----BEGIN {label}\n{}\n-----END {label}\n", STANDARD.encode(der)),
            );
        }
        let id = String::from_iter(name.bytes().map(|byte| format!("{byte:02x}")));
        self.util(&format!("--import import.key --token edge --label {name} --id {id}"));
    }

    fn util(&self, arguments: &str) {
        let mut command = Command::new(&self.util);
        command.env("SOFTHSM2_CONF", self.site.path("softhsm.conf")).current_dir(self.site.path(""));
        command.env("SHIM", self.traits.unwrap_or_default()).arg("--module").arg(self.module());
        let output = command.args(arguments.split(' ')).args(["--pin", PIN]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    fn uri(&self, name: &str, pin: &str) -> String {
        format!("pkcs11:token=edge;object={name}?module-path={}&{pin}", self.module().display())
    }

    fn yaml(&self, names: &[&str], pin: &str) -> String {
        let entry = |name: &&str| format!("{{cert_file: {name}.crt, key_uri: '{}'}}", self.uri(name, pin));
        let certificates = Vec::from_iter(names.iter().map(entry)).join(", ");
        let listener = format!("{{certificates: [{certificates}], backend: 'builtin:inspect'}}");
        format!("ports: [{{listen: '127.0.0.1:0', listeners: [{listener}]}}]")
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.site.command(arguments);
        command.env("SOFTHSM2_CONF", self.site.path("softhsm.conf"));
        command.env("SHIM", self.traits.unwrap_or_default());
        command
    }

    fn serve(&self, names: &[&str], pin: &str) -> Process {
        self.site.write("handclasp.yaml", self.yaml(names, pin));
        self.site.spawn(self.command(&["serve", "--config", "handclasp.yaml"])).listening()
    }
}

const PIN: &str = "s3cret-pin";
