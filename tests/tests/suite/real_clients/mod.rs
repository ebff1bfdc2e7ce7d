//! Other TLS stacks as clients of the real `handclasp serve`.

pub(crate) mod browser;
mod command_line;
mod crowd;
mod languages;
mod records;

use std::path::Path;
use std::process::Command;

use handclasp::{Group, Version};
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::{Process, Site};
use serde_json::Value;

/// Its certificate is for this name, which clients map to loopback themselves.
const NAME: &str = "a.test";

/// A server with default settings, and the files that its clients need.
struct Stage {
    site: Site,
    server: Process,
}

/// One run of a client.
#[derive(Clone, Copy, Debug)]
struct Visit {
    port: u16,
    /// The one CA that the client trusts.
    ca: &'static str,
    /// A file with a certificate and its key.
    identity: Option<&'static str>,
    newest: Version,
}

/// What a client should get.
#[derive(Clone, Copy, Debug)]
struct Expected {
    /// Whether it offers X25519MLKEM768 unasked.
    hybrid: bool,
    again: Again,
}

/// What comes of a client's second connection.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Again {
    Resumes,
    /// In TLS 1.2 it takes no ticket, and we keep no session IDs.
    ResumesInTls13,
    NotMade,
}

impl Stage {
    fn new() -> Self {
        let (site, servers, clients) = (Site::new(), Ca::new("servers"), Ca::new("clients"));
        site.write("servers.crt", servers.pem()).write("clients.crt", clients.pem());
        site.write_leaf("server.pem", &servers.intermediate("issuing").server(&[NAME]));
        site.write_leaf("deck.pem", &clients.client("deck"));
        let server =
            site.write("empty.cnf", "").serve_yaml(CONFIG, &["--workers", "1", "--admin", "127.0.0.1:0"]);
        Self { site, server }
    }

    fn visit(&self, port: Door) -> Visit {
        let port = self.server.addresses()[port as usize].port();
        Visit { port, ca: "servers.crt", identity: None, newest: Version::Tls13 }
    }

    /// Puts a client through both versions, with and without a certificate, in a batch, and through both sides' refusals.
    /// `client` gives its output, which holds what `builtin:inspect` said of each connection.
    fn audition(&self, expected: Expected, client: impl Fn(Visit) -> String) {
        let (open, mutual) = (self.visit(Door::Open), self.visit(Door::Mutual));
        for newest in [Version::Tls13, Version::Tls12] {
            for visit in [Visit { newest, ..open }, Visit { newest, identity: Some("deck.pem"), ..mutual }] {
                expected.check(visit, &client(visit));
            }
            let (visit, address) = (Visit { newest, ..open }, self.server.addresses()[Door::Open as usize]);
            expected.check(
                visit,
                &crowd::among_others(&self.server, address, |port| client(Visit { port, ..visit })),
            );
        }
        let output = client(mutual);
        assert!(reports(&output).is_empty(), "admitted with no certificate:\n{output}");
        self.server.wait_for_log("no_certificate");
        let output = client(Visit { ca: "clients.crt", ..open });
        assert!(reports(&output).is_empty(), "the client does not verify our certificate:\n{output}");
    }

    /// `arguments` are split at spaces.
    fn command(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.site.path("")).args(arguments.split_whitespace());
        // A system's own settings for OpenSSL can change the offer, and it is the library's that is under test.
        command.env("OPENSSL_CONF", self.site.path("empty.cnf"));
        command
    }

    /// All that it prints, whether or not it succeeds. Its input is an HTTP request.
    fn output(&self, command: Command) -> String {
        self.site.write("request", format!("GET / HTTP/1.0\r\nHost: {NAME}\r\n\r\n"));
        let mut process =
            self.site.spawn_reading(command, std::fs::File::open(self.site.path("request")).unwrap());
        process.wait();
        process.stdout() + &process.stderr()
    }
}

impl Expected {
    fn check(self, visit: Visit, output: &str) {
        let reports = reports(output);
        assert_eq!(reports.len(), 1 + usize::from(self.again != Again::NotMade), "{visit:?}:\n{output}");
        let resumes = self.again == Again::Resumes || visit.newest == Version::Tls13;
        for (report, resumed) in reports.iter().zip([false, resumes]) {
            let group = match visit.newest {
                Version::Tls12 if resumed => None,
                Version::Tls13 if self.hybrid => Some(Group::X25519MlKem768),
                _ => Some(Group::X25519),
            };
            let (status, subject) =
                if visit.identity.is_some() { ("verified", Some("CN=deck")) } else { ("none", None) };
            assert_eq!(report["sni"], NAME, "{report}");
            assert_eq!(report["version"], visit.newest.name(), "{report}");
            assert_eq!(report["group"].as_str(), group.map(Group::name), "{report}");
            assert_eq!(report["hello_retry"], false, "{report}");
            assert_eq!(report["resumed"], resumed, "{report}");
            assert_eq!(report["client"]["status"], status, "{report}");
            assert_eq!(report["client"]["subject"].as_str(), subject, "{report}");
        }
    }
}

/// The answers of `builtin:inspect`, wherever they stand in a client's output.
fn reports(output: &str) -> Vec<Value> {
    let value_at =
        |(at, _)| serde_json::Deserializer::from_str(&output[at..]).into_iter::<Value>().next()?.ok();
    output.match_indices('{').filter_map(value_at).filter(|value| value.get("sni").is_some()).collect()
}

/// What a step that must succeed prints.
fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn banner(program: &Path, flag: &str) -> String {
    stdout(Command::new(program).arg(flag))
}

/// The first two numbers in a banner, to compare with a release.
fn release(banner: &str) -> [u32; 2] {
    let mut numbers = banner.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    [numbers.next().unwrap(), numbers.next().unwrap_or(0)]
}

/// The ports of [`CONFIG`].
#[derive(Clone, Copy)]
enum Door {
    Open,
    Mutual,
    Echo,
}

const CONFIG: &str = "
# A test's build is too slow to fit a full batch in the default.
limits: {handshake_budget: 10s}
ports:
  - {name: open, listen: '127.0.0.1:0', listeners: [&served {certificates: [{cert_file: server.pem}]}]}
  - {name: mutual, listen: '127.0.0.1:0', listeners: [*served], client_validation: {ca_files: [clients.crt]}}
  - {name: echo, listen: '127.0.0.1:0', listeners: [{<<: *served, backend: 'builtin:echo'}]}
";
