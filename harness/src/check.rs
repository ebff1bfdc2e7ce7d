//! `handclasp check`: every finding about a configuration and its files, then what each port would do.

mod backend_tls;

use std::process::ExitCode;

use anyhow::Result;
use handclasp::report::fips_module;
use handclasp::{Diagnostics, Engine, Severity};
use serde_json::{Value, json};

use crate::input::Input;
use crate::report::{self, Room, text};

/// Check a configuration and its files, and print each port's effective policy
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    input: Input,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Runs the command.
pub(crate) fn run(args: Args) -> Result<ExitCode> {
    args.input.check_flags(false)?;
    // As `serve` does, so that both judge the same limit.
    crate::descriptors::raise_descriptor_limit();
    let (mut statuses, room) = (Vec::new(), Room::unlimited());
    let (mut found, ports) =
        match args.input.load_with_statuses(&mut statuses).map(Engine::new_despite_errors) {
            Ok(engine) => (crate::input::restore(&engine), engine.ports()),
            Err(found) => (found, Vec::new()),
        };
    found.extend(ports.iter().flat_map(backend_tls::faults));
    // One at a time, since a port's JSON takes many times the memory of its text.
    let ports = ports.iter().map(|port| report::port(port, &room));
    let ok = !found.has_errors();
    crate::print(&match args.json {
        true => {
            let objects = statuses.iter().map(|status| serde_json::from_str(&status.to_json()));
            let (diagnostics, objects) =
                (report::diagnostics(&found), objects.collect::<Result<Vec<Value>, _>>()?);
            format!(
                "{:#}\n",
                json!({"ok": ok, "diagnostics": diagnostics, "ports": Value::from_iter(ports), "objects": objects, "fips_module": fips_module()})
            )
        }
        false => for_people(&found, ports),
    })?;
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn for_people(found: &Diagnostics, ports: impl Iterator<Item = Value>) -> String {
    let count = |severity: Severity| match found.iter().filter(|each| each.severity() == severity).count() {
        1 => format!("1 {}", severity.name()),
        count => format!("{count} {}s", severity.name()),
    };
    let verdict = if found.has_errors() { "failed" } else { "ok" };
    let mut parts = Vec::from_iter((!found.is_empty()).then(|| text::diagnostics(found)));
    parts.extend(fips_module().map(|version| format!("cryptography: AWS-LC FIPS {version}, in FIPS mode\n")));
    parts.extend(ports.map(|port| text::port(&port)));
    parts.push(format!("{verdict}: {}, {}\n", count(Severity::Error), count(Severity::Warning)));
    parts.join("\n")
}

const AFTER_HELP: &str = "It exits 0 with at most warnings, 1 with errors and 2 on a usage error.

Examples:
  handclasp check --config handclasp.yaml
  handclasp check --gateway manifests/ --json";
