//! Measures what many tenants on one socket cost: to add, change and remove one, to serve, to scrape and to reload.

mod customers;

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Parser;
use handclasp::config::{Config, ListenerConfig, ListenerMode, PortConfig};
use handclasp::{Diagnostics, Engine, Listener};
use handclasp_bench::usage::{median, resident};
use handclasp_prometheus::Metrics;

use self::customers::{Customer, FRONT};

// As in the `handclasp` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measure many tenants on one socket, each with its own certificate, client CA, CRL and backend. Linux only
#[derive(Parser)]
struct Args {
    /// How many tenants
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(100..=100_000))]
    tenants: u32,
    /// Handshakes with each of the engines that are compared, for each kind
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    handshakes: u32,
}

fn main() -> Result<()> {
    let args = Args::parse();
    eprintln!("making keys for {} tenants", args.tenants);
    let all = (0..args.tenants).map(Customer::new).collect::<Result<Vec<_>>>()?;
    let (one, many) = (front()?, front()?);
    put(&one, all[0].port())?;
    let memory = resident()?;
    report("add", all.iter().map(|each| put(&many, each.port())))?;
    println!("memory: {} bytes a tenant", resident()?.saturating_sub(memory) / u64::from(args.tenants));

    handshakes(&all, [&one, &many], args.handshakes)?;
    for (engine, count) in [(&one, 1), (&many, all.len())] {
        let (started, page) = (Instant::now(), Metrics::new(engine).text());
        println!(
            "/metrics with {count}: {} lines, {} bytes, {:.1?}",
            page.lines().count(),
            page.len(),
            started.elapsed()
        );
    }
    changes(&all, &many)?;
    reloads(&all, &many)
}

/// The engines take turns, and each client of the large one is another tenant's than the last.
fn handshakes(all: &[Customer], [one, many]: [&Engine; 2], count: u32) -> Result<()> {
    let fronts = [one, many].map(|engine| engine.port(FRONT).expect("it is configured"));
    // A tenant's first client is verified in full, and later ones are found in the cache.
    for (kind, resumes, count) in
        [("first", false, all.len()), ("full", false, count as usize), ("resumed", true, count as usize)]
    {
        let mut times = [Vec::new(), Vec::new()];
        for turn in 0..count {
            let customers = [&all[0], &all[turn * STRIDE % all.len()]];
            for ((front, customer), times) in fronts.iter().zip(customers).zip(&mut times) {
                times.push(customer.visit(front, resumes)?);
            }
        }
        let [alone, among_many] = times.map(median);
        match kind {
            "first" => println!("first handshake of each tenant, server CPU: {among_many:.1?}"),
            _ => println!(
                "{kind} handshake, server CPU: {alone:.1?} with 1 tenant, {among_many:.1?} with {}: {:+.1}%",
                all.len(),
                100.0 * (among_many.div_duration_f64(alone) - 1.0)
            ),
        }
    }
    Ok(())
}

/// Every other tenant changes, and those in between must keep the very state that they had.
fn changes(all: &[Customer], engine: &Engine) -> Result<()> {
    let listeners = || {
        Vec::from_iter(
            all.iter()
                .skip(1)
                .step_by(2)
                .flat_map(|each| engine.port(&each.name))
                .flat_map(|port| port.listeners()),
        )
    };
    let (before, changing) = (listeners(), || all.iter().step_by(2));
    report("revoke a client of", changing().map(|each| put(engine, each.port_revoking())))?;
    report(
        "renew every key of",
        changing().map(|each| put(engine, Customer::new(each.number)?.port_with_new_crl_label())),
    )?;
    report(
        "remove",
        changing().map(|each| match timed(|| engine.remove_port(&each.name)) {
            (true, time) => Ok(time),
            (false, _) => bail!("{} was not there", each.name),
        }),
    )?;
    report("bring back", changing().map(|each| put(engine, each.port())))?;
    let is_same = |(a, b): &(&Listener, Listener)| std::ptr::eq(a.backends(), b.backends());
    let untouched = before.iter().zip(listeners()).filter(is_same).count();
    println!("other tenants touched: {} of {}", before.len() - untouched, before.len());
    Ok(())
}

fn reloads(all: &[Customer], engine: &Engine) -> Result<()> {
    let files = clean(|| engine.reload_files())?;
    let config =
        all.iter().fold(Config::builder().port(edge()), |config, each| config.port(each.port())).build()?;
    let (started, start) = timed(|| Engine::new(config.clone()));
    ensure!(started?.diagnostics().is_empty());
    let whole = clean(|| engine.reload(config))?;
    println!(
        "all at once: start {start:.1?}, reload the configuration {whole:.0?}, reload the files {files:.0?}"
    );
    Ok(())
}

fn front() -> Result<Engine> {
    Ok(Engine::new(Config::builder().port(edge()).build()?)?)
}

fn edge() -> PortConfig {
    PortConfig::named(FRONT).listener(ListenerConfig::new().mode(ListenerMode::Delegate))
}

fn put(engine: &Engine, tenant: PortConfig) -> Result<Duration> {
    clean(|| engine.put_port(tenant))
}

/// How long `load` takes, which must have nothing to say.
fn clean(load: impl FnOnce() -> Diagnostics) -> Result<Duration> {
    let (found, time) = timed(load);
    ensure!(found.is_empty(), "{found}");
    Ok(time)
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (work(), started.elapsed())
}

fn report(what: &str, times: impl Iterator<Item = Result<Duration>>) -> Result<()> {
    let mut times = times.collect::<Result<Vec<_>>>()?;
    times.sort();
    let [median, p99, most] = [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
    println!("{what} one tenant: median {median:.0?}, p99 {p99:.0?}, at most {most:.1?}");
    Ok(())
}

/// A prime, so that every tenant has its turn and none finds itself in the processor's cache.
const STRIDE: usize = 104_729;
