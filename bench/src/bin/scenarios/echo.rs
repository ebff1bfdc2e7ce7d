//! Established connections whose round trips are timed while something else goes on.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use handclasp_bench::peer::ECHO_NAME;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::site::{Site, joined};

pub(crate) struct Echoes(Vec<Tls>);

pub(crate) struct RoundTrip {
    /// A stall shows in every round trip that it delays.
    pub(crate) from_due: Duration,
    /// For a server so slow that the delays would add up for as long as the run lasts.
    pub(crate) from_sent: Duration,
}

type Tls = StreamOwned<ClientConnection, TcpStream>;

impl Echoes {
    pub(crate) fn open(site: &Site<'_>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(site.ca.clone())?;
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        let config = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let config = Arc::new(config.with_no_client_auth());
        let mut echoes = Self(Vec::new());
        for index in 0..CONNECTIONS {
            let socket = TcpStream::connect(site.address())?;
            socket.set_nodelay(true)?;
            socket.set_read_timeout(Some(PATIENCE))?;
            echoes.0.push(StreamOwned::new(
                ClientConnection::new(config.clone(), ECHO_NAME.try_into()?)?,
                socket,
            ));
            ping(&mut echoes.0[index], index).context("cannot open an echo connection")?;
        }
        Ok(echoes)
    }

    /// Runs `work`, and meanwhile adds round trips to `times`.
    pub(crate) fn during<T: Send>(
        &mut self,
        times: &mut Vec<RoundTrip>,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        thread::scope(|scope| {
            let (work, start) = (scope.spawn(work), Instant::now());
            thread::scope(|scope| -> Result<()> {
                let going = || !work.is_finished();
                let shares = self.0.chunks_mut(CONNECTIONS / PROBERS as usize).zip(1..);
                let probers = shares
                    .map(|(share, turn)| scope.spawn(move || probe(share, start + INTERVAL * turn, going)));
                for prober in Vec::from_iter(probers) {
                    times.extend(joined(prober.join()).context("an established connection failed")?);
                }
                Ok(())
            })?;
            joined(work.join())
        })
    }
}

fn probe(share: &mut [Tls], mut due: Instant, going: impl Fn() -> bool) -> Result<Vec<RoundTrip>> {
    let mut times = Vec::new();
    while going() {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let sent = Instant::now();
        ping(&mut share[times.len() % share.len()], times.len())?;
        times.push(RoundTrip { from_due: due.elapsed(), from_sent: sent.elapsed() });
        due += INTERVAL * PROBERS;
    }
    Ok(times)
}

fn ping(connection: &mut Tls, turn: usize) -> Result<()> {
    let (sent, mut received) = ([turn as u8; 64], [0; 64]);
    connection.write_all(&sent)?;
    connection.read_exact(&mut received)?;
    ensure!(received == sent, "the echo differs from what was sent");
    Ok(())
}

pub(crate) fn p99_ms(trips: &[RoundTrip], time: fn(&RoundTrip) -> Duration) -> f64 {
    let mut times = Vec::from_iter(trips.iter().map(time));
    times.sort_unstable();
    times.get(times.len() * 99 / 100).map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
}

const CONNECTIONS: usize = 100;
/// Often enough for a percentile, and a negligible load.
const INTERVAL: Duration = Duration::from_millis(5);
/// So many take turns that none falls behind while round trips stay under 20 ms.
const PROBERS: u32 = 4;
const PATIENCE: Duration = Duration::from_secs(10);
