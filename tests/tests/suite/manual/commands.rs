//! Each page's commands, run in order in a new folder, as its reader would.

use std::collections::HashMap;
use std::env;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use handclasp_tests::cluster::Cluster;
use handclasp_tests::manifest::{gateway, https, secret};
use handclasp_tests::pebble::Pebble;
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::{PATIENCE, Process, Site, wait_until};
use handclasp_tests::tools::{folders_in, program_where};
use handclasp_tests::wire::{Reserved, try_tcp};
use serde_json::json;

use super::{ROOT, pages};
use crate::example_runner::rustc_flags;

#[test]
fn the_starts_and_the_companions_work_as_shown() {
    follow(Section::Program);
}

#[test]
fn the_how_to_pages_work_as_shown() {
    follow(Section::HowTo);
}

#[test]
fn the_other_pages_commands_succeed() {
    follow(Section::Reference);
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Program,
    HowTo,
    /// Its reader has a configuration and certificates already.
    Reference,
}

fn follow(section: Section) {
    let mut count = 0;
    for (page, text) in pages() {
        let own = match page.strip_prefix(ROOT).unwrap().to_str().unwrap() {
            name if name.starts_with("docs/start-") || name.starts_with("core/") => Section::Program,
            name if name.starts_with("docs/how-to/") => Section::HowTo,
            _ => Section::Reference,
        };
        if let Some(reader) = (own == section).then(|| Reader::new(&text, section)).flatten() {
            println!("{}", page.display());
            count += reader.read(&text);
        }
    }
    assert!(count > 0);
}

struct Reader {
    site: Site,
    /// What the page says, and what stands in for it so that nothing leaves loopback or needs a fixed port.
    swaps: Vec<(&'static str, String)>,
    /// The front's, the backend's, the admin port and a second front.
    ports: [Reserved; 4],
    /// By the index of their port.
    servers: HashMap<usize, Process>,
    /// The last one shown, and the crates that have been added for it.
    program: (String, Vec<String>),
    cluster: Option<Cluster>,
    _ca: Option<Pebble>,
}

impl Reader {
    /// None if a program is missing.
    fn new(text: &str, section: Section) -> Option<Self> {
        let shown = String::from_iter(blocks(text).filter(|(kind, _)| *kind == "sh").map(|(_, body)| body));
        for name in
            ["curl", "kubectl", "python3", "softhsm2-util"].into_iter().filter(|name| shown.contains(name))
        {
            program_where(name, name, "--help", |_| true)?;
        }
        let is_about_a_cluster = |line: &str| {
            line.contains("--kubernetes") || line.starts_with("kubectl") && !line.contains("--dry-run")
        };
        let cluster = if shown.lines().any(is_about_a_cluster) { Some(Cluster::new()?) } else { None };
        let ca = if shown.contains(STAGING) { Some(Pebble::start(&json!({}))?) } else { None };

        let (site, ports) = (Site::new(), [(); 4].map(|()| Reserved::new()));
        let public = ca.as_ref().map_or(ports[0].address, Pebble::validated);
        let numbers = ports.iter().map(|port| port.address.port().to_string());
        let mut swaps = Vec::from_iter(["8443", "8080", "9901", "15432"].into_iter().zip(numbers));
        swaps.push(("0.0.0.0:443", public.to_string()));
        swaps.push(("https://www.example.org/", format!("--connect-to ::{public} https://www.example.org/")));
        swaps.extend(ca.iter().map(|ca| {
            (STAGING, format!("{}\n  ca_file: {}", ca.directory_url(), ca.site.path("test-ca.crt").display()))
        }));

        site.write("checkout/.keep", "").write("bin/.keep", "").write("shell", "cd checkout");
        symlink(site.command(&[]).get_program(), site.path("bin/handclasp")).unwrap();
        for folder in ["core", "deploy"] {
            symlink(Path::new(ROOT).join(folder), site.path("checkout").join(folder)).unwrap();
        }
        let mut this = Self {
            site,
            swaps,
            ports,
            servers: HashMap::new(),
            program: Default::default(),
            cluster,
            _ca: ca,
        };
        if section == Section::Reference {
            let manifests = gateway(&[https("web", 443, "", "own")], "")
                + &secret("own", &Ca::new("ca").server(&["a.test"]));
            this.site
                .write("checkout/handclasp.yaml", this.swap(CONFIG))
                .write("checkout/manifests/edge.yaml", manifests);
            this.run("handclasp pki . && cp server.crt site.crt && cp server.key site.key", None);
        }
        Some(this)
    }

    /// Gives the number of commands that it ran.
    fn read(mut self, text: &str) -> usize {
        let (mut blocks, mut count) = (blocks(text).peekable(), 0);
        while let Some((kind, body)) = blocks.next() {
            if kind == "rust,no_run" {
                self.program.0 = self.swap(body);
            } else if kind == "sh" {
                let (all, output) = (commands(body), blocks.next_if(|(kind, _)| *kind == "text"));
                for (index, command) in all.iter().enumerate().filter(|(_, command)| is_run(command)) {
                    self.run(command, output.filter(|_| index + 1 == all.len()).map(|(_, body)| body));
                    count += 1;
                }
            }
        }
        count
    }

