//! What a release promises to programs and to stored files. The listings beside this file only ever gain lines.

mod release_0_1;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use handclasp::files::TicketKeyFile;
use handclasp::{FailureKind, RejectionReason};
use handclasp_tests::client::Client;
use handclasp_tests::manifest::*;
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::{Ca, client_params};
use handclasp_tests::serve::{Process, Signal, Site, inspect};
use handclasp_tests::sources;
use handclasp_tests::wire::{tcp, wait_until};
use serde_json::Value;

const NAME: &str = "a.example.test";

#[test]
fn flags_stay() {
    let (site, mut commands, mut flags) = (Site::new(), vec![String::new()], BTreeSet::new());
    while let Some(command) = commands.pop() {
        let help = site.run(&Vec::from_iter(command.split_whitespace().chain(["-h"]))).1;
        let subcommands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = subcommands.map_while(|line| line.split_whitespace().next());
        commands.extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
        let options = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        for usage in options.filter_map(|line| line.trim().split("  ").next()) {
            let value = if usage.contains('<') { " VALUE" } else { "" };
            let names = usage.split([',', ' ']).filter(|word| word.starts_with('-'));
            flags.extend(names.map(|name| format!("handclasp{command} {name}{value}")));
        }
    }
    assert_listed("flags.txt", &flags);
}

#[test]
fn json_fields_and_metrics_stay() {
    let (site, ca) = site();
    let server = site.serve(&[
        "--config",
        "v1.yaml",
        "--admin",
        "127.0.0.1:0",
        "--cluster-profile=cluster.yaml",
        "--log-format=json",
        "--log-level=debug",
        "--access-log=access.log",
    ]);
    let mut fields = BTreeSet::new();
    for (port, issuer) in [(0, &ca), (1, &Ca::new("stranger"))] {
        let client = Client::default().presenting(&issuer.client("deck"));
        collect("inspect ", &inspect(&client, server.addresses()[port], NAME).unwrap(), &mut fields);
    }
    assert!(inspect(&Client::default().presenting(&ca.client("outsider")), server.address(), NAME).is_err());
    assert!(
        inspect(&Client::default().presenting(&ca.client("deck")), server.address(), "app.test").is_err()
    );
    let mut raw = tcp(server.addresses()[2]);
    raw.write_all(b"PROXY UNKNOWN\r\n").unwrap();
    raw.write_all(&take_output(&mut Client::default().start("db.test"))).unwrap();
    server.signal(Signal::HUP);
    for message in
        ["established", "handshake failed", "backend failed", "passed through", "reloaded, with errors"]
    {
        let line = server.wait_for_log(&format!("\"message\":\"{message}\""));
        collect(&format!("log `{message}` "), &line.parse().unwrap(), &mut fields);
    }
    collect("log of a finding ", &server.wait_for_log("absent.ocsp").parse().unwrap(), &mut fields);
    let access_log = || fs::read_to_string(site.path("access.log")).unwrap();
    wait_until("each connection is logged", || access_log().matches('\n').count() == 5);
    for mut line in access_log().lines().map(|line| line.parse::<Value>().unwrap()) {
        // Whether it is set depends on how the client's close and ours meet.
        line.get_mut("error").unwrap().take();
        collect("access ", &line, &mut fields);
    }
    let objects =
        &site.run(&["check", "--gateway", "gateway.yaml", "--json"]).1.parse::<Value>().unwrap()["objects"];
    for object in objects.as_array().unwrap() {
        collect(&format!("check {} ", object["kind"].as_str().unwrap()), object, &mut fields);
    }
    for command in
        ["check", "explain --port public --sni a.example.test --host app.test --client-cert-file server.crt"]
    {
        let words = Vec::from_iter(command.split(' ').chain(["--config", "v1.yaml", "--json"]));
        collect(&format!("{} ", words[0]), &site.run(&words).1.parse().unwrap(), &mut fields);
    }
    let lenient = server.addresses()[1].to_string();
    let succeeding = format!("--get=/ --idle=1 --server-pid={} --min-rate=999999999", server.pid());
    for (address, flags) in
        [(lenient, &*succeeding), (server.address().to_string(), "--sni=unknown.test --idle=1")]
    {
        let line = format!("load {address} --insecure --count=1 --timeout=60s --json {flags}");
        let mut report: Value = site.run(&Vec::from_iter(line.split(' '))).1.parse().unwrap();
        // Whether it is set depends on how busy the machine is.
        report.get_mut("bottleneck").unwrap().take();
        collect("load ", &report, &mut fields);
    }
    collect("status ", &server.admin_get("/status").1.parse().unwrap(), &mut fields);
    assert_listed("fields.txt", &fields);
    let results = FailureKind::ALL.iter().map(|kind| format!("result=\"{}\"", kind.name()));
    let reasons = RejectionReason::ALL.iter().map(|reason| format!("reason=\"{}\"", reason.name()));
    assert_listed("metrics.txt", &metrics(&server).into_iter().chain(results).chain(reasons).collect());
}

/// A code that reaches its diagnostic by way of a variable is not found by itself, and is listed by hand.
#[test]
fn diagnostic_codes_stay() {
    let folders = ["src", "companions/acme/src", "companions/kube/src", "companions/pkcs11/src"];
    let files = folders.iter().flat_map(|folder| sources(&format!("core/{folder}")));
    let source = String::from_iter(files.map(|(_, text)| text.replace([' ', '\n'], "")));
    let makers = ["Diagnostic::error(\"", "Diagnostic::warning(\"", "Diagnostic::note(\"", "unknown_name(\""];
    let direct =
        makers.iter().flat_map(|maker| source.split(maker).skip(1).filter_map(|rest| rest.split('"').next()));
    let kept = include_str!("codes.txt").lines().filter(|code| source.contains(&format!("\"{code}\"")));
    assert_listed("codes.txt", &direct.chain(kept).map(str::to_owned).collect());
}

