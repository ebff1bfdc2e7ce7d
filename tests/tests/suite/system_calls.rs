//! The system calls of one connection on the event loop, counted with strace.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::process::Command;

use handclasp_tests::client::Client;
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::Site;
use handclasp_tests::tools::program;
use handclasp_tests::wire::{dial, wait_until};

const CONNECTIONS: usize = 40;

#[test]
fn a_connection_takes_nine_system_calls_and_its_polls() {
    let Some(strace) = program("strace") else { return };
    let site = Site::new();
    site.write_leaf("server.pem", &Ca::new("ca").server(&["a.test"]));
    let flags =
        "serve --listen 127.0.0.1:0 --cert-file server.pem --backend builtin:ok --workers 1 --no-watch";
    let serve = site.command(&Vec::from_iter(flags.split(' ')));
    // With -D the server is the child, so that dropping the process ends both.
    let mut traced = Command::new(strace);
    traced.args(["-D", "-f", "-qq", "-o", "trace"]).arg(serve.get_program()).args(serve.get_args());
    traced.current_dir(site.path(""));
    let server = site.spawn(traced).listening();

    let trace = || std::fs::read_to_string(site.path("trace")).unwrap();
    let mut counts = BTreeMap::new();
    // The first connection also pays for what is set up once.
    for number in 0..=CONNECTIONS {
        let (start, mut client) = (trace().len(), dial(server.address(), &Client::default(), "a.test"));
        client.conn.writer().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        client.read_to_end(&mut Vec::new()).unwrap();
        wait_until("the worker polls again", || {
            trace()[start..].split_once(" close(").is_some_and(|(_, rest)| rest.contains(" epoll_"))
        });
        for line in trace()[start..].lines().filter(|_| number > 0) {
            let call = line.split_whitespace().nth(1).and_then(|rest| rest.split_once('('));
            call.into_iter().for_each(|(name, _)| *counts.entry(name.to_owned()).or_insert(0) += 1);
        }
    }

    // Debug builds check each descriptor before closing it.
    counts.remove("fcntl");
    let mut each =
        |names: &[&str]| names.iter().filter_map(|name| counts.remove(*name)).sum::<usize>() / CONNECTIONS;
    let own = ["accept4", "recvfrom", "sendto", "epoll_ctl", "shutdown", "close"].map(|name| each(&[name]));
    let polls = each(&["epoll_wait", "epoll_pwait"]);
    // graviola, which does ML-KEM on CPUs with AVX-512, asks the kernel for its random bytes.
    assert!(each(&["getrandom"]) <= 1);
    assert_eq!(own, [1, 3, 2, 1, 1, 1]);
    assert!(polls <= 3 && counts.values().sum::<usize>() < CONNECTIONS, "{polls} polls, and {counts:?}");
}
