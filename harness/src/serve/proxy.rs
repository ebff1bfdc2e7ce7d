//! The handler: gives each connection to one of its listener's backends.

use std::io;
use std::sync::Arc;

use handclasp::Backend;
use handclasp::config::{BackendAddress, Builtin};
use handclasp::server::{Closed, Conn, Handler};

use super::builtin::{self, Answer, Head};
use super::dial::{Dial, Directory};
use super::events::Record;
use super::flow::{self, Backlog};
use super::relay::Relay;

/// One worker's proxy.
pub(super) struct Proxy {
    /// Lent to each connection in turn.
    buffer: Box<[u8]>,
    directory: Arc<Directory>,
    record: Arc<Record>,
}

pub(super) enum State {
    Refused,
    Http(Answer, Head),
    Echo(Backlog),
    Dial(Box<Dial>),
    Relay(Box<(Relay, Backend)>),
}

impl Proxy {
    pub(super) fn new(directory: Arc<Directory>, record: Arc<Record>) -> Self {
        Self { buffer: vec![0; BUFFER].into(), directory, record }
    }
}

impl Handler for Proxy {
    type State = State;

    fn open(&mut self, conn: &mut Conn<'_>) -> io::Result<State> {
        let (backend, terminated) = (pick(conn.arrival().listener().backends()), conn.session().is_some());
        Ok(match backend.map(|backend| (backend, backend.address())) {
            Some((_, BackendAddress::Builtin(Builtin::Inspect))) if terminated => {
                State::Http(Answer::Inspect, Head::default())
            }
            Some((_, BackendAddress::Builtin(Builtin::Ok))) if terminated => {
                State::Http(Answer::Ok, Head::default())
            }
            Some((_, BackendAddress::Builtin(Builtin::Echo))) => State::Echo(Backlog::default()),
            Some((backend, BackendAddress::Ip(_) | BackendAddress::Dns(..) | BackendAddress::Unix(_))) => {
                State::Dial(Box::new(Dial::new(backend.clone())))
            }
            _ => {
                self.record.backend_failures.add(conn.arrival().port().name(), "refused");
                State::Refused
            }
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
            State::Dial(dial) => match dial.advance(conn, &self.directory) {
                Ok(None) => {}
                Ok(Some(upstream)) => {
                    *state = State::Relay(Box::new((Relay::new(upstream), dial.backend().clone())));
                    self.ready(state, conn)?;
                }
                Err(error) => {
                    self.record.backend_failed(conn.arrival(), dial.backend(), dial.stage(), &error);
                    return Err(error);
                }
            },
            State::Relay(both) => {
                let (relay, backend) = &mut **both;
                let known = relay.backend_fault().is_some();
                let outcome = relay.advance(conn, &mut self.buffer);
                if let Some(error) = relay.backend_fault().filter(|_| !known) {
                    self.record.backend_failed(conn.arrival(), backend, "broken", error);
                }
                outcome?;
            }
        }
        Ok(())
    }

    fn closed(&mut self, _: State, reason: &Closed) {
        if let Closed::Lapsed(rejection) = reason {
            super::events::log_lapsed(rejection);
        }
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
