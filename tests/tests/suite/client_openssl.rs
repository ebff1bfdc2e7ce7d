//! Client validation with certificates and CRLs as OpenSSL makes them, and with OpenSSL and curl as clients.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use handclasp::config::{Allow, ClientMode, ClientValidation, Source};
use handclasp::{Engine, Failure, Moment, Port, Session, Step};
use handclasp_tests::mtls::{Gate, NAME, describe, port_config};
use handclasp_tests::pki::Ca;
use handclasp_tests::{config, tools};

const IS_CA: &str = "-addext basicConstraints=critical,CA:TRUE";
const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const VERSIONS: [&str; 2] = ["-tls1_2", "-tls1_3"];

/// A folder to run openssl in.
struct Desk {
    openssl: PathBuf,
    folder: tempfile::TempDir,
}

impl Desk {
    fn new() -> Option<Self> {
        let desk = Self { openssl: tools::openssl_with_ml_kem()?, folder: tempfile::tempdir().unwrap() };
        desk.write("index", "");
        let settings = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncertificate=ca.crt\nprivate_key=ca.key\n\
                        default_md=sha256\ndefault_crl_days=7\n\
                        [req]\ndistinguished_name=name\n[name]\n\
                        [delta]\n2.5.29.27=critical,DER:02:01:01\n\
                        [indirect]\nissuingDistributionPoint=critical,indirectCRL:TRUE\n\
                        [reasons]\nissuingDistributionPoint=critical,onlysomereasons:keyCompromise\n\
                        [unknown]\n1.2.3.4=critical,DER:05:00\n";
        desk.write("settings", settings);
        desk.certify("ca", "-subj /CN=ca -addext basicConstraints=critical,CA:TRUE");
        Some(desk)
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.folder.path().join(name), content).unwrap();
    }

    fn file(&self, name: &str) -> Source {
        Source::file(self.folder.path().join(name))
    }

    fn command(&self, program: &PathBuf, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("OPENSSL_CONF", "settings").args(arguments.split_whitespace());
        command
    }

    fn run(&self, arguments: &str) -> String {
        let output = self.command(&self.openssl, arguments).output().unwrap();
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn certify(&self, stem: &str, arguments: &str) {
        self.run(&format!("req -x509 {NEW_KEY} -keyout {stem}.key -out {stem}.crt {arguments}"));
    }

    fn issue(&self, stem: &str, arguments: &str) {
        self.certify(stem, &format!("-CA ca.crt -CAkey ca.key {arguments}"));
    }

    fn s_client(&self, port: &Port, arguments: &str) -> Result<Session, Failure> {
        let arguments =
            |address| format!("s_client -connect {address} -ign_eof -servername {NAME} {arguments}");
        serve_once(port, |address| self.command(&self.openssl, &arguments(address)))
    }

    /// The outcome of presenting a certificate, which must be the same in both versions.
    fn says(&self, validation: ClientValidation, stem: &str) -> String {
        let port = Gate::new(validation).port();
        let [old, new] = VERSIONS.map(|version| {
            describe(self.s_client(&port, &format!("{version} -cert {stem}.crt -key {stem}.key")).as_ref())
        });
        assert_eq!(old, new);
        new
    }
}

/// Serves one connection from a program, which must succeed if it is admitted.
fn serve_once(port: &Port, client: impl FnOnce(std::net::SocketAddr) -> Command) -> Result<Session, Failure> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut client = client(address);
    std::thread::scope(|scope| {
        let program = scope.spawn(move || {
            let output = client.stdin(Stdio::null()).output();
            // Ends the wait in `accept` if the program never connected.
            drop(TcpStream::connect(address));
            output.unwrap()
        });
        let mut socket = listener.accept().unwrap().0;
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let (result, last_bytes) = converse(port, &mut socket);
        let _ = socket.write_all(&last_bytes).and_then(|()| socket.read_to_end(&mut Vec::new()));
        let output = program.join().unwrap();
        assert!(result.is_err() || output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        result
    })
}

fn converse(port: &Port, socket: &mut TcpStream) -> (Result<Session, Failure>, Vec<u8>) {
    let (mut step, mut out, mut bytes) =
        (Ok(Step::Pending(port.handshake(None, Moment::now()))), Vec::new(), [0; 4096]);
    loop {
        step = match step {
            Ok(Step::Pending(handshake)) => {
                socket.write_all(&std::mem::take(&mut out)).unwrap();
                match socket.read(&mut bytes).unwrap() {
                    0 => Err(handshake.peer_closed()),
                    count => handshake.receive(&mut bytes[..count], Moment::now(), &mut out),
                }
            }
            Ok(Step::Hello(hello)) => hello.accept(Moment::now(), &mut out).map(Step::Pending),
            Ok(Step::Done(mut connection)) => {
                connection.encrypt(b"HTTP/1.1 204 No Content\r\n\r\n", &mut out).unwrap();
                connection.close_write(&mut out).unwrap();
                return (Ok(connection.session().clone()), out);
            }
            Err(failure) => return (Err(failure), out),
        };
    }
}

