//! `handclasp explain`: which listener, certificate and policy a name gets, and why.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Result, bail};
use handclasp::config::ListenerMode;
use handclasp::report::{CertificateMatch, ChosenCertificate, Explanation};
use handclasp::{Engine, HostCheck, Hostname, Listener, Port, Rejection, Verdict};
use serde_json::{Value, json};

use crate::Usage;
use crate::input::Input;
use crate::report::{self, text};

/// Say which listener, certificate and policy a name gets, and why
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    input: Input,
    /// The port's name, or a number that it listens on [default: the only port that listens]
    #[arg(long)]
    port: Option<String>,
    /// The name that the client sends. Without it, or for an IP address, the client sends none
    #[arg(long, value_name = "NAME", value_parser = sni)]
    sni: Option<Sni>,
    /// The Host header of a request on that connection
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The certificates that the client sends, its own first
    #[arg(long, value_name = "FILE")]
    client_cert_file: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Runs the command.
pub(crate) fn run(args: Args) -> Result<ExitCode> {
    args.input.check_flags(false)?;
    let engine = args.input.load().map(Engine::new_despite_errors);
    let found = engine.as_ref().map_or_else(Clone::clone, crate::input::restore);
    if found.has_errors() {
        eprint!("{}", text::diagnostics(&found));
    }
    let Ok(engine) = engine else { return Ok(ExitCode::FAILURE) };
    let (port, now) = (find_port(&engine, args.port.as_deref())?, SystemTime::now());
    let sni = args.sni.and_then(|sni| sni.0);
    let explanation = port.explain(sni.as_ref(), now);
    let explanation = explanation.as_ref();
    let port = explanation.map_or(&port, Explanation::port);
    let certificate = |chosen: &ChosenCertificate| {
        let (pair, how) = (chosen.key_pair(), chosen.matched());
        let lapsed = !(pair.not_before()..=pair.valid_until()).contains(&now);
        let dates = if lapsed { "; it is outside its dates, but none that fits is within them" } else { "" };
        with(report::certificate(pair), how.name(), format!("{}{dates}", why_certificate(how, sni.as_ref())))
    };
    let listener = explanation.map(Explanation::listener).map(|listener| {
        let (how, why) = why_listener(listener, sni.as_ref());
        with(report::listener(listener, &report::Room::unlimited()), how, why.into())
    });
    let (outcome, why) = outcome(port, explanation);
    let host = args.host.map(|host| {
        let (verdict, why) =
            match explanation.filter(|_| outcome == "terminate").map(|it| it.check_host(&host)) {
                Some(HostCheck::Serve) => ("serve", "it belongs to this connection's listener"),
                Some(HostCheck::Misdirected) => (
                    "misdirected",
                    "it belongs to another listener or tenant, so an HTTP proxy should answer 421",
                ),
                Some(HostCheck::Unknown) => {
                    ("unknown", "no listener takes it, so an HTTP proxy should answer 404")
                }
                None => ("no_request", "no request is read on such a connection"),
            };
        json!({"name": host, "verdict": verdict, "why": why})
    });
    let client = args.client_cert_file.map(|path| client(port, &path, now)).transpose()?;
    let answer = json!({
        "sni": sni.as_ref().map(Hostname::as_str),
        "outcome": outcome,
        "why": why,
        "listener": listener,
        "certificate": explanation.and_then(Explanation::certificate).map(certificate),
        "rsa_certificate": explanation.and_then(Explanation::rsa_certificate).map(certificate),
        "host": host,
        "client": client,
        "port": report::policy(port, &report::Room::unlimited()),
    });
    crate::print(&if args.json { format!("{answer:#}\n") } else { text::explanation(&answer) })?;
    Ok(ExitCode::SUCCESS)
}

fn client(port: &Port, path: &Path, now: SystemTime) -> Result<Value> {
    let chain = handclasp::files::read_chain(path).map_err(handclasp::Diagnostics::from)?;
    let invalid = |status, rejection: &Rejection| {
        let why = rejection.detail().map_or_else(|| rejection.reason().to_string(), str::to_owned);
        let path = Vec::from_iter(rejection.path_subjects());
        json!({"status": status, "reason": rejection.reason().name(), "path": path, "why": why})
    };
    Ok(match port.explain_client(&chain, now) {
        Err(rejection) => invalid("refused", &rejection),
        Ok(Verdict::Unverified(rejection)) => invalid("unverified", &rejection),
        Ok(Verdict::Verified(identity)) => {
            let path = Vec::from_iter(identity.path_subjects());
            let why = if path.len() == 1 {
                "it is pinned"
            } else {
                "its path is valid, and nothing in the scope bars it"
            };
            json!({"status": "verified", "reason": null, "path": path, "why": why})
        }
        Ok(other) => {
            json!({"status": other.status(), "reason": null, "path": [], "why": "the port asks for none"})
        }
    })
}

