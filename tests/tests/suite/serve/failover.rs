//! Several backends for a listener.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;

use handclasp_tests::wire::Reserved;

use super::*;

#[test]
fn no_connection_fails_while_one_of_two_backends_dies_and_comes_back() {
    let ((site, _), ports) = (site(), [(); 2].map(|()| Reserved::new()));
    let [first, second] = ports.each_ref().map(|port| port.address);
    let server = site.serve_yaml(&yaml("", "", &format!("backends: ['{first}', '{second}']")), &WITH_ADMIN);
    let up = format!(r#"backend_up{{port="p",backend="{second}"}}"#);
    let (done, killed, answers) =
        (AtomicBool::new(false), AtomicBool::new(false), [0, 0].map(AtomicU32::new));
    let more_from = |backend: usize| {
        let before = answers[backend].load(Relaxed);
        wait_until("it answers", || answers[backend].load(Relaxed) > before + 20);
    };
    let ask = || match connect(&Client::default(), server.address(), NAME).map(|mut tls| rest(&mut tls)) {
        Ok((name, Ok(()))) => drop(answers[usize::from(name[0])].fetch_add(1, Relaxed)),
        failure => assert!(done.load(Relaxed), "{failure:?}"),
    };
    let [one, two] = [first, second].map(|address| TcpListener::bind(address).unwrap());
    thread::scope(|scope| {
        let _stop = [SetOnDrop(&done), SetOnDrop(&killed)];
        scope.spawn(|| answer(one, 0, &done));
        let dying = scope.spawn(|| answer(two, 1, &killed));
        // None is under way at the kill, since a connection that a backend has taken dies with it.
        while answers.iter().any(|count| count.load(Relaxed) < 20) {
            ask();
        }
        killed.store(true, Relaxed);
        dying.join().unwrap();
        for _ in 0..3 {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    ask();
                }
            });
        }
        server.await_metric(&up, 0);
        more_from(0);
        scope.spawn(|| answer(TcpListener::bind(second).unwrap(), 1, &done));
        more_from(1);
        server.await_metric(&up, 1);
    });
}

#[test]
fn a_backend_that_hangs_is_passed_over_and_then_rested() {
    let ((site, _), good, Reserved { socket: black_hole, address }) =
        (site(), Backend::new(), Reserved::new());
    // With its queue full, it drops every SYN.
    black_hole.listen(0).unwrap();
    let _queued = tcp(address);
    let backends = format!("backends: [{{address: '{address}', weight: 1000000}}, '{}']", good.address());
    let server = site.serve_yaml(&yaml("limits: {connect_timeout: 300ms}", "", &backends), &WITH_ADMIN);
    for _ in 0..30 {
        let mut tls = open(&server);
        tls.write_all(b"kept for the next").unwrap();
        expect(&mut good.accept(), "kept for the next");
    }
    let failures = server.metric(r#"backend_failures_total{port="p",kind="connect"}"#).unwrap();
    assert!((1.0..15.0).contains(&failures), "{failures}");
    let series = |name| format!(r#"backend_{name}_total{{port="p",backend="{}"}}"#, good.address());
    server.await_metric(&series("connections"), 30);
    server.await_metric(&series("uploaded_bytes"), 30 * 17);

    site.write("handclasp.yaml", yaml("", "", "backend: 'builtin:ok'"));
    server.reload();
    wait_until("its series go with it", || server.metric(&series("connections")).is_none());
}

#[test]
fn no_client_is_lost_while_one_backend_of_many_is_up_and_a_retry_goes_to_that_one() {
    let ((site, _), good, down) = (site(), Backend::new(), [(); 100].map(|()| Reserved::new()));
    // A socket that is missing fails at once, and a port that refuses only in a later turn.
    let missing = (0..100).map(|number| format!("unix:{number}.sock"));
    let down = down.iter().map(|port| port.address.to_string()).chain(missing);
    let down = String::from_iter(down.map(|address| format!("{{address: '{address}', weight: 1000}}, ")));
    let server =
        site.serve_yaml(&yaml("", "", &format!("backends: [{down}'{}']", good.address())), &WITH_ADMIN);
    let failures_after_a_client = || {
        let mut tls = open(&server);
        tls.write_all(b"served").unwrap();
        expect(&mut good.accept(), "served");
        server.metric(r#"backend_failures_total{port="p",kind="connect"}"#).unwrap_or(0.0)
    };
    let mut before = failures_after_a_client();
    // Until rests are over, and backends that are down are tried again.
    let first = before;
    wait_until("thirty more tries have failed", || {
        let now = failures_after_a_client();
        assert!(now <= std::mem::replace(&mut before, now) + 1.0);
        now >= first + 30.0
    });

    drop(good);
    assert_eq!(
        connect(&Client::default(), server.address(), NAME).map_or(RESET, |mut tls| rest(&mut tls).1),
        RESET
    );
}

#[test]
fn a_weight_of_zero_is_never_a_fallback_and_nor_is_a_builtin() {
    let ((site, _), spare, Reserved { socket: _held, address: down }) =
        (site(), Backend::new(), Reserved::new());
    let backends = format!(
        "backends: [{{address: '{down}', weight: 4000000000}}, {{address: '{}', weight: 0}}, 'builtin:echo']",
        spare.address()
    );
    let server = site.serve_yaml(&yaml("", "", &backends), &[]);
    for _ in 0..3 {
        assert_eq!(
            connect(&Client::default(), server.address(), NAME).map_or(RESET, |mut tls| rest(&mut tls).1),
            RESET
        );
    }
    assert!(spare.0.accept().is_err());
}

#[test]
fn a_faulty_list_is_named() {
    let (site, _) = site();
    for (keys, complaint) in [
        ("backend: 'a.test:1', backends: ['b.test:1']", "both"),
        ("backends: []", "would get a connection"),
        ("backends: [{address: 'a.test:1', weight: 0}]", "would get a connection"),
        ("backends: [{address: 'a.test:1', weight: -1}]", "whole number"),
        ("backends: [{weight: 1}]", "`address` is missing"),
        ("backends: [{address: 'a.test:1', wieght: 2}]", "weight"),
        ("backends: [a.test]", "is not a backend"),
        ("backends: ['a.test:1', 'b.test.:0']", "port is 0"),
        ("backend: '127.0.0.2:0'", "port is 0"),
        (&format!("backend: 'unix:/{}'", "long".repeat(30)), "does not fit"),
    ] {
        let (code, said, _) = site.write("c.yaml", yaml("", "", keys)).run(&["check", "--config", "c.yaml"]);
        assert!(code == 1 && said.contains(complaint) && said.contains("1 error"), "{keys}: {said}");
    }
}

fn answer(listener: TcpListener, name: u8, stop: &AtomicBool) {
    SockRef::from(&listener).set_read_timeout(Some(Duration::from_millis(20))).unwrap();
    while !stop.load(Relaxed) {
        let _ = listener.accept().and_then(|(mut socket, _)| socket.write_all(&[name]));
    }
}

pub(super) struct SetOnDrop<'a>(pub(super) &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
