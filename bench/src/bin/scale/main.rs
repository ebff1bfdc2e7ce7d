//! Measures what a folder of many key pairs costs: to load, to hold, to serve from, to change and to watch.

mod tenants;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use handclasp::watch::Watcher;
use handclasp::{CertificateSet, Engine};
use handclasp_bench::usage::{cpu_of_process, median, resident};

use self::tenants::{Issuer, Layout, Tenants};

// As in the `handclasp` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measure a folder of many P-256 key pairs. Linux only; it writes them to a temporary folder
#[derive(Parser)]
struct Args {
    /// How many pairs. A tenth as many are loaded too, to show whether cost is linear
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(10..=1_000_000))]
    pairs: u32,
    /// How they lie in the folder
    #[arg(long, value_enum, default_value_t)]
    layout: Layout,
    /// Handshakes with each of the two engines that are compared
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..))]
    handshakes: u32,
    /// Reloads, each for one changed pair
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(2..))]
    reloads: u32,
    /// Seconds of idle watching. It should span several sweeps of the folder
    #[arg(long, default_value_t = 180, value_parser = clap::value_parser!(u64).range(1..))]
    idle: u64,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let issuer = Issuer::new()?;
    eprintln!("writing {} pairs", args.pairs + args.pairs / 10 + 1);
    let [one, tenth, all] =
        [1, args.pairs / 10, args.pairs].map(|count| Tenants::new(&issuer, count, args.layout));
    let (one, tenth, all) = (one?, tenth?, all?);

    // Or the kernel would write the files out while they are timed.
    rustix::fs::sync();

    // Every engine stays alive, so that none is given memory that another has freed.
    let small = Engine::new(one.config()?)?;
    let _tenth = load(&tenth)?;
    let (large, full_load) = load(&all)?;

    let (mut alone, mut among_many) = (Vec::new(), Vec::new());
    for turn in 0..args.handshakes {
        alone.push(one.connect(&small, turn)?.1);
        among_many.push(all.connect(&large, turn)?.1);
    }
    let (alone, among_many) = (median(alone), median(among_many));
    println!(
        "handshake, server CPU: {alone:.1?} with 1 pair, {among_many:.1?} with {}: {:+.1}%",
        all.count,
        100.0 * (among_many.div_duration_f64(alone) - 1.0)
    );

    change_a_set(&large)?;

    let started = cpu_of_process();
    anyhow::ensure!(!large.reload_files().has_errors(), "{}", large.diagnostics());
    let refresh = cpu_of_process() - started;
    println!(
        "look at every file, as on SIGHUP: {refresh:.0?} of CPU, {:.1}% of a load",
        share(refresh, full_load)
    );
    watch(&args, &all, &large, full_load)
}

/// The engine, made as `serve` makes it, and the CPU that that took.
fn load(tenants: &Tenants<'_>) -> Result<(Engine, Duration)> {
    let (memory, started, started_cpu) = (resident()?, Instant::now(), cpu_of_process());
    let engine = Engine::new(tenants.config()?.defer_key_checks())?;
    tenants.connect(&engine, 0)?;
    let first = started.elapsed();
    let found = engine.reload_files();
    let (wall, used) = (started.elapsed(), cpu_of_process() - started_cpu);
    ensure!(found.is_empty(), "the pairs did not load cleanly:\n{found}");
    let each = resident()?.saturating_sub(memory) / u64::from(tenants.count);
    println!(
        "load {} pairs: first handshake after {first:.2?}, every key checked after {wall:.2?}, \
         {used:.2?} of CPU ({:.1?} each); {each} bytes each, {} beyond their DER",
        tenants.count,
        used / tenants.count,
        each.saturating_sub(tenants.der_each)
    );
    Ok((engine, used))
}

/// Times each call that fills a set with the engine's pairs, and then each kind of change to the full set.
fn change_a_set(engine: &Engine) -> Result<()> {
    let (set, pairs) = (CertificateSet::new(), engine.ports()[0].certificates()[0].key_pairs().to_vec());
    let keys = Vec::from_iter((0..pairs.len()).map(|key| key.to_string()));
    let mut times = [(); 4].map(|()| Vec::with_capacity(pairs.len()));
    let mut change = |kind: usize, at: usize, is_removal: bool| {
        let started = Instant::now();
        let outcome = set.apply([(&keys[at], (!is_removal).then(|| pairs[at].clone()))]);
        times[kind].push(started.elapsed());
        outcome
    };
    (0..pairs.len()).try_for_each(|at| change(0, at, false))?;
    for at in (0..pairs.len()).map(|turn| turn * 104_729 % pairs.len()) {
        let kind = 1 + at % 2;
        change(kind, at, kind == 2)?;
        if kind == 2 {
            change(3, at, false)?;
        }
    }
    for (kind, mut times) in ["fill", "replace in", "remove from", "insert into"].into_iter().zip(times) {
        times.sort();
        let [median, p99, most] = [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
        println!("{kind} a set of {}: median {median:.1?}, p99 {p99:.1?}, at most {most:.1?}", set.len());
    }
    Ok(())
}

fn watch(args: &Args, tenants: &Tenants<'_>, engine: &Engine, full_load: Duration) -> Result<()> {
    let (sender, reloads) = mpsc::channel();
    let memory = resident()?;
    let watcher = Watcher::builder(engine).on_reload(move |_| sender.send(()).unwrap_or(())).start()?;
    let reloaded = || reloads.recv_timeout(Duration::from_secs(300)).context("the watcher did not reload");
    watcher.reload();
    reloaded()?;
    println!("watcher: {} more bytes a pair", resident()?.saturating_sub(memory) / u64::from(tenants.count));

    let (mut held, mut costs, mut delays, mut sizes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for turn in 0..args.reloads {
        let (before, _) = tenants.connect(engine, turn)?;
        tenants.replace(turn)?;
        let (started, started_cpu) = (Instant::now(), cpu_of_process());
        reloaded()?;
        costs.push(cpu_of_process() - started_cpu);
        delays.push(started.elapsed());
        let (after, _) = tenants.connect(engine, turn)?;
        ensure!(
            before.session().server_certificate() != after.session().server_certificate(),
            "the old pair is still served"
        );
        held.push(before);
        sizes.push(resident()? >> 20);
    }
    let cost = median(costs);
    println!(
        "change one pair: {cost:.0?} of CPU, {:.1}% of a load; served after {:.0?}",
        share(cost, full_load),
        median(delays)
    );
    let at = |reload: usize| format!("{} MiB after {reload}", sizes[reload - 1]);
    let marks = [1, sizes.len().div_ceil(5), sizes.len() / 2, sizes.len()];
    println!("memory over reloads, holding a connection from before each: {}", marks.map(at).join(", "));

    let (started, idle) = (cpu_of_process(), Duration::from_secs(args.idle));
    thread::sleep(idle);
    println!("idle for {idle:?}: {:.2}% of a core", share(cpu_of_process() - started, idle));
    Ok(())
}

fn share(part: Duration, whole: Duration) -> f64 {
    100.0 * part.div_duration_f64(whole)
}
