//! An example as a process, and the files that most examples need.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::wire::loopback;
use serde_json::Value;
use tempfile::{TempDir, tempdir};

pub(crate) fn files(ca: &Ca) -> TempDir {
    let folder = tempdir().unwrap();
    write_pem(&folder.path().join("server.pem"), &ca.server(&["a.test", "b.test"]));
    fs::write(folder.path().join("ca.crt"), ca.pem()).unwrap();
    folder
}

pub(crate) fn write_pem(path: &Path, leaf: &Leaf) {
    fs::write(path, leaf.chain_pem.clone() + &leaf.key_pem).unwrap();
}

pub(crate) struct Example {
    pub(crate) child: Child,
    pub(crate) address: SocketAddr,
}

impl Example {
    pub(crate) fn start(name: &str, folder: &Path, arguments: &[&str]) -> Self {
        Self::spawn(Self::command(name, folder, arguments))
    }

    pub(crate) fn program(name: &str) -> &'static Path {
        let mut programs = BUILT.iter().filter_map(|each| each["executable"].as_str().map(Path::new));
        programs.find(|path| path.file_stem().unwrap() == name).unwrap()
    }

    pub(crate) fn command(name: &str, folder: &Path, arguments: &[&str]) -> Command {
        let mut command = Command::new(Self::program(name));
        command.current_dir(folder).arg("127.0.0.1:0").args(arguments).stdout(Stdio::piped());
        command
    }

    pub(crate) fn spawn(mut command: Command) -> Self {
        let (mut example, mut line) =
            (Self { child: command.spawn().unwrap(), address: loopback() }, String::new());
        BufReader::new(example.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        example.address =
            line.trim().strip_prefix("listening on ").expect("it did not start").parse().unwrap();
        example
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// What `rustc` needs to link a program with these crates, as the workspace has built them.
pub(crate) fn rustc_flags(crates: &[String]) -> BTreeSet<String> {
    let libraries = BUILT
        .iter()
        .filter(|each| each["executable"].is_null() && each["target"]["kind"][0] != "custom-build");
    let libraries = libraries.filter_map(|each| {
        Some((each["target"]["name"].as_str()?, Path::new(each["filenames"][0].as_str()?)))
    });
    let flags = |(name, file): (&str, &Path)| {
        let named =
            crates.iter().any(|wanted| wanted == name).then(|| format!("--extern={name}={}", file.display()));
        named.into_iter().chain([format!("-Ldependency={}", file.parent().unwrap().display())])
    };
    libraries.flat_map(flags).collect()
}

/// `cargo test --workspace` has built them already, but a narrower command has not, or has left old ones.
static BUILT: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--examples", "--message-format=json-render-diagnostics"]);
    // Build scripts watch these, so with the values that cargo gave this test it would build everything again.
    for (name, _) in std::env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"];
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.args((!cfg!(debug_assertions)).then_some("--release")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
});
