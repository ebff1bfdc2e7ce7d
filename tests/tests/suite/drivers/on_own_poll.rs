//! The stream driver on a `Poll` of our own, which waits for exactly what `interest` and `deadline` say.

use std::collections::HashMap;
use std::io::{self, Cursor, Read, Write};
use std::net::Shutdown;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::task::Wake;
use std::thread;
use std::time::Instant;

use handclasp::KeyPair;
use handclasp::config::ListenerMode;
use handclasp::stream::{Accept, Paused, Progress, Refusal, Stream};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};

use super::app::{App, HalfClose};
use super::{Control, Job, Plan};

/// Stops the loop when it is dropped.
pub(super) struct Running(Mail);

#[derive(Clone)]
struct Mail(mpsc::Sender<Message>, Arc<Waker>);

enum Message {
    Found(Token, Option<KeyPair>),
    Shed(Token),
    Stop,
}

enum Phase {
    Shaking(Accept<TcpStream>),
    Waiting(Paused<TcpStream>),
    Lingering(Refusal<TcpStream>),
    Open(Stream<TcpStream>, App),
    Raw(Raw, App),
}

struct Raw(io::Chain<Cursor<Vec<u8>>, TcpStream>);

pub(super) fn start(job: Job, socket: std::net::TcpListener) -> Running {
    let (mut poll, mut listener) = (Poll::new().unwrap(), TcpListener::from_std(socket));
    poll.registry().register(&mut listener, OURS, Interest::READABLE).unwrap();
    let (sender, inbox) = mpsc::channel();
    let mail = Mail(sender, Arc::new(Waker::new(poll.registry(), OURS).unwrap()));
    let running = Running(mail.clone());
    thread::spawn(move || {
        let (mut phases, mut events, mut count) = (HashMap::new(), Events::with_capacity(64), 0);
        loop {
            let next = phases.values().filter_map(Phase::deadline).min();
            let _ = poll.poll(&mut events, next.map(|at| at.saturating_duration_since(Instant::now())));
            let mut due = Vec::from_iter(events.iter().map(|event| event.token()));
            let overdue = |phase: &Phase| phase.deadline().is_some_and(|at| at <= Instant::now());
            due.extend(phases.iter().filter(|(_, phase)| overdue(phase)).map(|(token, _)| *token));
            while let Ok((mut socket, peer)) = listener.accept() {
                count += 1;
                poll.registry().register(&mut socket, Token(count), Interest::READABLE).unwrap();
                let mut accept = Accept::new(&job.engine.ports()[0], socket, peer);
                accept.set_waker(Arc::new(OnShed(mail.clone(), Token(count))).into());
                phases.insert(Token(count), Phase::Shaking(accept));
                job.accepted.fetch_add(1, SeqCst);
            }
            for message in inbox.try_iter() {
                let (token, found) = match message {
                    Message::Found(token, found) => (token, found),
                    Message::Stop => return,
                    Message::Shed(token) => {
                        match phases.remove(&token) {
                            Some(Phase::Waiting(paused)) => drop(paused.time_out()),
                            other => phases.extend(other.map(|phase| (token, phase))),
                        }
                        due.push(token);
                        continue;
                    }
                };
                let Some(Phase::Waiting(mut paused)) = phases.remove(&token) else { continue };
                let next = match found {
                    None => Err(paused.refuse()),
                    Some(certificate) => {
                        paused.hello_mut().set_certificate(certificate);
                        paused.accept()
                    }
                };
                phases.insert(token, next.map_or_else(Phase::refused, Phase::from));
                due.push(token);
            }
            for token in due {
                let Some(mut phase) = phases.remove(&token).and_then(|phase| phase.run(&job, &mail, token))
                else {
                    continue;
                };
                let (interest, socket) = phase.interest();
                poll.registry().reregister(socket, token, interest).unwrap();
                phases.insert(token, phase);
            }
        }
    });
    running
}

impl Phase {
    fn refused(mut refusal: Refusal<TcpStream>) -> Self {
        if refusal.failure().plain_http().is_some() {
            let answer = Job::answer(refusal.failure());
            let _ = refusal.get_mut().write_all(&answer);
        }
        let _ = refusal.get_mut().shutdown(Shutdown::Write);
        Self::Lingering(refusal)
    }

