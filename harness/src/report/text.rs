//! The reports for people. They are made from the JSON, so the two never disagree.

use handclasp::Diagnostics;
use handclasp::Version;
use serde_json::Value;

pub(crate) fn diagnostics(found: &Diagnostics) -> String {
    found.iter().map(|each| format!("{each}\n")).collect()
}

/// The answer of `explain`.
pub(crate) fn explanation(answer: &Value) -> String {
    let mut out = format!("SNI {}: {}\n", plain(&answer["sni"]), fill("{outcome}, because {why}", answer));
    let mut part = |name: &str, part: &Value, describe: fn(&Value) -> String| {
        if !part.is_null() {
            out +=
                &format!("  {name:<12} {}\n  {:<12} because {}\n", describe(part), "", plain(&part["why"]));
        }
    };
    part("listener", &answer["listener"], listener);
    part("certificate", &answer["certificate"], certificate);
    if answer["rsa_certificate"] != answer["certificate"] {
        part("if RSA only", &answer["rsa_certificate"], certificate);
    }
    part("host", &answer["host"], |host| fill("{name}: {verdict}", host));
    part("client", &answer["client"], client);
    out + "\n" + &port(&answer["port"])
}

/// A port's policy and, if the report has them, its listeners.
pub(crate) fn port(port: &Value) -> String {
    let (tls, clients, tickets) = (&port["tls"], &port["client_validation"], &port["tickets"]);
    let mut out = fill(
        if port["via"].is_null() { "port {name} on {listen}\n" } else { "port {name} via {via}\n" },
        port,
    );
    let mut line = |name: &str, value: String| out += &format!("  {name:<12} {value}\n");
    let upwards = if tls["max_version"] == Version::Tls12.name() { "only" } else { "or later" };
    line("profile", format!("{}, {} {upwards}", plain(&tls["profile"]), plain(&tls["min_version"])));
    if !port["cluster_profile"].is_null() {
        line("cluster TLS", plain(&port["cluster_profile"]));
    }
    line("groups", Vec::from_iter(items(&tls["groups"]).iter().map(plain)).join(" > "));
    line("ciphers", plain(&tls["ciphers"]));
    let closed =
        if clients["closed"] == true { ", REFUSING EVERYONE until its files are mended" } else { "" };
    line("clients", format!("{}{closed}", plain(&clients["mode"])));
    for (name, list) in [("CA", "cas"), ("intermediate", "intermediates"), ("pinned", "pinned")] {
        for text in some(&clients[list], None, trusted) {
            line(name, text);
        }
    }
    for text in some(&clients["crls"], None, |crl| {
        fill("{issuer}, {entries} revoked, until {next_update} ({file})", crl)
    }) {
        line("CRL", text);
    }
    let lists = clients["allow"].as_object().into_iter().flatten();
    for (list, entries) in lists.filter(|(_, entries)| !items(entries).is_empty()) {
        line("allow", format!("{list}: {}", plain(entries)));
    }
    if !clients["allow"]["as_on_port"].is_null() {
        line("allow", fill("as on port {as_on_port}", &clients["allow"]));
    }
    if !clients["max_lifetime"].is_null() {
        line("max lifetime", plain(&clients["max_lifetime"]));
    }
    line("resumption", if tickets.is_null() { "off".into() } else { fill("for {lifetime}", tickets) });
    for each in items(&port["listeners"]) {
        out += &format!("  listener {}\n", listener(each));
        for text in some(&each["certificates"], each["certificate_count"].as_u64(), certificate) {
            out += &format!("    {text}\n");
        }
    }
    out
}

fn listener(listener: &Value) -> String {
    let names = listener["hostname"].as_str().unwrap_or("every other name");
    let mut out = format!("{} for {names}: {}", plain(&listener["name"]), plain(&listener["mode"]));
    if !items(&listener["alpn"]).is_empty() {
        out += &fill(", ALPN {alpn}", listener);
    }
    for backend in items(&listener["backends"]) {
        out += &fill(
            if backend["tls"].is_null() { ", to {address}" } else { ", to {address} over TLS" },
            backend,
        );
    }
    out
}

fn trusted(ca: &Value) -> String {
    let scope = if items(&ca["trust_domains"]).is_empty() {
        ""
    } else {
        ", only for the SPIFFE IDs of {trust_domains}"
    };
    fill(&format!("{{subject}}{scope}, until {{not_after}} ({{file}})"), ca)
}

fn client(client: &Value) -> String {
    let reason = if client["reason"].is_null() { String::new() } else { fill(": {reason}", client) };
    let steps = items(&client["path"]).iter().enumerate().map(|(at, subject)| {
        format!("\n  {:<12} {} {}", "", if at == 0 { "path:" } else { "under" }, plain(subject))
    });
    format!("{}{reason}{}", plain(&client["status"]), String::from_iter(steps))
}

fn certificate(certificate: &Value) -> String {
    fill("{key_type} {subject} for {hostnames}, until {valid_until} ({file})", certificate)
}

/// The first few of a list that has `total` entries in all, and a count of the rest.
fn some(list: &Value, total: Option<u64>, describe: impl Fn(&Value) -> String) -> Vec<String> {
    let mut lines = Vec::from_iter(items(list).iter().take(LISTED).map(describe));
    let rest = total.unwrap_or(items(list).len() as u64) - lines.len() as u64;
    lines.extend((rest > 0).then(|| format!("and {rest} more")));
    lines
}

/// Replaces each `{key}` with that field of `object`.
fn fill(template: &str, object: &Value) -> String {
    let part = |(index, part)| if index % 2 == 0 { String::from(part) } else { plain(&object[part]) };
    template.split(['{', '}']).enumerate().map(part).collect()
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text),
        Value::Array(items) if !items.is_empty() => Vec::from_iter(items.iter().map(plain)).join(", "),
        Value::Array(_) | Value::Null => "none".into(),
        other => other.to_string(),
    }
}

/// A file's name may hold anything, and must not drive the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

const LISTED: usize = 20;
