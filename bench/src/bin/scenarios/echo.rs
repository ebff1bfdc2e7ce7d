//! Established connections whose round trips are timed while something else goes on.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::site::{ECHO_NAME, Site, joined};

pub(crate) struct Echoes(Vec<StreamOwned<ClientConnection, TcpStream>>);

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
            echoes.ping(index).context("cannot open an echo connection")?;
        }
        Ok(echoes)
    }

    /// Runs `work`, and meanwhile adds round trips to `times`. Each counts from when it was due, so that a
    /// stall shows in every one that it delays.
    pub(crate) fn during<T: Send>(
        &mut self,
        times: &mut Vec<Duration>,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        thread::scope(|scope| {
            let (work, mut due) = (scope.spawn(work), Instant::now());
            while !work.is_finished() {
                due += INTERVAL;
                thread::sleep(due.saturating_duration_since(Instant::now()));
                self.ping(times.len() % CONNECTIONS).context("an established connection failed")?;
                times.push(due.elapsed());
            }
            joined(work.join())
        })
    }

    fn ping(&mut self, index: usize) -> Result<()> {
        let (sent, mut received) = ([index as u8; 64], [0; 64]);
        self.0[index].write_all(&sent)?;
        self.0[index].read_exact(&mut received)?;
        ensure!(received == sent, "the echo differs from what was sent");
        Ok(())
    }
}

pub(crate) fn p99_ms(times: &mut [Duration]) -> f64 {
    times.sort_unstable();
    times.get(times.len() * 99 / 100).map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
}

const CONNECTIONS: usize = 100;
/// Often enough for a percentile, and a negligible load.
const INTERVAL: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(10);
