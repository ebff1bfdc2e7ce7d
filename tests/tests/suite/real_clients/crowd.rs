//! Puts a client's hello among fifteen others, so that it is answered in a batch.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use handclasp_tests::client::Client;
use handclasp_tests::pair::take_output;
use handclasp_tests::serve::{Process, Signal};
use handclasp_tests::wire::{self, can_batch};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::NAME;

/// Runs `visit` with a port that leads to `address`, and checks that each of its connections met a batch.
pub(super) fn among_others<R>(server: &Process, address: SocketAddr, visit: impl FnOnce(u16) -> R) -> R {
    let (gate, is_over) = (TcpListener::bind(wire::loopback()).unwrap(), AtomicBool::new(false));
    let batched = || server.metric("key_work_batch_size_sum").unwrap() as usize;
    let (before, pid) = (batched(), Pid::from_raw(server.pid() as i32).unwrap());
    let (outcome, connections) = thread::scope(|scope| {
        let relays = scope.spawn(|| {
            let clients = gate.incoming().map(Result::unwrap).take_while(|_| !is_over.load(SeqCst));
            let relay = |mut client: TcpStream| {
                let mut header = [0; 5];
                client.read_exact(&mut header).unwrap();
                let mut hello = vec![0; u16::from_be_bytes([header[3], header[4]]).into()];
                client.read_exact(&mut hello).unwrap();

                rustix::process::kill_process(pid, Signal::STOP).unwrap();
                waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
                let mut hellos =
                    Vec::from_iter((0..15).map(|_| take_output(&mut Client::default().start(NAME))));
                hellos.push([&header[..], &hello].concat());
                let send = |hello: &Vec<u8>| {
                    Some(wire::tcp(address)).inspect(|socket| (&*socket).write_all(hello).unwrap())
                };
                let mut others = Vec::from_iter(hellos.iter().filter_map(send));
                rustix::process::kill_process(pid, Signal::CONT).unwrap();

                let upstream = others.pop().unwrap();
                others.iter_mut().for_each(|other| other.read_exact(&mut [0]).unwrap());
                for (mut from, mut to) in [(&client, &upstream), (&upstream, &client)]
                    .map(|(from, to)| (from.try_clone().unwrap(), to.try_clone().unwrap()))
                {
                    thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
                }
            };
            clients.map(relay).count()
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            visit(gate.local_addr().unwrap().port())
        }));
        is_over.store(true, SeqCst);
        drop(wire::tcp(gate.local_addr().unwrap()));
        (outcome.unwrap(), relays.join().unwrap())
    });
    // The first of the sixteen may be accepted, and answered, alone.
    assert!(connections > 0 && (batched() - before >= 15 * connections) == can_batch());
    outcome
}
