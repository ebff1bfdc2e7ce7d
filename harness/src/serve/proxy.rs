//! The handler: gives each connection to one of its listener's backends.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Instant;

use handclasp::config::{BackendAddress, Builtin};
use handclasp::server::{Closed, Conn, Handler, Relay};
use handclasp::{Backend, Peer, Relayed};
use handclasp_upstream::is_dialled;

use super::access_log::{ClosedBy, Visit};
use super::builtin::{self, Answer, Head};
use super::dial::{Dial, Directory};
use super::events::Record;
use super::flow::{self, Backlog, Traffic};
use super::upstream::BackendStream;
use crate::state::backends::{Counted, Tries};

/// One worker's proxy.
pub(super) struct Proxy {
    /// Lent to each built-in backend in turn.
    buffer: Box<[u8]>,
    directory: Arc<Directory>,
    record: Arc<Record>,
}

pub(super) struct State {
    task: Task,
    /// Only with an access log.
    visit: Option<Box<Visit>>,
}

enum Task {
    Refuse,
    Http(Answer, Head),
    Echo(Backlog),
    Dial(Box<Dialling>),
    Relay(Box<Relaying>),
}

struct Dialling {
    dial: Dial,
    tries: Tries,
}

struct Relaying {
    relay: Relay<BackendStream>,
    backend: usize,
    counted: Counted,
}

impl Proxy {
    pub(super) fn new(directory: Arc<Directory>, record: Arc<Record>) -> Self {
        Self { buffer: vec![0; BUFFER].into(), directory, record }
    }

    fn work(&mut self, state: &mut State, conn: &mut Conn<'_>, traffic: &mut Traffic) -> io::Result<()> {
        match &mut state.task {
            Task::Refuse => conn.close(),
            Task::Http(answer, head) => builtin::serve(*answer, head, conn, &mut self.buffer, traffic)?,
            Task::Echo(backlog) => {
                flow::echo(backlog, &mut traffic.of(conn), &mut self.buffer)?;
                conn.close();
            }
            Task::Dial(dialling) => {
                let outcome = self.dial(dialling, conn);
                state
                    .visit
                    .iter_mut()
                    .for_each(|visit| visit.backend = Some(dialling.dial.backend().address().clone()));
                state.task = Task::Relay(Box::new(outcome?));
                state.visit.iter_mut().for_each(|visit| visit.connected());
                self.work(state, conn, traffic)?;
            }
            Task::Relay(relaying) => self.relay(relaying, conn, traffic)?,
        }
        Ok(())
    }

    /// Goes from one backend to the next until one is reached. None of the client's bytes has been read by then.
    fn dial(&self, Dialling { dial, tries }: &mut Dialling, conn: &mut Conn<'_>) -> io::Result<Relaying> {
        loop {
            let outcome = dial.advance(conn, &self.directory).transpose().ok_or(ErrorKind::WouldBlock)?;
            let status = self.record.state.backends.status(conn.arrival().port(), dial.backend());
            let error = match outcome {
                Ok(stream) => {
                    let backend = tries.current;
                    return Ok(Relaying {
                        relay: Relay::new(stream),
                        backend,
                        counted: Counted::new(status),
                    });
                }
                Err(error) => error,
            };
            status.failed(Instant::now());
            self.record.backend_failed(conn.arrival(), dial.backend(), dial.stage(), &error);
            let next =
                self.record.state.backends.choose_again(conn.arrival(), tries, conn.limits().connect_timeout);
            *dial = Dial::new(conn.arrival().listener().backends()[next.ok_or(error)?].clone());
            if tries.failures.is_multiple_of(FAILURES_IN_A_TURN) {
                conn.waker().wake();
                return Err(ErrorKind::WouldBlock.into());
            }
        }
    }

    fn relay(&self, relaying: &mut Relaying, conn: &mut Conn<'_>, traffic: &mut Traffic) -> io::Result<()> {
        let Relaying { relay, backend, counted } = relaying;
        let before = relay.relayed();
        let (was_broken, uploaded, downloaded) =
            (backend_fault(before).is_some(), before.uploaded(), before.downloaded());
        let outcome = relay.advance(conn);
        let after = relay.relayed();
        *traffic =
            Traffic { uploaded: after.uploaded() - uploaded, downloaded: after.downloaded() - downloaded };
        counted.add(traffic.uploaded, traffic.downloaded);
        if let Some(error) = backend_fault(after).filter(|_| !was_broken) {
            let backend = &conn.arrival().listener().backends()[*backend];
            self.record.backend_failed(conn.arrival(), backend, "broken", error);
        }
        outcome
    }
}