#[test]
fn a_session_from_an_open_port_does_not_resume_on_a_strict_one() {
    let Some(desk) = Desk::new() else { return };
    let server = Ca::new("servers").server(&[NAME, "b.test"]);
    let strict = port_config("strict", &server, ClientValidation::require(desk.file("ca.crt")));
    let ports = Engine::new(config([port_config("open", &server, ClientValidation::default()), strict]))
        .unwrap()
        .ports();
    for version in VERSIONS {
        let says = |port: usize, arguments| {
            describe(desk.s_client(&ports[port], &format!("{version} {arguments}")).as_ref())
        };
        assert_eq!(says(0, "-sess_out session"), "none");
        assert_eq!(says(0, "-sess_in session"), "resumed none");
        assert_eq!(says(1, "-sess_in session"), "refused no_certificate");
        assert_eq!(says(1, "-sess_in session -servername b.test"), "refused no_certificate");
    }
}

#[test]
fn names_serials_and_fingerprints_are_spelt_as_openssl_prints_them() {
    let Some(desk) = Desk::new() else { return };
    let subject = r#"/DC=test/C=DE/O=Müller,Söhne/OU=#a\+b;"c"/CN=deck+UID=7/emailAddress=d@a.test"#;
    desk.issue("deck", &format!("-utf8 -multivalue-rdn -subj {subject} -set_serial 0x80ff"));
    let print = |what| {
        desk.run(&format!("x509 -in deck.crt -noout {what}")).split_once('=').unwrap().1.trim_end().to_owned()
    };
    let require = || ClientValidation::require(desk.file("ca.crt"));
    for allow in [
        Allow::new().subject(print("-subject -nameopt RFC2253")),
        Allow::new().fingerprint(print("-fingerprint -sha256")),
    ] {
        let session =
            desk.s_client(&Gate::new(require().allow(allow)).port(), "-cert deck.crt -key deck.key").unwrap();
        let identity = session.client().verified().unwrap();
        assert_eq!(identity.subject(), print("-subject -nameopt RFC2253,-esc_msb"));
        assert_eq!(identity.serial(), print("-serial"));
    }
}

#[test]
fn certificates_that_no_ca_can_vouch_for_are_explained_and_can_be_pinned() {
    let Some(desk) = Desk::new() else { return };
    let under = |mode| ClientValidation::new(mode).ca(desk.file("ca.crt"));
    desk.issue("v1", "-subj /CN=v1 -x509v1");
    desk.issue("critical", "-subj /CN=critical -addext 1.2.3.4=critical,DER:05:00");
    desk.issue("sha1", "-subj /CN=sha1 -sha1");
    for (stem, reason) in [("v1", "unsupported_version"), ("critical", "unsupported"), ("ca", "ca_as_client")]
    {
        assert_eq!(desk.says(under(ClientMode::Require), stem), format!("refused {reason}"));
        assert_eq!(desk.says(under(ClientMode::InsecureFallback), stem), format!("unverified {reason}"));
    }
    let weak = "-cipher DEFAULT@SECLEVEL=0 -cert sha1.crt -key sha1.key";
    assert_eq!(
        describe(desk.s_client(&Gate::new(under(ClientMode::Require)).port(), weak).as_ref()),
        "refused unsupported"
    );

    desk.certify("own-v1", "-subj /CN=own -x509v1");
    for stem in ["ca", "own-v1"] {
        let pinned = ClientValidation::new(ClientMode::Require).pinned(desk.file(&format!("{stem}.crt")));
        assert_eq!(desk.says(pinned, stem), "verified");
    }
    desk.certify(
        "below-v1",
        "-subj /CN=deck -CA own-v1.crt -CAkey own-v1.key -addext basicConstraints=CA:FALSE",
    );
    assert_eq!(desk.says(ClientValidation::require(desk.file("own-v1.crt")), "below-v1"), "verified");
}

#[test]
fn an_rsa_pss_signature_may_have_any_length_of_salt() {
    let Some(desk) = Desk::new() else { return };
    for key in ["rsa", "rsa-pss"] {
        desk.run(&format!("req -x509 -newkey {key} -noenc -keyout ca.key -out ca.crt -subj /CN=ca {IS_CA}"));
        for (salt, hash) in [("max", "sha256"), ("20", "sha512"), ("digest", "sha384")] {
            let pss = format!("-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:{salt}");
            desk.issue("deck", &format!("-subj /CN=deck -{hash} {pss}"));
            desk.run(&format!("ca -gencrl -out ca.crl -md {hash} {pss}"));
            let validation = ClientValidation::require(desk.file("ca.crt")).crl(desk.file("ca.crl"));
            assert_eq!(desk.says(validation, "deck"), "verified", "{key} {salt}");
        }
    }
    let validation = ClientValidation::require(desk.file("ca.crt"));
    desk.run(&format!(
        "req -x509 -newkey rsa-pss -noenc -keyout other.key -out other.crt -subj /CN=ca {IS_CA}"
    ));
    desk.certify("forged", "-subj /CN=deck -CA other.crt -CAkey other.key");
    assert_eq!(desk.says(validation, "forged"), "refused unknown_issuer");
}

