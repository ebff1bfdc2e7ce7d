//! Archives and encrypted keys as OpenSSL, NSS and keytool write them.

use super::*;

#[test]
fn every_form_of_archive_opens_with_its_password_alone() {
    let Some(openssl) = issued() else { return };
    let schemes = "PBE-SHA1-RC4-128 PBE-SHA1-RC4-40 PBE-SHA1-2DES PBE-SHA1-3DES PBE-SHA1-RC2-128 PBE-SHA1-RC2-40 \
                   PBE-MD5-DES PBE-SHA1-RC2-64 des-ede3-cbc aes-128-cbc aes-192-cbc";
    let schemes = schemes
        .split(' ')
        .flat_map(|it| ["", "-nomac"].map(|mac| format!("-keypbe {it} -certpbe {it} {mac}")));
    let others = [
        "-pbmac1_pbkdf2",
        "-pbmac1_pbkdf2 -pbmac1_pbkdf2_md sha512 -macalg sha384",
        "-macalg sha224",
        "-macalg sha512-256",
        "-nomaciter -noiter",
        "-keypbe NONE -certpbe NONE",
        "-keypbe NONE -certpbe NONE -pbmac1_pbkdf2",
    ];
    for options in schemes.chain(others.map(String::from)) {
        openssl.run(&format!("{EXPORT} {LEGACY} -passout pass:{PASSWORD} {options}"));
        assert_eq!(open(&openssl, "made", PASSWORD), Ok(own_chain()), "{options}");
        assert_eq!(open(&openssl, "made", "hunter2").unwrap_err().code(), "wrong_password", "{options}");
    }
}

#[test]
fn every_form_of_encrypted_key_opens_with_its_password_alone() {
    let Some(openssl) = issued() else { return };
    for make in [
        "ec -aes128",
        "ec -aes192",
        "ec -aes256",
        "ec -des3",
        "ec -des",
        "pkcs8 -topk8 -v1 PBE-SHA1-3DES",
        "pkcs8 -topk8 -v1 PBE-MD5-DES",
        "pkcs8 -topk8 -v1 PBE-SHA1-DES",
        "pkcs8 -topk8 -v2 des",
        "pkcs8 -topk8 -v2prf hmacWithSHA1",
        "pkcs8 -topk8 -v2prf hmacWithSHA512-224",
    ] {
        openssl.run(&format!("{make} {LEGACY} -in key -passout pass:{PASSWORD} -out made"));
        assert_eq!(open(&openssl, "crt", PASSWORD), Ok(vec!["CN=a".into()]), "{make}");
        assert_eq!(open(&openssl, "crt", "hunter2").unwrap_err().code(), "wrong_password", "{make}");
    }
    openssl.certify("genrsa -out key 2048");
    openssl.run("rsa -traditional -aes256 -in key -passout pass:x -out made");
    let key = fs::read_to_string(openssl.path("made")).unwrap();
    for key in [key.replace('\n', "\r\n"), key.replace('\n', " "), format!("{key:?}")] {
        let both = fs::read_to_string(openssl.path("crt")).unwrap() + &key;
        KeyPair::from_encrypted(both.as_bytes(), both.as_bytes(), "x").unwrap();
    }
}

#[test]
fn an_algorithm_that_is_not_supported_is_named_and_its_remedy_works() {
    let Some(openssl) = issued() else { return };
    for (make, chain, says, mended) in [
        (&*format!("{EXPORT} -certpbe camellia-256-cbc"), "made", "Camellia", ("out.pem", "out.pem")),
        (&*format!("{EXPORT} -macalg sha3-256"), "made", "SHA-3", ("out.pem", "out.pem")),
        ("ec -in key -aria128 -out made", "crt", "ARIA-128-CBC", ("crt", "new.key")),
        ("pkcs8 -topk8 -in key -v2 aes-256-ofb -out made", "crt", "another mode", ("crt", "new.key")),
    ] {
        openssl.run(&format!("{make} -passout pass:secret"));
        let fault = open(&openssl, chain, "secret").unwrap_err();
        assert!(fault.code() == "unsupported_encryption" && fault.message().contains(says), "{fault}");
        let (_, command) = fault.remedy().split_once("openssl ").unwrap();
        openssl.run(&format!("{command} -passin pass:secret -passout pass:secret"));
        let pair = openssl.pair(mended.0, mended.1).password(Source::bytes("password", "secret"));
        assert_eq!(openssl.load(pair).1, [], "{command}");
    }
}

#[test]
fn an_archive_from_nss_opens_and_one_that_is_cut_short_says_so() {
    let (Some(openssl), Some(certutil), Some(pk12util)) =
        (issued(), tools::program("certutil"), tools::program("pk12util"))
    else {
        return;
    };
    openssl.run(&format!("{EXPORT} -passout pass:secret"));
    run(&openssl, &certutil, "-N -d sql:. --empty-password");
    run(&openssl, &pk12util, "-i made -d sql:. -W secret");
    run(&openssl, &pk12util, &format!("-o made -n a -d sql:. -W {PASSWORD}"));
    let whole = fs::read(openssl.path("made")).unwrap();
    assert_eq!(whole[1], 0x80, "its length is indefinite");
    assert_eq!(KeyPair::from_encrypted(&whole, b"", "hunter2").unwrap_err().code(), "wrong_password");
    fs::copy(openssl.path("made"), openssl.path("whole")).unwrap();
    let (port, found) = openssl.load(
        CertificateConfig::combined(openssl.path("whole")).password(Source::bytes("password", PASSWORD)),
    );
    assert_eq!((port.certificates()[0].key_pairs()[0].chain().len(), found), (2, vec![]));
    for length in 5..whole.len() {
        let fault = KeyPair::from_encrypted(&whole[..length], b"", PASSWORD).unwrap_err();
        assert_eq!(fault.code(), "truncated_file", "{length}");
    }
}

