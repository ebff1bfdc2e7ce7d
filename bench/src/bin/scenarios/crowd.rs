//! Real clients among silent and dripping sockets.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use handclasp::config::Limits;
use handclasp_bench::process::wait_until;
use handclasp_cli::load::{Crowd, CrowdPlan, Plan};

use crate::args::Args;
use crate::site::{Site, Stage};
use crate::verdicts::Verdicts;

pub(crate) fn run(stage: &Stage, args: &Args, verdicts: &mut Verdicts) -> Result<()> {
    let size = usize::from(args.sockets);
    println!("\ncrowd: {size} sockets, with limits raised so that the engine holds them all");
    let raised = format!("limits: {{max_pending_handshakes: {}, handshake_timeout: 25h}}", size + 1000);
    trial(&Site::start(stage, &[], &raised)?, args, None, verdicts)?;

    println!("\ncrowd: {size} sockets, with default limits; one that is dropped comes back");
    trial(&Site::start(stage, &[], "")?, args, Some(Limits::default().max_pending_handshakes), verdicts)
}

/// With no `cap`, the engine must hold the whole crowd from start to end.
fn trial(site: &Site<'_>, args: &Args, cap: Option<usize>, verdicts: &mut Verdicts) -> Result<()> {
    let (size, clients) = (usize::from(args.sockets), site.plan(CLIENTS_A_SECOND, args.duration, |_| {})?);
    let crowd =
        CrowdPlan { silent: size / 2, dripping: size - size / 2, reopen: true, ..CrowdPlan::default() };
    site.run(&Plan { count: Some(1), ..clients.clone() })?;
    let (descriptors, memory) = (site.descriptors()?, site.process.memory()?);
    let crowd = Crowd::gather(&Plan { crowd, ..clients.clone() }, &AtomicBool::new(false))?;

    // The kernel holds a silent socket back for a second, and until then it costs the engine nothing.
    let mut seen = 0;
    let all_seen = wait_until(Duration::from_secs(30), || {
        seen = site.descriptors().unwrap_or(0).saturating_sub(descriptors).max(seen);
        // The first client's socket may have been among `descriptors`.
        seen + 1 >= size.min(cap.unwrap_or(size))
    });
    let growth = site.process.memory()?.saturating_sub(memory) as f64 / 1e6;
    let report = site.run(&clients)?;
    let crowd = crowd.disperse()?;

    let dropped = crowd.silent.dropped + crowd.dripping.dropped;
    let opened = crowd.silent.opened + crowd.dripping.opened;
    // Each socket was either held or dropped, so the engine saw them all.
    let whole = all_seen && opened.min(seen as u64 + 1 + dropped) >= size as u64;
    verdicts.check(
        whole && (cap.is_some() || dropped == 0),
        format_args!("{opened} opened; the engine held {seen} in {growth:.1} MB, and dropped {dropped}"),
    );
    verdicts.all_succeeded("real clients", &report);
    Ok(())
}

const CLIENTS_A_SECOND: f64 = 200.0;
