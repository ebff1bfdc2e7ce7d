//! Bytes and endings between a client and a plaintext backend.

use std::net::Shutdown;
use std::thread;

use super::*;

fn proxy(top: &str) -> (Process, Backend) {
    let ((site, _), backend) = (site(), Backend::new());
    (site.serve_yaml(&yaml(top, "", &backend.key()), &WITH_ADMIN), backend)
}

#[test]
fn a_backend_may_speak_first_and_end_first() {
    let (server, backend) = proxy("");
    let (mut tls, mut upstream) = (open(&server), backend.accept());
    upstream.write_all(b"220 ready").unwrap();
    upstream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rest(&mut tls), (b"220 ready".into(), Ok(())));
    tls.write_all(b"still talking").unwrap();
    close(&mut tls);
    assert_eq!(rest(&mut upstream), (b"still talking".into(), Ok(())));
    server.await_metric("connections", 0);
}

#[test]
fn a_client_that_has_ended_still_gets_the_whole_reply() {
    let (server, backend) = proxy("");
    let (mut tls, mut upstream) = (open(&server), backend.accept());
    tls.write_all(b"request").unwrap();
    close(&mut tls);
    tls.sock.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rest(&mut upstream), (b"request".into(), Ok(())));
    thread::spawn(move || upstream.write_all(&pattern(10 << 20)).unwrap());
    assert!(rest(&mut tls) == (pattern(10 << 20), Ok(())));
}

#[test]
fn what_a_client_sent_arrives_before_its_abort_does() {
    let (server, backend) = proxy("");
    for by_reset in [false, true] {
        let mut tls = open(&server);
        tls.sock.set_nodelay(true).unwrap();
        tls.write_all(b"last words").unwrap();
        match by_reset {
            true => reset(tls.sock),
            false => tls.sock.shutdown(Shutdown::Write).unwrap(),
        }
        assert_eq!(rest(&mut backend.accept()), (b"last words".into(), RESET), "by reset: {by_reset}");
    }
    server.await_metric("connections", 0);
}

#[test]
fn an_abort_waits_for_a_backend_that_is_behind() {
    let (server, backend) = proxy("");
    SockRef::from(&backend.0).set_recv_buffer_size(16 << 10).unwrap();
    let (mut tls, mut upstream) = (open(&server), backend.accept());
    tls.write_all(&pattern(200_000)).unwrap();
    tls.sock.shutdown(Shutdown::Write).unwrap();

    // An abort that comes later has gone through, so the first has had its time.
    let (later, mut witness) = (open(&server), backend.accept());
    later.sock.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rest(&mut witness).1, RESET);
    let (data, end) = rest(&mut upstream);
    assert_eq!((data.len(), end), (200_000, RESET));
}