#[test]
fn no_change_to_an_archive_makes_it_panic_or_gives_another_pair() {
    let Some(openssl) = issued() else { return };
    for options in ["-pbmac1_pbkdf2 -keypbe NONE -certpbe NONE", "-keypbe PBE-SHA1-3DES -certpbe NONE -nomac"]
    {
        openssl.run(&format!("{EXPORT} -passout pass:x -iter 1 {options}"));
        let whole = fs::read(openssl.path("made")).unwrap();
        let good = KeyPair::from_encrypted(&whole, &whole, "x").unwrap();
        for (at, bit) in (0..whole.len()).flat_map(|at| [(at, 1), (at, 0x80)]) {
            let mut changed = whole.clone();
            changed[at] ^= bit;
            let pair = KeyPair::from_encrypted(&changed, &changed, "x");
            assert!(
                options.ends_with("-nomac") || !pair.is_ok_and(|pair| pair.chain() != good.chain()),
                "{at}"
            );
        }
    }
}

#[test]
fn only_the_keys_own_chain_is_taken_from_a_store() {
    let (Some(openssl), Some(keytool)) = (issued(), tools::program("keytool")) else { return };
    // The partner's chain is the longer, and its root is a namesake of ours.
    let new = "req -x509 -newkey ED25519 -nodes -days 90";
    openssl.run(&format!("{new} -subj /CN=ca -keyout p0.key -out p0"));
    openssl.run(&format!("{new} -subj /CN=p1 -CA p0 -CAkey p0.key -keyout p1.key -out p1"));
    openssl.run(&format!("{new} -subj /CN=p2 -CA p1 -CAkey p1.key -keyout p2.key -out p2"));
    openssl.run(&format!("{EXPORT} -passout pass:secret"));
    for name in ["p0", "p1", "p2"] {
        let import =
            format!("-importcert -noprompt -alias {name} -file {name} -keystore made -storepass secret");
        run(&openssl, &keytool, &import);
    }
    assert_eq!(open(&openssl, "made", "secret"), Ok(own_chain()));

    openssl.run("req -x509 -key key -CA ca -CAkey ca.key -subj /CN=a -days 1 -out earlier");
    let files = ["earlier", "p2", "ca", "p0", "crt", "p1"].map(|name| format!("-certfile {name}")).join(" ");
    openssl.run(&format!(
        "crl2pkcs7 -nocrl {files} -out bundle; pkcs12 -in made -passin pass:secret -nokeys -out all"
    ));
    let own = ["crt", "ca"].map(|name| handclasp::files::read_chain(openssl.path(name)).unwrap()).concat();
    let (port, found) = openssl.load(openssl.pair("bundle", "key"));
    assert_eq!((port.certificates()[0].key_pairs()[0].chain(), found), (&own[..], vec![]));

    let (port, found) = openssl.load(openssl.pair("all", "key"));
    assert_eq!(port.certificates()[0].key_pairs()[0].chain().len(), 5, "PEM is sent as it is written");
    assert_eq!(Vec::from_iter(found.iter().map(Diagnostic::code)), ["unrelated_certificate"; 3]);
}

/// A folder with `key`, its certificate `crt`, and their `ca`.
fn issued() -> Option<OpenSsl> {
    // PBMAC1 came in OpenSSL 3.4.
    let openssl = OpenSsl { program: tools::openssl_with_ml_kem()?, folder: TempDir::new().unwrap() };
    openssl.run(&format!(
        "{P256}; req -x509 -newkey rsa:2048 -nodes -keyout ca.key -subj /CN=ca -days 90 -out ca"
    ));
    openssl.run("req -x509 -key key -CA ca -CAkey ca.key -subj /CN=a -addext subjectAltName=DNS:a.test -days 80 -out crt");
    Some(openssl)
}

/// The subjects that a client is sent, with the key in `made`.
fn open(openssl: &OpenSsl, chain: &str, password: &str) -> Result<Vec<String>, Diagnostic> {
    let (port, found) =
        openssl.load(openssl.pair(chain, "made").password(Source::bytes("password", password)));
    found.into_iter().next().map_or(Ok(()), Err)?;
    let pair = connect(&port, &Client::default(), "a.test").unwrap();
    let subject = |der: &[u8]| {
        let is_it = |name| handclasp::files::read_chain(openssl.path(name)).unwrap()[0].as_ref() == der;
        [("crt", "CN=a"), ("ca", "CN=ca")]
            .iter()
            .find(|(name, _)| is_it(name))
            .map_or("another", |it| it.1)
            .into()
    };
    Ok(pair.client.peer_certificates().unwrap().iter().map(|der| subject(der)).collect())
}

fn own_chain() -> Vec<String> {
    vec!["CN=a".into(), "CN=ca".into()]
}

fn run(openssl: &OpenSsl, program: &std::path::Path, arguments: &str) {
    let output =
        Command::new(program).args(arguments.split(' ')).current_dir(&openssl.folder).output().unwrap();
    assert!(output.status.success(), "{arguments}: {output:?}");
}

const EXPORT: &str = "pkcs12 -export -in crt -inkey key -certfile ca -name a -out made";
const LEGACY: &str = "-provider default -provider legacy";
const PASSWORD: &str = "s\u{e9}cret";
