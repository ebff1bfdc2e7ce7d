//! Saturates a server that is faster than its clients, by stopping it while they make their flights.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mio::{Events, Token};

use super::exchange::{Exchange, Step};
use super::plan::Plan;
use super::poller::Poller;
use super::process::Process;
use super::report::{Report, Tally};

impl Plan {
    /// Runs waves of as many connections as the pace allows at once. The server finds every flight of a wave waiting
    /// whenever it runs, so its CPU time is that of a busy one. The report's times mean nothing, and a failure ends the run.
    pub fn run_in_waves(&self, server: &Process) -> Result<Report> {
        self.check()?;
        let (start, mut tally, mut poller) = (Instant::now(), Tally::new(), Poller::new()?);
        let size = self.pace.limit() as u64;
        while self.duration.is_none_or(|duration| start.elapsed() < duration)
            && self.count.is_none_or(|count| tally.total.len() + size <= count)
        {
            self.wave(server, &mut poller, &mut tally)?;
        }
        Ok(Report::new(self, &tally, false))
    }

    fn wave(&self, server: &Process, poller: &mut Poller, tally: &mut Tally) -> Result<()> {
        let mut stopped = server.stop()?;
        let mut open = Vec::new();
        for token in (0..self.pace.limit()).map(Token) {
            match Exchange::start(self.address, &self.client, self.request.as_ref(), poller.registry(), token)
            {
                Ok(exchange) => open.push((token, exchange)),
                Err(failure) => bail!("a connection failed: {failure}"),
            }
        }
        loop {
            for (token, mut exchange) in std::mem::take(&mut open) {
                match std::iter::repeat_with(|| exchange.advance())
                    .find(|step| !matches!(step, Ok(Step::Busy)))
                {
                    Some(Ok(Step::Waiting)) => open.push((token, exchange)),
                    Some(Err(failure)) => bail!("a connection failed: {failure}"),
                    _ => {
                        let agreement = exchange.agreement(&self.client).context("nothing was negotiated")?;
                        *tally.agreements.entry(agreement).or_default() += 1;
                        tally.total.saturating_record(0);
                        self.client.remember(exchange.visitor());
                    }
                }
            }
            drop(stopped);
            if open.is_empty() {
                return Ok(());
            }
            self.await_answers(poller, open.iter().map(|(token, _)| *token).collect())?;
            stopped = server.stop()?;
        }
    }

    /// Waits until each has heard from the server, and then until that has fallen quiet.
    fn await_answers(&self, poller: &mut Poller, mut unanswered: Vec<Token>) -> Result<()> {
        let (mut events, began) = (Events::with_capacity(256), Instant::now());
        let mut heard = began;
        while !unanswered.is_empty() || heard.elapsed() < QUIET {
            ensure!(began.elapsed() < self.timeout, "{} connections had no answer", unanswered.len());
            // A client that slept in `poll` would have to be woken, and the server would be charged for that.
            poller.wait(&mut events, Some(began))?;
            for event in events.iter().filter(|event| event.is_readable()) {
                unanswered.retain(|token| *token != event.token());
                heard = Instant::now();
            }
        }
        Ok(())
    }
}

const QUIET: Duration = Duration::from_micros(500);
