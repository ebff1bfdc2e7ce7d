//! The example `h3_server`, with other stacks as its clients.

use std::path::Path;
use std::process::{Command, Stdio};

use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::serve::{Process, Signal, Site, wait_until};
use handclasp_tests::tools::{openssl_with_ml_kem, program_where};

use crate::example_runner::Example;
use crate::real_clients::browser::Chromium;

const CONFIG: &str = "
ports:
  - listen: 127.0.0.1:0
    client_validation: {mode: MODE, ca_files: [clients.crt], crl_files: [clients.crl]}
    listeners:
      - {hostname: a.test, certificates: &own [{cert_file: server.pem}]}
      - {hostname: b.test, certificates: *own}
";

struct Server {
    site: Site,
    process: Process,
    clients: Ca,
    deck: Leaf,
}

impl Server {
    fn start(mode: &str) -> Self {
        let (site, servers, clients) = (Site::new(), Ca::new("servers"), Ca::new("clients"));
        let deck = clients.client("deck");
        site.write("servers.crt", servers.pem())
            .write_leaf("server.pem", &servers.server(&["a.test", "b.test"]));
        site.write("clients.crt", clients.pem())
            .write("clients.crl", clients.crl(&[]))
            .write("h3.yaml", CONFIG.replace("MODE", mode));
        site.write("deck.crt", &deck.chain_pem)
            .write("deck.key", &deck.key_pem)
            .write_leaf("deck.pem", &deck);
        let mut command = Command::new(Example::program("h3_server"));
        command.current_dir(site.path("")).arg("h3.yaml");
        Self { process: site.spawn(command).listening(), site, clients, deck }
    }

    fn port(&self) -> String {
        self.process.address().port().to_string()
    }

    fn output(&self, mut command: Command) -> String {
        command.current_dir(self.site.path(""));
        let mut process = self.site.spawn_reading(command, Stdio::null());
        process.wait();
        process.stdout() + &process.stderr()
    }

    fn aioquic(&self, python: &Path, arguments: &[&str]) -> String {
        let mut command = Command::new(python);
        command.args(["-c", include_str!("h3_client.py"), &self.port()]).args(arguments);
        self.output(command)
    }
}

#[test]
fn aioquic_is_known_resumes_and_is_revoked() {
    let probe = "-cimport aioquic; print('aioquic')";
    let Some(python) =
        program_where("aioquic-python", "Python with aioquic", probe, |said| said.trim() == "aioquic")
    else {
        return;
    };
    let mut server = Server::start("require");
    assert_eq!(
        server.aioquic(&python, &["deck", "a.test", "b.test", "c.test"]),
        "full\n200 CN=deck\n421\n404\n"
    );
    assert_eq!(server.aioquic(&python, &["", "a.test"]), "full\nclosed 0x174\n".repeat(2));
    let anonymous = Server::start("optional").aioquic(&python, &["", "a.test"]);
    assert_eq!(anonymous, "full\n200 anonymous\nresumed\n200 anonymous\n");
    server.site.write("clients.crl", server.clients.crl(&[&server.deck]));
    wait_until("it is revoked", || server.aioquic(&python, &["deck", "a.test"]) == "full\nclosed 0x12c\n");
    server.process.signal(Signal::INT);
    assert!(server.process.wait().success());
}

#[test]
fn openssl_gets_the_hybrid_group_even_by_a_second_hello() {
    let Some(openssl) = openssl_with_ml_kem() else { return };
    for groups in ["X25519MLKEM768", "*X25519:X25519MLKEM768"] {
        let server = Server::start("require");
        let arguments = format!(
            "s_client -quic -alpn h3 -connect 127.0.0.1:{} -servername a.test -verify_hostname a.test -CAfile servers.crt \
             -cert deck.pem -groups {groups}",
            server.port()
        );
        let mut command = Command::new(&openssl);
        command.args(arguments.split(' '));
        let said = server.output(command);
        assert!(said.contains("Verified peername: a.test") && said.contains("ALPN protocol: h3"), "{said}");
        server.process.wait_for_log("admitted: CN=deck by X25519MLKEM768");
    }
}

#[test]
fn chromium_is_served() {
    let Some(chromium) = Chromium::find() else { return };
    let (server, home) = (Server::start("optional"), tempfile::tempdir().unwrap());
    let origin = format!("a.test:{}", server.port());
    let mut command = chromium.visit(&server.site, home.path(), &origin, "servers.crt", None);
    // It would otherwise try QUIC only on a hint over TCP, and only for a public CA.
    command.arg(format!("--origin-to-force-quic-on={origin}"));
    let said = server.output(command);
    assert!(said.contains("anonymous"), "{said}");
    server.process.wait_for_log("admitted: anonymous by X25519MLKEM768");
}
