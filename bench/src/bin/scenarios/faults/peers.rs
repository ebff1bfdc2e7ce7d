//! Clients and backends that each play the part that an order gives them, and note what they saw.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::stream::{ABSENCE, Act, Order, Seen, check, prepare, reset_on_close};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Who {
    Client,
    Backend,
}

#[derive(Default)]
pub(super) struct Notes(pub(super) Mutex<BTreeMap<(Act, Who, Seen), u64>>);

impl Notes {
    fn add(&self, act: Act, who: Who, seen: Seen) {
        *self.0.lock().expect("no holder panics").entry((act, who, seen)).or_default() += 1;
    }
}

pub(super) fn visit(
    address: SocketAddr,
    config: &Arc<ClientConfig>,
    order: Order,
    notes: &Notes,
) -> Result<()> {
    let mut tls = StreamOwned::new(
        ClientConnection::new(config.clone(), "localhost".try_into()?)?,
        TcpStream::connect(address)?,
    );
    prepare(&tls.sock)?;
    let upload = order.upload();
    let half = &upload[..upload.len() / 2];
    let mut play = || -> io::Result<Option<Seen>> {
        order.write(&mut tls)?;
        match order.act {
            Act::ClientResets | Act::BackendHangsAndClientLeaves => {
                tls.sock.set_write_timeout(Some(Duration::from_millis(200)))?;
                let _ = tls.write_all(half);
                return reset_on_close(&tls.sock).map(|()| None);
            }
            Act::ClientTruncates => tls
                .write_all(half)
                .and_then(|()| tls.flush())
                .and_then(|()| tls.sock.shutdown(Shutdown::Write))?,
            Act::ClientVanishes => {
                tls.write_all(half).and_then(|()| tls.flush()).map(|()| thread::sleep(ABSENCE))?
            }
            _ => {
                tls.write_all(&upload)?;
                tls.conn.send_close_notify();
                tls.flush()?;
            }
        }
        Ok(Some(check(&mut tls, &order.reply(), order.act == Act::SlowClient)))
    };
    play()
        .unwrap_or(Some(Seen::Aborted))
        .into_iter()
        .for_each(|seen| notes.add(order.act, Who::Client, seen));
    Ok(())
}

/// Is away for the last three seconds in each ten, counted from `phase`. Says how often it started.
pub(super) fn backend<'scope>(
    scope: &'scope Scope<'scope, '_>,
    address: SocketAddr,
    phase: Instant,
    is_over: impl Fn() -> bool,
    notes: &'scope Notes,
) -> io::Result<u32> {
    let is_away = || phase.elapsed().as_secs() % 10 >= 7;
    let mut restarts = 0;
    while !is_over() {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        loop {
            match listener.accept() {
                Ok((socket, _)) => drop(scope.spawn(move || serve(socket, notes))),
                Err(_) if is_away() || is_over() => break,
                Err(_) => drop(poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&TICK))?),
            }
        }
        // What is in its queue at the close is reset, and no proxy could tell that from a backend that had read it.
        ignore_new_connections(&listener)?;
        thread::sleep(Duration::from_millis(50));
        listener
            .incoming()
            .map_while(Result::ok)
            .for_each(|socket| drop(scope.spawn(move || serve(socket, notes))));
        drop(listener);
        while is_away() && !is_over() {
            thread::sleep(Duration::from_millis(50));
        }
        restarts += 1;
    }
    Ok(restarts)
}

fn ignore_new_connections(listener: &TcpListener) -> io::Result<()> {
    // Classic BPF: load the TCP flags; if SYN is set, keep none of the packet, and otherwise all.
    let program = [(0x30, 0, 0, 13), (0x45, 0, 1, 2), (0x06, 0, 0, 0), (0x06, 0, 0, u32::MAX)];
    let program =
        program.map(|(code, if_so, if_not, value)| socket2::SockFilter::new(code, if_so, if_not, value));
    socket2::SockRef::from(listener).attach_filter(&program)
}

fn serve(mut socket: TcpStream, notes: &Notes) -> io::Result<()> {
    prepare(&socket)?;
    let Some(order) = Order::read(&mut socket)? else {
        notes.add(Act::Whole, Who::Backend, Seen::WrongByte);
        return Ok(());
    };
    // So that nothing but a whole reply ends cleanly.
    reset_on_close(&socket)?;
    if matches!(order.act, Act::BackendHangs | Act::BackendHangsAndClientLeaves) {
        thread::sleep(ABSENCE);
        return Ok(());
    }
    let (seen, reply) = (check(&mut socket, &order.upload(), order.act == Act::SlowBackend), order.reply());
    notes.add(order.act, Who::Backend, seen);
    match (seen, order.act) {
        (Seen::Complete, Act::BackendResets) => socket.write_all(&reply[..reply.len() / 2]),
        (Seen::Complete, _) => {
            socket.write_all(&reply).and_then(|()| socket2::SockRef::from(&socket).set_linger(None))
        }
        _ => Ok(()),
    }
}

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