fn find_port(engine: &Engine, wanted: Option<&str>) -> Result<Port> {
    // The name that a client sends leads to a tenant.
    let mut ports = Vec::from_iter(engine.ports().into_iter().filter(|port| port.via().is_none()));
    let names = Vec::from_iter(ports.iter().map(Port::name)).join(", ");
    let wanted = match (wanted, &ports[..]) {
        (Some(wanted), _) => wanted,
        (None, [only]) => return Ok(only.clone()),
        (None, _) => bail!(Usage::new(format!("say which port with --port: {names}"))),
    };
    ports.retain(|port| port.addresses().iter().any(|address| Ok(address.port()) == wanted.parse()));
    match (engine.port(wanted), &ports[..]) {
        (Some(port), _) => Ok(port),
        (None, [port]) => Ok(port.clone()),
        (None, []) => bail!("there is no port `{}`; the ports are {names}", wanted.escape_debug()),
        (None, _) => bail!("several ports listen on {wanted}; give the name of one: {names}"),
    }
}

fn outcome(port: &Port, explanation: Option<&Explanation>) -> (&'static str, &'static str) {
    let Some(explanation) = explanation else { return ("refuse", "no listener takes this name") };
    match explanation.listener().mode() {
        ListenerMode::Passthrough => ("passthrough", "the backend does the handshake"),
        ListenerMode::Close => (
            "refuse",
            "the listener is closed for this name: by `mode: close`, by a fault, or for want of a TLSRoute",
        ),
        ListenerMode::Delegate => ("refuse", "the name is left to tenants, and no working tenant has it"),
        _ if explanation.certificate().is_none() => {
            ("refuse", "no certificate has this name, and none that is listed by file can stand in")
        }
        _ if port.trust().is_closed() => ("refuse", "a CA or CRL file of this port is unusable"),
        _ => ("terminate", "a listener takes this name and has a certificate to serve"),
    }
}

fn why_listener(listener: &Listener, sni: Option<&Hostname>) -> (&'static str, &'static str) {
    match listener.hostname() {
        Some(hostname) if hostname.is_wildcard() => {
            ("wildcard", "it is the longest wildcard that covers the name")
        }
        Some(_) => ("exact", "it has exactly this name"),
        None if sni.is_some() => ("default", "no listener with a hostname covers the name"),
        None => ("default", "it takes the clients that send no name"),
    }
}

fn why_certificate(how: CertificateMatch, sni: Option<&Hostname>) -> &'static str {
    match how {
        CertificateMatch::Delegated => "a tenant's claim covers the name",
        CertificateMatch::Exact if sni.is_none() => "it has the IP address that the client dials",
        CertificateMatch::Exact => "it has exactly this name",
        CertificateMatch::Wildcard => "its wildcard covers the name",
        CertificateMatch::Default => "no usable certificate has the name, and this is the listener's default",
        _ => "no usable certificate has the name, and the listener's default is expired or of another type",
    }
}

fn with(mut report: Value, how: &str, why: String) -> Value {
    report["match"] = how.into();
    report["why"] = why.into();
    report
}

#[derive(Clone, Debug)]
struct Sni(Option<Hostname>);

fn sni(text: &str) -> Result<Sni, String> {
    match text.parse::<Hostname>() {
        Ok(name) => Ok(Sni(Some(name))),
        Err(_) if text.parse::<IpAddr>().is_ok() => Ok(Sni(None)),
        Err(fault) => Err(fault.message().into()),
    }
}

const EXAMPLES: &str = "Examples:
  handclasp explain --config handclasp.yaml --port 8443 --sni a.example.com
  handclasp explain --config handclasp.yaml --port public --sni a.example.com --host b.example.com --json
  handclasp explain --config handclasp.yaml --client-cert-file client.crt";
