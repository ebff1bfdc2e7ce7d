//! Runs `compare` briefly against the peers that need nothing installed.
#![cfg(target_os = "linux")]

use std::process::{Command, Output};

#[test]
fn each_kind_of_handshake_yields_a_figure() {
    let out = tempfile::tempdir().unwrap();
    let flags = "--servers tokio-rustls,floor --rows full,resumed,returning,never-seen,classical";
    let Some(output) = compare(&format!("{flags} --out {}", out.path().display())) else { return };
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let table = std::fs::read_to_string(out.path().join("compare.md")).unwrap();
    assert_eq!(table.matches("µs of CPU per connection").count(), 5, "{table}");
    assert!(!table.contains("n/a") && table.contains("secp384r1 after a retry"), "{table}");
}

#[test]
fn the_readme_s_program_is_measured_and_charted() {
    let out = tempfile::tempdir().unwrap();
    let flags = "--servers readme,tokio-rustls-multi --rows readme-1,readme-32,readme-never-seen";
    let Some(output) = compare(&format!("{flags} --out {}", out.path().display())) else { return };
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(table.contains("| Work | The README's program |\n") && !table.contains("n/a"), "{table}");
    let chart = std::fs::read_to_string(out.path().join("compare.svg")).unwrap();
    assert_eq!((chart.matches("<polyline").count(), chart.matches("<circle").count()), (1, 2), "{chart}");
}

#[test]
fn the_tokio_adapter_yields_figures() {
    let flags = "--servers handclasp-tokio --rows full,resumed,returning";
    let Some(output) = compare(flags) else { return };
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(table.contains("Handclasp on tokio") && !table.contains("n/a"), "{table}");
}

#[test]
fn each_runtime_is_saturated_and_set_against_tokio_rustls_on_the_same() {
    let servers = "handclasp-tokio-multi,tokio-rustls-multi";
    let Some(output) =
        compare(&format!("--servers {servers} --rows saturated-resumed,saturated-intermediate"))
    else {
        return;
    };
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        table.contains("| Work | Handclasp on tokio, multi-thread |\n") && !table.contains("n/a"),
        "{table}"
    );
}

#[test]
fn tls_1_2_and_the_other_groups_and_loads_yield_figures() {
    let rows = "tls12,tls12-resumed,saturated-tls12,secp256r1,flood-rsa,proxy-request";
    let Some(output) = compare(&format!("--servers handclasp-tokio --rows {rows}")) else { return };
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(table.matches("| µs ").count() == 6 && !table.contains("n/a"), "{table}");
}

#[test]
fn a_server_that_does_not_start_fails_the_run() {
    let Some(output) = compare("--servers handclasp --handclasp /bin/true --rows full") else { return };
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("handclasp, full: it did not start"));
}

fn compare(flags: &str) -> Option<Output> {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "compare needs two cores");
        eprintln!("skipped: compare needs two cores");
        return None;
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_compare"));
    // Cargo has built the peers already, and with this set compare would build them again.
    command.env_remove("CARGO").args(["--rounds", "1", "--slice", "100ms", "--concurrency", "2"]);
    Some(command.args(flags.split(' ')).output().unwrap())
}
