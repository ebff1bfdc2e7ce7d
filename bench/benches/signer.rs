//! What a signer that takes 20 ms costs the connections beside it, on one thread of each driver.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use handclasp::config::{CertificateConfig, PortConfig};
use handclasp::tokio::{Accepted, TlsListener};
use handclasp::{Engine, KeyPair, SignatureScheme, Signer, SignerPool};
use handclasp_bench::peer::Backend;
use handclasp_cli::load::{Client, Offer, Pace, Plan, Progress, Trust};
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{dial, echo_server, loopback, ping};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::sign::SigningKey;

const DELAY: Duration = Duration::from_millis(20);
const THREADS: usize = 8;
const ROUND: Duration = Duration::from_secs(2);
const ROUNDS: u32 = 5;

fn main() -> Result<()> {
    let ca = Ca::new("ca");
    let [slow, quick] = ["slow.test", "quick.test"].map(|name| ca.server(&[name]));
    let signer = Slow(any_supported_type(&slow.key())?);
    let slow = KeyPair::from_signer(slow.chain_pem.as_bytes(), signer, &SignerPool::new(THREADS)?)?;
    let port = PortConfig::new(loopback())
        .certificate(quick.certificate())
        .certificate(CertificateConfig::key_pair(slow));
    let engine = Engine::new(handclasp_tests::config([port]))?;
    let (_server, event_loop) = echo_server(&engine, 1);

    let most = THREADS as f64 / DELAY.as_secs_f64();
    for (driver, address) in [("event loop", event_loop), ("tokio", on_tokio(&engine)?)] {
        let (mut beside_slow, mut beside_quick, mut total) = (Vec::new(), Vec::new(), 0.0);
        for _ in 0..ROUNDS {
            let pace = Pace::Closed { concurrency: 4 * THREADS };
            let rate = load(&ca, address, "slow.test", pace, &mut beside_slow)?;
            load(&ca, address, "quick.test", Pace::Open { rate, max_in_flight: 1000 }, &mut beside_quick)?;
            total += rate;
        }
        println!(
            "{driver}: {:.0} handshakes a second, of at most {most:.0}; echo p99 {:.2?}, and {:.2?} beside as many with a key in memory",
            total / f64::from(ROUNDS),
            p99(beside_slow),
            p99(beside_quick)
        );
    }
    Ok(())
}

/// Makes handshakes for `name` and gives their rate. Meanwhile it adds an open connection's round trips to `trips`.
fn load(ca: &Ca, address: SocketAddr, name: &str, pace: Pace, trips: &mut Vec<Duration>) -> Result<f64> {
    let client = Client::new(Offer::new(name, Trust::Roots(ca.own.chain.clone())))?;
    let plan = Plan { pace, duration: Some(ROUND), ..Plan::new(address, Arc::new(client)) };
    let mut open = dial(address, &Default::default(), "quick.test");
    ping(&mut open)?;
    let run = thread::spawn(move || plan.run_watched(&Progress::default()));
    while !run.is_finished() {
        thread::sleep(Duration::from_millis(1));
        let sent = Instant::now();
        ping(&mut open)?;
        trips.push(sent.elapsed());
    }
    let report = run.join().expect("the load does not panic")?;
    ensure!(report.failed == 0, "{} handshakes failed", report.failed);
    Ok(report.rate)
}

fn on_tokio(engine: &Engine) -> Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut listener = runtime.block_on(async {
        let socket = tokio::net::TcpListener::bind(loopback()).await?;
        anyhow::Ok(TlsListener::new(engine, engine.ports()[0].name(), socket)?)
    })?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        runtime.block_on(async {
            while let Accepted::Tls(mut stream) = listener.accept().await {
                tokio::spawn(async move { Backend::Echo.answer(&mut stream).await });
            }
        });
    });
    Ok(address)
}

fn p99(mut trips: Vec<Duration>) -> Duration {
    trips.sort_unstable();
    trips[trips.len() * 99 / 100]
}

struct Slow(Arc<dyn SigningKey>);

impl Signer for Slow {
    fn sign(&self, scheme: SignatureScheme, message: &[u8]) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        thread::sleep(DELAY);
        Ok(self.0.choose_scheme(&[scheme.code().into()]).ok_or("not a scheme of this key")?.sign(message)?)
    }
}