#[test]
fn a_backend_that_resets_is_not_taken_to_have_finished() {
    let (server, backend) = proxy("");
    for while_uploading in [false, true] {
        let (mut tls, mut upstream) = (open(&server), backend.accept());
        upstream.write_all(b"half a reply").unwrap();
        if while_uploading {
            // Until everything is full, so that it is a write of the proxy's that meets the reset.
            tls.sock.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
            while tls.write_all(&[0; 1 << 16]).and_then(|()| tls.flush()).is_ok() {}
        }
        reset(upstream);
        let (records, end) = rest(&mut tls.sock);
        tls.conn.read_tls(&mut &records[..]).unwrap();
        tls.conn.process_new_packets().unwrap();
        let (data, close_notify) = rest(&mut tls.conn.reader());
        assert_eq!((data, close_notify.is_ok(), end), (b"half a reply".into(), false, RESET));
    }
    server.await_metric(r#"backend_failures_total{port="p",kind="broken"}"#, 2);
    server.await_metric("connections", 0);
}

#[test]
fn an_endless_reply_stops_when_its_client_has_left() {
    let (server, backend) = proxy("");
    let (mut tls, mut upstream) = (open(&server), backend.accept());
    close(&mut tls);
    assert_eq!(rest(&mut upstream).1, Ok(()));
    drop(tls);
    wait_until("the backend is cut off", || upstream.write_all(&[0; 1 << 20]).is_err());
    server.await_metric("connections", 0);
}

#[test]
fn it_stops_too_if_the_backend_never_reads_what_the_client_left() {
    let (server, backend) = proxy("");
    let (mut tls, mut upstream) = (open(&server), backend.accept());
    tls.sock.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    while tls.write_all(&[0; 1 << 16]).and_then(|()| tls.flush()).is_ok() {}
    reset(tls.sock);
    assert!((0..100).any(|_| upstream.write_all(&[0; 1 << 20]).is_err()), "100 MB went to no one");
    server.wait_for_log("part of an upload was lost");
    server.await_metric("connections", 0);
}

#[test]
fn an_idle_connection_is_reset_on_both_sides() {
    let (server, backend) = proxy("limits: {idle_timeout: 1s}");
    let (mut tls, mut upstream) = (open(&server), backend.accept());
    assert_eq!((rest(&mut tls).1, rest(&mut upstream).1), (RESET, RESET));
    server.await_metric(r#"connections_cut_total{reason="idle"}"#, 1);
}

#[test]
fn an_upload_that_only_the_kernel_still_holds_is_logged_as_lost_at_a_cut() {
    let (server, backend) = proxy("limits: {idle_timeout: 1s}");
    SockRef::from(&backend.0).set_recv_buffer_size(16 << 10).unwrap();
    let (mut tls, mut upstream) = (open(&server), backend.accept());
    tls.write_all(&pattern(200_000)).unwrap();
    close(&mut tls);
    server.wait_for_log("part of an upload was lost");
    assert_eq!((rest(&mut tls).1, rest(&mut upstream).1), (RESET, RESET));
}

#[test]
fn echo_holds_back_a_client_that_does_not_read() {
    let (site, _) = site();
    let server = site.serve_yaml(&yaml("", "", "backend: 'builtin:echo'"), &[]);
    let Tls { mut conn, mut sock } = open(&server);
    let (data, mut records) = (pattern(20 << 20), Vec::new());
    conn.writer().write_all(&data).unwrap();
    conn.send_close_notify();
    while conn.write_tls(&mut records).unwrap() > 0 {}

    sock.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    let mut sent = 0;
    while let Ok(count @ 1..) = sock.write(&records[sent..]) {
        sent += count;
    }
    sock.set_write_timeout(Some(PATIENCE)).unwrap();
    let mut writer = sock.try_clone().unwrap();
    thread::spawn(move || writer.write_all(&records[sent..]).unwrap());
    assert!(rest(&mut Tls::new(conn, sock)) == (data, Ok(())));
}

#[test]
fn bulk_passes_intact_in_flat_memory() {
    bulk(64);
}

#[test]
#[ignore = "moves two gigabytes"]
fn a_gigabyte_passes_each_way_intact_in_flat_memory() {
    bulk(1024);
}

fn bulk(megabytes: usize) {
    let (server, backend) = proxy("");
    let (mut tls, mut upstream) = (open(&server), backend.accept());
    let mut both_ways = |megabytes| {
        transfer(&mut tls, &mut upstream, megabytes);
        transfer(&mut upstream, &mut tls, megabytes);
        peak_kilobytes(&server)
    };
    if let (Some(before), Some(after)) = (both_ways(4), both_ways(megabytes)) {
        println!("peak resident memory: {before} kB before, {after} kB after");
        assert!(after < before + 4096, "from {before} kB to {after} kB");
    }
}

/// The reader is the slow side: it takes small pieces, and rests after each megabyte.
fn transfer(from: &mut (impl Write + Send), to: &mut impl Read, megabytes: usize) {
    let pattern = pattern((1 << 20) + 251);
    let megabyte = |number: usize| &pattern[number % 251..][..1 << 20];
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..megabytes).for_each(|number| from.write_all(megabyte(number)).unwrap());
            from.flush().unwrap();
        });
        let mut piece = [0; 8 << 10];
        for number in 0..megabytes {
            for expected in megabyte(number).chunks(piece.len()) {
                to.read_exact(&mut piece).unwrap();
                assert!(piece == expected, "megabyte {number} differs");
            }
            thread::sleep(Duration::from_millis(5));
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_backend_s_urgent_byte_stalls_no_reply() {
    use handclasp_tests::serve::Signal;
    let (server, backend) = proxy("");
    let (mut tls, mut upstream) = (open(&server), backend.accept());
    upstream.set_nodelay(true).unwrap();
    server.signal(Signal::STOP);
    let threads = || std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten();
    let is_stopped = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("stat")).unwrap().contains(") T ")
    };
    wait_until("it has stopped", || threads().all(is_stopped));
    upstream.write_all(b"before, ").unwrap();
    SockRef::from(&upstream).send_out_of_band(b"!").unwrap();
    upstream.write_all(b"after").unwrap();
    server.signal(Signal::CONT);
    let mut reply = [0; 13];
    tls.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"before, after");
}