    fn run(&mut self, shown: &str, expected: Option<&str>) {
        let mut command = self.swap(shown);
        let is_local = |rest: &str| rest.starts_with("localhost") || rest.starts_with("127.0.0.1");
        let is_pointed_here = command.contains("--resolve") || command.contains("--connect-to");
        assert!(
            is_pointed_here || command.split("://").skip(1).all(is_local),
            "it would leave loopback: {command}"
        );
        assert!(!command.contains("0.0.0.0"), "it would listen beyond loopback: {command}");

        if let Some(added) = command.strip_prefix("cargo add ") {
            let names = added.split(' ').take_while(|word| !word.starts_with('-'));
            self.program.1.extend(names.map(|name| name.split('@').next().unwrap().replace('-', "_")));
            // Cargo would need a registry, and then minutes to build the same crates again.
            if let Some(path) = added.split(' ').skip_while(|word| *word != "--path").nth(1) {
                self.run_to_its_end(&format!("test -f {path}/Cargo.toml"), None);
            }
        } else if command == "cargo run" {
            self.site.write("main.rs", &self.program.0);
            let mut rustc = Command::new("rustc");
            rustc.current_dir(self.site.path("")).args(["--edition=2024", "main.rs", "-o", "bin/program"]);
            let output = rustc.args(rustc_flags(&self.program.1)).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            self.serve(0, "program");
        } else if command.contains("http.server") || command.starts_with("python3 demo-cluster/") {
            self.serve(1, &command);
        } else if command.starts_with("handclasp serve") {
            if !["--listen", "--config", "--gateway", "--kubernetes"]
                .iter()
                .any(|flag| command.contains(flag))
            {
                command += &format!(" --listen {}", self.ports[0].address);
            }
            self.serve(0, &command);
        } else {
            self.run_to_its_end(&command, expected);
        }
    }

    fn serve(&mut self, port: usize, command: &str) {
        self.servers.remove(&port);
        let mut server = self.site.spawn(self.shell(&format!("exec {command}")));
        wait_until(command, || {
            server.assert_running();
            match command.starts_with("handclasp") {
                true => !server.stdout().is_empty(),
                false => try_tcp(self.ports[port].address).is_ok(),
            }
        });
        self.servers.insert(port, server);
    }

    /// A reader is slower than a reload, so a command whose output is shown is repeated until it gives that.
    fn run_to_its_end(&self, command: &str, expected: Option<&str>) {
        let remember =
            format!("{{ export -p; echo \"cd '$PWD'\"; }} > '{}'", self.site.path("shell").display());
        let started = Instant::now();
        wait_until(command, || {
            let output = self.shell(&format!("{command}\n{remember}")).output().unwrap();
            let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let Some(expected) = expected else {
                assert!(output.status.success(), "{command}\n{said}");
                return true;
            };
            let is_as_shown =
                expected.lines().flat_map(|line| line.split("...")).all(|part| said.contains(part.trim()));
            assert!(is_as_shown || started.elapsed() < PATIENCE / 2, "{command}\n{said}\nis not\n{expected}");
            is_as_shown
        });
    }

    fn shell(&self, script: &str) -> Command {
        // The system's own programs first, since those are what a reader has.
        let folders = folders_in(["PATH", "HANDCLASP_TOOLS"]);
        let kubeconfig =
            self.cluster.as_ref().map_or(&self.site, |cluster| &cluster.site).path("admin.kubeconfig");
        let mut bash = Command::new("bash");
        bash.current_dir(self.site.path("")).args(["-ec", &format!("source ./shell\n{script}")]);
        bash.env("PATH", env::join_paths([self.site.path("bin")].into_iter().chain(folders)).unwrap());
        bash.env("KUBECONFIG", kubeconfig)
            .env("KUBECACHEDIR", self.site.path("cache"))
            .env("TMPDIR", self.site.path(""));
        bash.env("no_proxy", "*");
        bash
    }

    /// In one pass, since a free port's number may contain one of those that are replaced.
    fn swap(&self, text: &str) -> String {
        let first = self.swaps.iter().filter_map(|(from, to)| Some((text.find(from)?, from, to))).min();
        first.map_or(text.into(), |(at, from, to)| {
            [&text[..at], to, &self.swap(&text[at + from.len()..])].concat()
        })
    }
}

fn blocks(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

fn commands(block: &str) -> Vec<String> {
    let mut all = Vec::<String>::new();
    for line in block.lines() {
        match all.last_mut() {
            Some(last) if last.ends_with('\\') || last.contains("<<'END'") && !last.ends_with("\nEND") => {
                *last += &format!("\n{line}");
            }
            _ => all.push(line.split("  # ").next().unwrap().trim_end().into()),
        }
    }
    all
}

/// All but those that only wait, build this project, measure it or change the machine.
fn is_run(command: &str) -> bool {
    let others = [
        "sleep ",
        "cargo ",
        "sudo ",
        "docker ",
        "fuzz/",
        ".ci/",
        "HANDCLASP_TOOLS=",
        "host=",
        "RUSTFLAGS=",
        "llvm-",
    ];
    command == "cargo run"
        || ["cargo new", "cargo add"].iter().any(|start| command.starts_with(start))
        || !others.iter().any(|start| command.starts_with(start))
}

const STAGING: &str = "https://acme-staging-v02.api.letsencrypt.org/directory";
const CONFIG: &str = "client_validation: {ca_files: ca.crt, crl_files: ca.crl}
ports: [{listen: '127.0.0.1:8443', listeners: [{certificates: [{cert_file: site.crt, key_file: site.key}]}]}]";