#[test]
fn a_version_1_configuration_loads() {
    let (site, _) = site();
    let report: Value = site.run(&["check", "--config", "v1.yaml", "--json"]).1.parse().unwrap();
    for (pointer, expected) in [
        ("/ports/0/tls/groups/1/1", "secp256r1"),
        ("/ports/0/client_validation/mode", "require"),
        ("/ports/0/client_validation/stale_crl", "refuse"),
        ("/ports/0/client_validation/allow/subjects/0", "CN=deck"),
        ("/ports/0/tickets/lifetime", "1h"),
        ("/ports/0/tickets/key_created", "2026-01-01T00:00:00Z"),
        ("/ports/0/listeners/1/backends/0/tls/server_name", "backend.test"),
        ("/ports/1/client_validation/mode", "insecure-fallback"),
        ("/ports/1/tls/profile", "modern"),
        ("/ports/2/listeners/0/mode", "passthrough"),
    ] {
        assert_eq!(report.pointer(pointer), Some(&expected.into()), "{pointer} in {report:#}");
    }
    // Only OpenSSL could make that file. Its key is read all the same.
    let errors = report["diagnostics"].as_array().unwrap().iter().filter(|each| each["severity"] == "error");
    assert_eq!(Vec::from_iter(errors.map(|each| &each["file"])), ["absent.ocsp"], "{report:#}");
}

#[test]
fn a_version_1_ticket_key_file_loads_and_is_written_the_same() {
    let mut written = Vec::new();
    let file = TicketKeyFile::parse(ticket_keys().as_bytes(), &Default::default()).unwrap();
    file.write_to(&mut written).unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), ticket_keys());
}

/// The files that `v1.yaml` names.
fn site() -> (Site, Ca) {
    let (site, ca) = (Site::new(), Ca::new("CA"));
    let (server, key) = (ca.server(&[NAME]), rcgen::KeyPair::generate().unwrap());
    site.write("v1.yaml", include_str!("v1.yaml"))
        .write("ticket.keys", ticket_keys())
        .write("ca.crt", ca.pem())
        .write("ca.crl", ca.crl(&[]))
        .write("intermediate.crt", ca.intermediate("below").pem())
        .write("pinned.crt", client_params("pinned").self_signed(&key).unwrap().pem())
        .write("server.crt", &server.chain_pem)
        .write("server.key", &server.key_pem)
        .write_leaf("tenants/app.pem", &ca.server(&["app.test"]))
        .write("cluster.yaml", api_server("type: Intermediate", ""));
    let manifests = [
        gateway(&[terminate("db", 443, NAME, "cert")], "allowedListeners: {namespaces: {from: All}}"),
        listener_set("tenant", &[terminate("own", 443, "app.test", "cert")]),
        tls_route("route", "db", &[NAME], "{name: db, port: 443}"),
        backend_policy(
            "policy",
            "name: db",
            "validation: {hostname: db.test, wellKnownCACertificates: System}",
        ),
        service("db"),
        secret("cert", &server),
    ];
    site.write("gateway.yaml", manifests.concat());
    (site, ca)
}

fn ticket_keys() -> String {
    let [next, current, previous] = [1, 2, 3].map(|byte| BASE64_STANDARD.encode([byte; 32]));
    format!(
        "handclasp-ticket-keys v1\n\
         next     2026-01-02T00:00:00Z {next}\n\
         current  2026-01-01T00:00:00Z {current}\n\
         previous 2025-12-31T00:00:00Z {previous}\n"
    )
}

/// The path of each field, with its type unless it is null.
fn collect(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(members) => {
            return members.iter().for_each(|(name, each)| collect(&format!("{path}.{name}"), each, fields));
        }
        Value::Array(items) if !items.is_empty() => {
            return items.iter().for_each(|item| collect(&format!("{path}[]"), item, fields));
        }
        Value::Array(_) => "[]",
        Value::Null => "",
        Value::Bool(_) => ": boolean",
        Value::Number(_) => ": number",
        Value::String(_) => ": string",
    };
    fields.insert(format!("{path}{kind}"));
}

/// Each family with its type, and each series with the names of its labels.
fn metrics(server: &Process) -> BTreeSet<String> {
    let shape = |line: &str| match line.split_once('{') {
        _ if line.starts_with('#') => line.strip_prefix("# TYPE ").map(str::to_owned),
        Some((name, labels)) => {
            let labels = labels.split("\",").filter_map(|label| Some(label.split_once('=')?.0));
            Some(format!("{name}{{{}}}", Vec::from_iter(labels).join(",")))
        }
        None => None,
    };
    server.admin_get("/metrics").1.lines().filter_map(shape).collect()
}

#[track_caller]
fn assert_listed(listing: &str, found: &BTreeSet<String>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/compatibility").join(listing);
    let listed = BTreeSet::from_iter(fs::read_to_string(&path).unwrap().lines().map(str::to_owned));
    let (lost, new) = (&listed - found, found - &listed);
    assert!(lost.is_empty(), "released, so they must stay: {lost:#?}");
    if env::var_os("HANDCLASP_ADD_TO_LISTINGS").is_some() {
        fs::write(path, String::from_iter(found.iter().map(|line| format!("{line}\n")))).unwrap();
    } else {
        assert!(new.is_empty(), "to promise these, run the test with HANDCLASP_ADD_TO_LISTINGS=1: {new:#?}");
    }
}