#[test]
fn a_ca_with_an_unsupported_key_is_reported_and_its_intermediate_is_no_anchor() {
    let Some(desk) = Desk::new() else { return };
    for key in ["ec -pkeyopt ec_paramgen_curve:secp256k1", "rsa:1024"] {
        desk.run(&format!("req -x509 -newkey {key} -noenc -keyout ca.key -out ca.crt -subj /CN=ca {IS_CA}"));
        desk.issue("middle", &format!("-subj /CN=middle {IS_CA}"));
        desk.certify("deck", "-subj /CN=deck -CA middle.crt -CAkey middle.key");
        let validation = ClientValidation::require(desk.file("ca.crt")).ca(desk.file("middle.crt"));
        let found = Gate::new(validation.clone()).engine.diagnostics().to_string();
        assert!(found.contains("`CN=ca` has a key of an unsupported type or size"), "{found}");
        assert_eq!(desk.says(validation, "deck"), "refused unknown_issuer");
    }
}

#[test]
fn a_subject_is_allowed_as_openssl_prints_it() {
    let Some(desk) = Desk::new() else { return };
    let subject =
        "/jurisdictionC=US/jurisdictionST=Ohio/initials=J/pseudonym=jö/unstructuredName=r\\/1/role=a+CN=b";
    desk.issue("deck", &format!("-utf8 -multivalue-rdn -subj {subject}"));
    for form in ["RFC2253", "compat"] {
        let printed = desk.run(&format!("x509 -in deck.crt -noout -subject -nameopt {form}"));
        let allow = Allow::new().subject(printed.trim().strip_prefix("subject=").unwrap());
        assert_eq!(
            desk.says(ClientValidation::require(desk.file("ca.crt")).allow(allow), "deck"),
            "verified"
        );
    }
}

#[test]
fn a_version_1_crl_revokes_in_pem_and_der() {
    let Some(desk) = Desk::new() else { return };
    desk.issue("good", "-subj /CN=good");
    desk.issue("bad", "-subj /CN=bad");
    desk.run("ca -gencrl -out empty.pem");
    desk.run("ca -revoke bad.crt");
    desk.run("ca -gencrl -out crl.pem");
    assert!(desk.run("crl -in crl.pem -text -noout").contains("Version 1"));
    desk.run("crl -in crl.pem -outform DER -out crl.der");
    for file in ["crl.pem", "crl.der"] {
        let validation = || {
            ClientValidation::require(desk.file("ca.crt")).crl(desk.file("empty.pem")).crl(desk.file(file))
        };
        assert_eq!(
            ["good", "bad"].map(|stem| desk.says(validation(), stem)),
            ["verified", "refused revoked"]
        );
    }
}

#[test]
fn kinds_of_crl_that_are_not_supported_fail_at_load() {
    let Some(desk) = Desk::new() else { return };
    let server = Ca::new("servers").server(&[NAME]);
    for (arguments, expected) in [
        ("-crlexts delta", "a delta CRL"),
        ("-crlexts indirect", "an indirect CRL"),
        ("-crlexts reasons", "some reasons"),
        ("-crlexts unknown", "critical extension 1.2.3.4"),
        ("-md sha1", "unsupported algorithm"),
    ] {
        desk.run(&format!("ca -gencrl -out odd.crl {arguments}"));
        let validation = ClientValidation::require(desk.file("ca.crt")).crl(desk.file("odd.crl"));
        let error = Engine::new(config([port_config("p", &server, validation)])).unwrap_err().to_string();
        assert!(error.contains("odd.crl") && error.contains(expected), "{error}");
    }
}

#[test]
fn real_clients_get_through_trust_bundles_of_any_size() {
    let (Some(desk), Some(curl)) = (Desk::new(), tools::program("curl")) else { return };
    let cas = Vec::from_iter((0..2000).map(|number| Ca::new(&format!("{number:060}"))));
    let leaf = cas[150].client("deck");
    desk.write("deck.pem", &(leaf.chain_pem + &leaf.key_pem));
    // The most names that are sent as hints, and twice what the list could hold.
    for (count, hinted) in [(204, true), (2000, false)] {
        let gate = Gate::new(ClientValidation::require(Source::bytes(
            "bundle",
            String::from_iter(cas[..count].iter().map(Ca::pem)),
        )));
        assert_eq!(gate.engine.diagnostics().iter().all(|found| found.code() != "no_ca_hints"), hinted);
        for (version, most) in VERSIONS.into_iter().zip(["1.2", "1.3"]) {
            assert_eq!(
                describe(desk.s_client(&gate.port(), &format!("{version} -cert deck.pem")).as_ref()),
                "verified"
            );
            let arguments = |address| {
                format!("-q -sS --insecure --noproxy * --tls-max {most} --cert deck.pem https://{address}/")
            };
            assert_eq!(
                describe(
                    serve_once(&gate.port(), |address| desk.command(&curl, &arguments(address))).as_ref()
                ),
                "verified"
            );
        }
    }
}