    fn run(self, job: &Job, mail: &Mail, token: Token) -> Option<Self> {
        let overdue = self.deadline().is_some_and(|at| at <= Instant::now());
        let next = match self {
            Self::Shaking(accept) => match accept.advance() {
                Ok(Progress::Pending(accept)) => return Some(Self::Shaking(accept)),
                Ok(Progress::Hello(paused)) => decide(paused, job, mail, token).unwrap_or_else(Self::refused),
                Ok(done) => done.into(),
                Err(refusal) => Self::refused(refusal),
            },
            Self::Waiting(paused) if overdue => {
                paused.time_out();
                return None;
            }
            Self::Waiting(_) => return Some(self),
            Self::Lingering(mut refusal) => return refusal.linger().then_some(Self::Lingering(refusal)),
            Self::Open(mut tls, mut app) => {
                return goes_on(&mut app, &mut tls, job).then(|| Self::Open(tls, app));
            }
            Self::Raw(mut raw, mut app) => {
                return goes_on(&mut app, &mut raw, job).then(|| Self::Raw(raw, app));
            }
        };
        next.run(job, mail, token)
    }

    fn interest(&mut self) -> (Interest, &mut TcpStream) {
        match self {
            Self::Shaking(accept) => (accept.interest(), accept.get_mut()),
            Self::Waiting(paused) => (Interest::READABLE, paused.get_mut()),
            Self::Lingering(refusal) => (Interest::READABLE, refusal.get_mut()),
            Self::Open(stream, _) => (stream.interest(), stream.get_mut()),
            Self::Raw(raw, _) => (Interest::READABLE, raw.0.get_mut().1),
        }
    }

    fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Shaking(accept) => Some(accept.deadline()),
            Self::Waiting(paused) => Some(paused.hello().deadline()),
            Self::Lingering(refusal) => Some(refusal.deadline()),
            Self::Open(..) | Self::Raw(..) => None,
        }
    }
}

impl From<Progress<TcpStream>> for Phase {
    fn from(progress: Progress<TcpStream>) -> Self {
        match progress {
            Progress::Pending(accept) => Self::Shaking(accept),
            Progress::Hello(paused) => Self::Waiting(paused),
            Progress::Done(stream) => {
                let app = App::new(stream.session().arrival());
                Self::Open(stream, app)
            }
        }
    }
}

fn decide(
    mut paused: Paused<TcpStream>,
    job: &Job,
    mail: &Mail,
    token: Token,
) -> Result<Phase, Refusal<TcpStream>> {
    match (job.plan)(paused.hello_mut()) {
        Plan::ByListener if paused.hello().listener().mode() != ListenerMode::Passthrough => {
            paused.accept().map(Phase::from)
        }
        Plan::ByListener | Plan::Passthrough => {
            let (socket, passthrough) = paused.passthrough()?;
            let (arrival, bytes) = passthrough.into_parts();
            Ok(Phase::Raw(Raw(Cursor::new(bytes).chain(socket)), App::new(&arrival)))
        }
        Plan::Refuse => Err(paused.refuse()),
        Plan::Later(find) => {
            let mail = mail.clone();
            thread::spawn(move || mail.send(Message::Found(token, find())));
            Ok(Phase::Waiting(paused))
        }
    }
}

fn goes_on(app: &mut App, stream: &mut impl HalfClose, job: &Job) -> bool {
    let result = app.run(stream).map_err(|error| error.kind());
    let blocked = result == Err(io::ErrorKind::WouldBlock);
    if !blocked {
        let _ = job.endings.send((app.read, result));
    }
    blocked
}

impl Mail {
    fn send(&self, message: Message) {
        let _ = (self.0.send(message), self.1.wake());
    }
}

struct OnShed(Mail, Token);

impl Wake for OnShed {
    fn wake(self: Arc<Self>) {
        self.0.send(Message::Shed(self.1));
    }
}

impl Control for Running {}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.send(Message::Stop);
    }
}

impl HalfClose for Stream<TcpStream> {
    fn half_close(&mut self) -> io::Result<()> {
        self.close_write()
    }
}

impl HalfClose for Raw {
    fn half_close(&mut self) -> io::Result<()> {
        self.0.get_ref().1.shutdown(Shutdown::Write)
    }
}

impl Read for Raw {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Raw {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.get_mut().1.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The listener's and the waker's.
const OURS: Token = Token(0);