impl Handler for Proxy {
    type State = State;

    fn open(&mut self, conn: &mut Conn<'_>) -> io::Result<State> {
        let tries = self.record.state.backends.choose(conn.arrival(), conn.limits().connect_timeout);
        let chosen = tries.as_ref().map(|tries| &conn.arrival().listener().backends()[tries.current]);
        let (address, terminated) = (chosen.map(Backend::address), conn.session().is_some());
        let task = match (tries.zip(chosen), address) {
            (_, Some(BackendAddress::Builtin(Builtin::Inspect))) if terminated => {
                Task::Http(Answer::Inspect, Head::default())
            }
            (_, Some(BackendAddress::Builtin(Builtin::Ok))) if terminated => {
                Task::Http(Answer::Ok, Head::default())
            }
            (_, Some(BackendAddress::Builtin(Builtin::Echo))) => Task::Echo(Backlog::default()),
            (Some((tries, backend)), _) if is_dialled(backend) => {
                Task::Dial(Box::new(Dialling { dial: Dial::new(backend.clone()), tries }))
            }
            _ => {
                self.record.state.backend_failures.add(conn.arrival().port(), "refused");
                Task::Refuse
            }
        };
        let mut visit = self.record.access_log.as_ref().map(|_| Box::new(Visit::new(conn)));
        visit.iter_mut().for_each(|visit| visit.backend = address.cloned());
        Ok(State { task, visit })
    }

    fn ready(&mut self, state: &mut State, conn: &mut Conn<'_>) -> io::Result<()> {
        let mut traffic = Traffic::default();
        let outcome = self.work(state, conn, &mut traffic);
        state.visit.iter_mut().for_each(|visit| visit.traffic += traffic);
        outcome
    }

    fn closed(&mut self, state: State, reason: &Closed) {
        if let Closed::Lapsed(rejection) = reason {
            super::events::log_lapsed(rejection);
        }
        if let (Some(log), Some(visit)) = (&self.record.access_log, &state.visit) {
            let (closed_by, error) = ending(&state.task, reason);
            log.served(visit, closed_by, error);
        }
    }
}

/// Who ended a connection, and what went wrong if anything did.
fn ending<'a>(task: &'a Task, reason: &'a Closed) -> (ClosedBy, Option<&'a dyn Display>) {
    let failure = (!matches!(reason, Closed::Finished)).then_some(reason as &dyn Display);
    match (task, reason) {
        (Task::Relay(relaying), Closed::Finished | Closed::Failed(_)) => {
            let relayed = relaying.relay.relayed();
            let (closed_by, order) = match relayed.ended_first() {
                Some(Peer::Client) => (ClosedBy::Client, [Peer::Client, Peer::Upstream]),
                Some(Peer::Upstream) => (ClosedBy::Backend, [Peer::Upstream, Peer::Client]),
                None => return (ClosedBy::Proxy, failure),
            };
            (
                closed_by,
                order.into_iter().find_map(|peer| relayed.error(peer)).map(|error| error as _).or(failure),
            )
        }
        (Task::Refuse, _) => (ClosedBy::Proxy, Some(&"the listener has no usable backend")),
        (Task::Http(_, head), Closed::Finished) if head.is_answered() => (ClosedBy::Backend, None),
        (Task::Http(..) | Task::Echo(_), Closed::Finished | Closed::Failed(_)) => (ClosedBy::Client, failure),
        _ => (ClosedBy::Proxy, failure),
    }
}

/// Leaving out the close_notify is no fault, and nor is closing before the client has finished.
fn backend_fault(relayed: &Relayed) -> Option<&io::Error> {
    relayed
        .error(Peer::Upstream)
        .filter(|error| !matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe))
}

/// Some come without a wait, as that of a missing socket does, and must not hold the worker.
const FAILURES_IN_A_TURN: usize = 32;
/// Four full records, which is what the library reads and writes at a time.
const BUFFER: usize = 64 << 10;
