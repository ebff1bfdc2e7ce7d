//! `openssl s_client`, `gnutls-cli` and curl.

use std::path::{Path, PathBuf};
use std::process::Command;

use handclasp::{Group, Version};
use handclasp_tests::tools::{self, has_ml_kem};

use super::{Again, Door, Expected, NAME, Stage, Visit, banner, reports, stdout};

#[test]
fn openssl_before_3_5() {
    old_openssl().inspect(|openssl| audition_openssl(openssl, false));
}

#[test]
fn openssl_3_5_or_later() {
    tools::openssl_with_ml_kem().inspect(|openssl| audition_openssl(openssl, true));
}

fn audition_openssl(openssl: &Path, hybrid: bool) {
    let stage = Stage::new();
    stage.audition(Expected { hybrid, again: Again::Resumes }, |visit| {
        let run =
            |session| stage.output(s_client(&stage, openssl, visit, &format!("-quiet {session} session")));
        stage.site.write("session", "");
        run("-sess_out") + &run("-sess_in")
    });
}

#[test]
fn openssl_is_asked_to_retry_for_a_better_rank_and_only_for_that() {
    let Some(openssl) = tools::openssl_with_ml_kem() else { return };
    let stage = Stage::new();
    // A star marks the groups that come with a key share.
    for (offer, group, retry) in [
        ("*X25519:X25519MLKEM768", Group::X25519MlKem768, true),
        ("*X25519:*X25519MLKEM768", Group::X25519MlKem768, false),
        ("X25519:*P-384", Group::Secp384r1, false),
        ("*X448:P-256:X25519", Group::X25519, true),
    ] {
        let output = stage.output(s_client(
            &stage,
            &openssl,
            stage.visit(Door::Open),
            &format!("-quiet -groups {offer}"),
        ));
        let report = reports(&output).pop().unwrap_or_else(|| panic!("{offer}: {output}"));
        assert_eq!(
            (&report["group"], &report["hello_retry"]),
            (&group.name().into(), &retry.into()),
            "{offer}"
        );
    }
}

#[test]
fn gnutls() {
    let Some(gnutls) = tools::program("gnutls-cli") else { return };
    let stage = Stage::new();
    // Whether GnuTLS has ML-KEM depends on how it was built, not only on its release.
    let hybrid = stdout(&mut stage.command(&gnutls, "--list --priority NORMAL")).contains("X25519-MLKEM768");
    stage.audition(Expected { hybrid, again: Again::Resumes }, |visit| {
        let run = |more| stage.output(gnutls_cli(&stage, &gnutls, visit, more));
        let first = run("");
        // With `--resume` it connects twice, and sends its input the second time. Refused, it would wait for ever.
        if reports(&first).is_empty() { first } else { first + &run("--resume --waitresumption") }
    });
}

#[test]
fn curl_on_an_older_tls_library() {
    let is_older = |banner: &str| banner.contains("OpenSSL/") && !has_ml_kem(banner);
    let curl = tools::program_where("curl", "curl on OpenSSL before 3.5", "--version", is_older);
    curl.inspect(|curl| audition_curl(curl));
}

#[test]
fn curl_on_openssl_3_5_or_later() {
    tools::curl_with_ml_kem().inspect(|curl| audition_curl(curl));
}

fn audition_curl(curl: &Path) {
    let stage = Stage::new();
    stage.audition(
        Expected { hybrid: has_ml_kem(&banner(curl, "--version")), again: Again::ResumesInTls13 },
        |visit| {
            let Visit { port, ca, .. } = visit;
            let (url, newest) =
                (format!("https://{NAME}:{port}/"), visit.newest.name().trim_start_matches("TLSv"));
            let arguments = format!(
                "-q -sS --noproxy * --resolve {NAME}:{port}:127.0.0.1 --cacert {ca} --tls-max {newest}"
            );
            let mut command = stage.command(curl, &format!("{arguments} {url} {url}"));
            command.args(visit.identity.iter().flat_map(|file| ["--cert", file]));
            stage.output(command)
        },
    );
}

pub(super) fn old_openssl() -> Option<PathBuf> {
    let is_older = |banner: &str| banner.starts_with("OpenSSL 3.") && !has_ml_kem(banner);
    tools::program_where("openssl", "OpenSSL 3.0 to 3.4", "version", is_older)
}

pub(super) fn s_client(stage: &Stage, openssl: &Path, visit: Visit, more: &str) -> Command {
    let Visit { port, ca, .. } = visit;
    let verify = format!("-CAfile {ca} -no-CApath -no-CAstore -verify_hostname {NAME} -verify_return_error");
    let mut command = stage
        .command(openssl, &format!("s_client -connect 127.0.0.1:{port} -servername {NAME} {verify} {more}"));
    command
        .args(["-max_protocol", visit.newest.name()])
        .args(visit.identity.iter().flat_map(|file| ["-cert", file]));
    command
}

pub(super) fn gnutls_cli(stage: &Stage, gnutls: &Path, visit: Visit, more: &str) -> Command {
    let Visit { port, ca, .. } = visit;
    let priority = if visit.newest == Version::Tls12 { "NORMAL:-VERS-TLS1.3" } else { "NORMAL" };
    let verify = format!("--x509cafile {ca} --sni-hostname {NAME} --verify-hostname {NAME}");
    let mut command =
        stage.command(gnutls, &format!("127.0.0.1 --port {port} --priority {priority} {verify} {more}"));
    command.args(visit.identity.iter().flat_map(|file| ["--x509certfile", file, "--x509keyfile", file]));
    command
}
