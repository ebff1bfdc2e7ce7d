//! The standard libraries of Go, Python, Java and Node.
//!
//! Each program in `programs/` takes `PORT CA_FILE NEWEST_VERSION [IDENTITY_FILE]`, makes two connections that share
//! a session, and prints both answers.

use std::path::Path;

use handclasp_tests::tools::{self, has_ml_kem};

use super::{Again, Expected, Stage, Visit, banner, release, stdout};

#[test]
fn go() {
    let Some(go) = tools::program_where("go", "Go", "version", |banner| banner.starts_with("go version"))
    else {
        return;
    };
    let stage = Stage::new();
    stage.site.write("client.go", include_str!("programs/client.go"));
    let offline = [("GOTOOLCHAIN", "local"), ("GOPROXY", "off"), ("CGO_ENABLED", "0")];
    stdout(stage.command(&go, "build -o client client.go").envs(offline));
    audition(&stage, &stage.site.path("client"), "", release(&banner(&go, "version")) >= [1, 24]);
}

#[test]
fn python() {
    let Some(python) = tools::program("python3") else { return };
    let stage = Stage::new();
    stage.site.write("client.py", include_str!("programs/client.py"));
    let library = stdout(stage.command(&python, "-c").arg("import ssl; print(ssl.OPENSSL_VERSION)"));
    audition(&stage, &python, "client.py", has_ml_kem(&library));
}

#[test]
fn java() {
    let Some(javac) = tools::program("javac") else { return };
    let (stage, java) = (Stage::new(), javac.with_file_name("java"));
    stage.site.write("Client.java", include_str!("programs/Client.java"));
    stdout(&mut stage.command(&javac, "Client.java"));
    // JEP 527.
    let hybrid = release(&banner(&java, "--version")) >= [27, 0];
    audition(&stage, &java, "-XX:TieredStopAtLevel=1 -cp . Client", hybrid);
}

#[test]
fn node() {
    let Some(node) = tools::program("node") else { return };
    let stage = Stage::new();
    stage.site.write("client.mjs", include_str!("programs/client.mjs"));
    let library = stdout(&mut stage.command(&node, "-p process.versions.openssl"));
    audition(&stage, &node, "client.mjs", release(&library) >= [3, 5]);
}

fn audition(stage: &Stage, program: &Path, arguments: &str, hybrid: bool) {
    stage.audition(Expected { hybrid, again: Again::Resumes }, |Visit { port, ca, identity, newest }| {
        let (newest, identity) = (newest.name(), identity.unwrap_or_default());
        stage.output(stage.command(program, &format!("{arguments} {port} {ca} {newest} {identity}")))
    });
}
