//! The handler: gives each connection to one of its listener's backends.

use std::io;

use handclasp::Backend;
use handclasp::config::BackendAddress;
use handclasp::server::{Conn, Handler};

use super::builtin::{self, Answer, Head};
use super::flow::{self, Backlog};

/// One worker's proxy.
pub(super) struct Proxy {
    /// Lent to each connection in turn.
    buffer: Box<[u8]>,
}

pub(super) enum State {
    Refused,
    Http(Answer, Head),
    Echo(Backlog),
}

impl Proxy {
    pub(super) fn new() -> Self {
        Self { buffer: vec![0; BUFFER].into() }
    }
}

impl Handler for Proxy {
    type State = State;

    fn open(&mut self, conn: &mut Conn<'_>) -> io::Result<State> {
        let backend = pick(conn.arrival().listener().backends());
        let terminated = conn.session().is_some();
        Ok(match backend.map(Backend::address) {
            Some(BackendAddress::Inspect) if terminated => State::Http(Answer::Inspect, Head::default()),
            Some(BackendAddress::Ok) if terminated => State::Http(Answer::Ok, Head::default()),
            Some(BackendAddress::Echo) => State::Echo(Backlog::default()),
            _ => State::Refused,
        })
    }

    fn ready(&mut self, state: &mut State, conn: &mut Conn<'_>) -> io::Result<()> {
        match state {
            State::Refused => conn.close(),
            State::Http(answer, head) => builtin::serve(*answer, head, conn, &mut self.buffer)?,
            State::Echo(backlog) => {
                flow::echo(backlog, conn, &mut self.buffer)?;
                conn.close();
            }
        }
        Ok(())
    }
}

/// Draws a backend by weight.
fn pick(backends: &[Backend]) -> Option<&Backend> {
    let weight = |backend: &Backend| u64::from(backend.weight());
    let total = Some(backends.iter().map(weight).sum::<u64>()).filter(|total| *total > 0)?;
    let mut lot = fastrand::u64(..total);
    backends.iter().find(|backend| lot.checked_sub(weight(backend)).map(|rest| lot = rest).is_none())
}

/// Four full records, which is what the library reads and writes at a time.
const BUFFER: usize = 64 << 10;
