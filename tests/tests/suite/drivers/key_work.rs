//! Who gets key work, in which order, and how much of it a turn has. These tests count; none of them times.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use handclasp::FailureKind;
use handclasp_tests::pair::take_output;
use handclasp_tests::wire::{PATIENCE, Tls, tcp, wait_until};

use super::{Driver, Plan, Rig, hello, limits, port};

on_drivers!(
    [event_loop: EventLoop, tokio_accept: TokioAccept, tokio_current_thread: TokioCurrentThread]
    none_is_done_for_peers_that_left_while_the_kernel_held_them,
    established_connections_are_served_between_handshakes_as_the_budget_says,
    hellos_go_in_order_until_one_gives_up_and_then_the_newest_first,
);

fn none_is_done_for_peers_that_left_while_the_kernel_held_them(driver: Driver) {
    let rig = driver.limited(|limits| limits.handshake_budget = Duration::from_nanos(1));
    let (answered, blocked) = (on_each_answer(&rig, || {}), rig.block());
    for mut socket in [(); 20].map(|()| tcp(rig.address)) {
        socket.write_all(&hello("a.test")).and_then(|()| socket.shutdown(Shutdown::Write)).unwrap();
    }
    drop(blocked);
    rig.await_failures(FailureKind::PeerClosed, 20);
    // A transport of any type shows its close only once the runtime has polled, which the budget forces.
    assert!(answered.lock().unwrap().len() <= usize::from(driver == Driver::TokioAccept));
}

fn established_connections_are_served_between_handshakes_as_the_budget_says(driver: Driver) {
    let echoes_during_a_storm = |budget| {
        let rig = driver.limited(|limits| limits.handshake_budget = budget);
        let (Tls { mut conn, mut sock }, echoes) = (rig.client().unwrap(), Arc::new(Mutex::new(0)));
        sock.set_nonblocking(true).unwrap();
        let counted = echoes.clone();
        let answered = on_each_answer(&rig, move || {
            *counted.lock().unwrap() += usize::from(io::Read::read(&mut sock, &mut [0; 4096]).is_ok());
            conn.writer().write_all(b"?").and_then(|()| sock.write_all(&take_output(&mut conn))).unwrap();
        });
        let _waiting = storm(&rig);
        wait_until("all are answered", || answered.lock().unwrap().len() == STORM);
        (*echoes.lock().unwrap(), rig.control.stats().map(|stats| stats.budget_spent))
    };
    let (unlimited, tight) =
        (echoes_during_a_storm(PATIENCE), echoes_during_a_storm(Duration::from_nanos(1)));
    assert!(unlimited.0 <= 10 && unlimited.1.is_none_or(|spent| spent == 0), "{unlimited:?}");
    assert!(tight.0 >= 15 && tight.1.is_none_or(|spent| spent >= 15), "{tight:?}");
}

fn hellos_go_in_order_until_one_gives_up_and_then_the_newest_first(driver: Driver) {
    for gives_up in [false, true] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let (noted, known) = (seen.clone(), seen.clone());
        let rig = driver.serve_with(
            port(),
            limits(|limits| limits.handshake_budget = Duration::from_nanos(1)),
            move |hello| {
                noted.lock().unwrap().push((random(hello.raw()), hello.peer().unwrap(), Instant::now()));
                Plan::ByListener
            },
        );
        let sockets = Arc::new(Mutex::new(Vec::<TcpStream>::new()));
        let (waiting, mut to_do) = (sockets.clone(), gives_up);
        let answered = on_each_answer(&rig, move || {
            let Some(&(_, peer, since)) = known.lock().unwrap().get(STORM - 1) else { return };
            if std::mem::take(&mut to_do) {
                wait_until("its wait counts as long", || since.elapsed() > Duration::from_millis(100));
                let waiting = waiting.lock().unwrap();
                waiting
                    .iter()
                    .find(|socket| socket.local_addr().unwrap() == peer)
                    .unwrap()
                    .shutdown(Shutdown::Both)
                    .unwrap();
            }
        });
        let mut held = sockets.lock().unwrap();
        *held = storm(&rig);
        drop(held);
        wait_until("all who stay are answered", || {
            answered.lock().unwrap().len() == STORM - usize::from(gives_up)
        });
        let (seen, answered) = (seen.lock().unwrap(), answered.lock().unwrap());
        let order =
            Vec::from_iter(answered.iter().map(|each| seen.iter().position(|(random, ..)| random == each)));
        let is_in_order = order.is_sorted();
        assert!(
            is_in_order != gives_up && (is_in_order || order[order.len() - 3..].iter().rev().is_sorted()),
            "{order:?}"
        );
    }
}

/// Clients whose hellos are all there when the driver next looks.
fn storm(rig: &Rig) -> Vec<TcpStream> {
    let _blocked = rig.block();
    let greet = |_| Some(tcp(rig.address)).inspect(|socket| (&*socket).write_all(&hello("a.test")).unwrap());
    (0..STORM).filter_map(greet).collect()
}

/// Has `act` called in the middle of the key work for each hello, and gives the randoms of those hellos.
pub(super) fn on_each_answer(rig: &Rig, act: impl FnMut() + Send + 'static) -> Arc<Mutex<Vec<String>>> {
    struct KeyLog<F>(Arc<Mutex<Vec<String>>>, F);
    impl<F: FnMut()> Write for KeyLog<F> {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            if let Some(rest) = str::from_utf8(line).unwrap().strip_prefix("SERVER_HANDSHAKE_TRAFFIC_SECRET ")
            {
                self.1();
                self.0.lock().unwrap().push(rest[..64].to_owned());
            }
            Ok(line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let answered = Arc::default();
    rig.engine.danger_log_keys(KeyLog(Arc::clone(&answered), act));
    answered
}

fn random(hello: &[u8]) -> String {
    hello[11..43].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Within the backlog of a listener from std.
const STORM: usize = 100;
