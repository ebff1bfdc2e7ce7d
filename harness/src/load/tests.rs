use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use clap::{Args as _, FromArgMatches};
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::*;
use crate::pki::{Authority, KeyType};

#[test]
fn a_count_is_exact_across_threads_in_both_loops() {
    let server = Server::tls(false, ok);
    for pace in ["-c 5", "--rate 2000"] {
        let report = server.load(&format!("-n 41 -t 3 --get / {pace}"));
        assert_eq!((report.succeeded, report.failed, report.reply_bytes), (41, 0, 41 * OK.len() as u64));
        let negotiated = only(&report.negotiated).to_string();
        assert_eq!(negotiated, "TLSv1.3, TLS_AES_256_GCM_SHA384, X25519MLKEM768, full");
        assert_eq!(report.total_latency.unwrap().histogram.iter().map(|b| b.count).sum::<u64>(), 41);
    }
    assert_eq!(server.load("--rate 200 -d 100ms -t 3").succeeded, 20);
}

#[test]
fn groups_offered_and_shared_are_set_apart() {
    let server = Server::tls(false, ok);
    for (flags, group, retry) in [
        ("--groups X25519MLKEM768,X25519 --shares x25519", "X25519MLKEM768", true),
        ("--groups X25519,P-256", "X25519", false),
        ("--groups P-256 --shares none", "secp256r1", true),
        ("--groups P-256 --shares none --resume 1", "secp256r1", true),
        ("--tls-version 1.2 --groups P-384", "secp384r1", false),
    ] {
        let report = server.load(&format!("-n 3 -c 1 {flags}"));
        assert_eq!(report.succeeded, 3, "{flags}");
        for Counted { value, .. } in report.negotiated {
            assert_eq!((value.group.as_deref(), value.hello_retry), (Some(group), retry), "{flags}");
        }
    }
}

#[test]
fn the_share_of_resumptions_is_kept() {
    let server = Server::tls(false, ok);
    for version in ["1.2", "1.3"] {
        for (share, expected) in [("0", 0), ("25%", 5), ("1", 19)] {
            let report = server.load(&format!("-n 20 -c 1 --tls-version {version} --resume {share}"));
            let resumed = report.negotiated.iter().filter(|item| item.value.resumed);
            assert_eq!(resumed.map(|item| item.count).sum::<u64>(), expected, "{version} {share}");
        }
    }
}

#[test]
fn names_and_client_certificates_take_turns() {
    let (seen, clients) = mpsc::channel();
    let server = Server::tls(true, move |tls| {
        let name = tls.conn.server_name().unwrap().to_owned();
        seen.send((name, tls.conn.peer_certificates().unwrap()[0].to_vec())).unwrap();
        ok(tls);
    });
    let dir = tempfile::tempdir().unwrap();
    for number in 0..6 {
        let client = server.ca.client("c").unwrap();
        std::fs::write(dir.path().join(format!("{number}.crt")), client.cert_pem).unwrap();
        std::fs::write(dir.path().join(format!("{number}.key")), client.key_pem).unwrap();
    }
    let report =
        server.load(&format!("-n 6 -t 2 --sni a.x.test,b.x.test --cert-dir {}", dir.path().display()));
    assert!(only(&report.negotiated).client_certificate);
    let (names, certificates): (HashSet<_>, HashSet<_>) = clients.try_iter().unzip();
    assert_eq!((names.len(), certificates.len()), (2, 6));
}

#[test]
fn failures_are_told_apart() {
    let cause = |server: Server, flags: &str| {
        let report = server.load(&format!("-n 3 {flags}"));
        assert_eq!((report.succeeded, report.failed), (0, 3), "{flags}");
        only(&report.failures).to_string()
    };
    let replying = |reply: &'static str| Server::tls(false, move |tls| answer(tls, reply));
    // In TLS 1.3 this refusal arrives after the client's side of the handshake is done.
    assert_eq!(cause(Server::tls(true, ok), ""), "alert from the server: CertificateRequired");
    assert_eq!(cause(replying(OK), "--sni no.test"), "server certificate not accepted: NotValidForName");
    assert_eq!(cause(replying("HTTP/1.1 503 No\r\n\r\n"), "--get /"), "HTTP status 503");
    assert_eq!(cause(replying("hello"), "--get /"), "the reply is not HTTP/1");
    assert_eq!(cause(replying(""), "--get /"), "closed before the reply was complete");
    assert_eq!(cause(replying("ab"), "--send x --reply-bytes 3"), "closed before the reply was complete");
    // On a busy machine, a short time can be up before the connection is made.
    let stage = |timeout| Server::tcp(drain).load(&format!("-n 3 --timeout {timeout}")).failures;
    assert!(["50ms", "1s", "20s"].into_iter().map(stage).any(|failures| {
        failures[0].count == 3 && failures[0].value.to_string() == "timed out during the handshake"
    }));
    assert_eq!(cause(Server::tcp(speak_http), ""), "the reply is not TLS");
}

#[test]
fn a_run_of_failures_says_how_long_it_took_and_what_to_try() {
    assert!(Server::tcp(drain).load("-n 2 --timeout 200ms").seconds >= 0.2);
    let strict = Server::tls(true, ok);
    let missed = strict.args("").thresholds.missed(&strict.load("-n 1"));
    assert!(missed[0].to_string().ends_with("--cert-file"), "{missed:?}");
}

#[test]
fn names_are_those_that_the_other_commands_print() {
    let (server, name) = (Server::tls(false, ok), "ECDHE-ECDSA-AES128-GCM-SHA256");
    for spelling in [name, "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"] {
        let report = server.load(&format!("-n 1 --tls-version TLSv1.2 --ciphers {spelling}"));
        assert_eq!(only(&report.negotiated).cipher, name);
    }
}

#[test]
fn an_endless_reply_ends_at_the_timeout() {
    let server = Server::tls(false, |tls| while tls.write_all(&[0; 16384]).is_ok() {});
    assert!(matches!(only(&server.load("-n 1 --send x --timeout 300ms").failures), Failure::TimedOut(_)));
}

#[test]
fn a_large_request_streams_both_ways() {
    let server = Server::tls(false, |tls| {
        let mut buffer = [0; 16384];
        while let Ok(length @ 1..) = tls.read(&mut buffer) {
            tls.write_all(&buffer[..length]).unwrap();
        }
    });
    let request = Request::Raw { bytes: vec![7; 20 << 20].into(), reply_bytes: Some(20 << 20) };
    let report = Plan { request: Some(request), ..server.plan("-n 1 --timeout 60s") }.run().unwrap();
    assert_eq!((report.succeeded, report.reply_bytes), (1, 20 << 20));
}

#[test]
fn an_open_loop_counts_the_wait_before_a_start() {
    let server = Server::tls(false, |tls| {
        thread::sleep(Duration::from_millis(20));
        ok(tls);
    });
    let report = server.load("--rate 1000 -c 1 -n 6 --get /");
    assert!(report.total_latency.unwrap().max_us >= 6 * 20_000 - 5_000);
    assert!(report.bottleneck.is_some());
}

#[test]
fn a_start_that_is_late_by_most_of_the_timeout_is_not_made() {
    // The first holds the only place until it times out. The second has then lost nine tenths of its time.
    let report = Server::tcp(drain).load("--rate 10 -c 1 -n 2 --timeout 1s");
    let not_started = report.failures.iter().find(|cause| cause.value == Failure::NotStarted);
    assert_eq!((report.failed, not_started.map(|cause| cause.count)), (2, Some(1)), "{report}");
}

#[test]
fn an_impossible_rate_ends_and_accounts_for_every_slot() {
    let report = Server::tcp(drain).load("--rate 1000000 -d 100ms -c 4 -t 2 --timeout 2s");
    assert_eq!((report.failed, &report.failures[0].value), (100_000, &Failure::NotStarted));
    assert!(report.notes[0].contains("the server fell behind"), "{report}");
}

#[test]
fn the_side_that_limited_a_run_is_named() {
    let plan = Server::tcp(drain).plan("--rate 1000 -c 100");
    let judge = |quickest_us, change: fn(&mut report::Tally)| {
        let mut tally = report::Tally { starting_for: Duration::from_secs(1), ..report::Tally::new() };
        tally.total.record(quickest_us).unwrap();
        change(&mut tally);
        let report = Report::new(&plan, &tally, false);
        (report.bottleneck.unwrap_or_default(), report.notes.concat())
    };
    assert_eq!(judge(500, |_| {}), Default::default());
    assert!(judge(500, |tally| tally.busy = 1.0).0.contains("--threads"));
    assert!(
        judge(500, |tally| (tally.busy, tally.starting_for) = (1.0, Duration::ZERO)).0.contains("longer")
    );
    assert!(judge(500, |tally| tally.pause = Duration::from_secs(1)).0.contains("did not run for 1000 ms"));
    assert!(judge(200_000, |tally| tally.hit_limit = true).0.contains("--concurrency"));
    let (bottleneck, note) = judge(500, |tally| tally.hit_limit = true);
    assert!(bottleneck.is_empty() && note.contains("the server fell behind"), "{bottleneck}");
}

#[test]
fn no_success_outlasts_the_timeout_and_timeouts_count_against_a_percentile() {
    let server = Server::tls(false, |tls| {
        thread::sleep(Duration::from_millis(100));
        ok(tls);
    });
    let report = server.load("--rate 1000 -c 1 -n 60 --get / --timeout 2s");
    // The histogram keeps three digits.
    assert!(report.total_latency.as_ref().unwrap().max_us <= 2_002_000 && report.failed >= 39, "{report}");
    assert_eq!(server.args("--max-p50 1h --max-p99 1h").thresholds.missed(&report).len(), 2);
}

#[test]
fn a_close_on_the_client_s_certificate_is_no_success_and_opens_nothing() {
    let refusing = Server::tls(true, ok);
    // Passes on the server's first flight, and closes when the client's answer comes.
    let address = refusing.address;
    let silent = Server::tcp(move |mut client| {
        let (mut server, mut bytes) = (TcpStream::connect(address).unwrap(), [0; 4096]);
        let count = client.read(&mut bytes).unwrap();
        server.write_all(&bytes[..count]).unwrap();
        let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
        thread::spawn(move || std::io::copy(&mut from, &mut to));
        // More than the change_cipher_spec.
        client.read_exact(&mut bytes[..20]).unwrap();
        [client, server].iter().for_each(|socket| socket.shutdown(std::net::Shutdown::Write).unwrap());
    });
    for address in [silent.address, refusing.address] {
        let report = Plan { address, ..refusing.plan("-n 3 --idle 4") }.run().unwrap();
        let crowd = report.crowd.unwrap();
        assert_eq!(
            (report.succeeded, crowd.at_start, crowd.idle),
            (0, 0, Held { failed_to_open: 4, ..Held::default() })
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_server_that_has_died_and_not_been_reaped_has_no_figures() {
    let child =
        Arc::new(parking_lot::Mutex::new(std::process::Command::new("sleep").arg("60").spawn().unwrap()));
    let (pid, victim) = (child.lock().id(), child.clone());
    let server = Server::tls(false, move |tls| {
        victim.lock().kill().unwrap();
        while !std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") Z ") {
            thread::yield_now();
        }
        ok(tls);
    });
    let flags = format!("-n 1 --get / --server-pid {pid} --max-server-cpu 1h");
    let thresholds = server.args(&flags).thresholds;
    let report = server.load(&flags);
    assert!(report.server.is_none() && report.notes[0].contains("ended"), "{report}");
    assert_eq!((report.succeeded, thresholds.missed(&report).len()), (1, 1));
    child.lock().wait().unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn the_wait_for_a_straggler_is_no_part_of_the_server_s_busy_time() {
    let plan = Server::tcp(drain).plan(&format!("-n 1 --server-pid {}", std::process::id()));
    let (progress, (running, ended)) =
        (Progress { succeeded: 1.into(), ..Progress::default() }, mpsc::channel());
    thread::spawn(move || (thread::sleep(Duration::from_secs(2)), running));
    let start = std::time::Instant::now();
    let (busy_for, _) = observer::observe(&plan, &progress, start, &ended).busy_until.unwrap();
    assert!(busy_for < start.elapsed() / 2);
}

#[test]
fn a_crowd_is_held_through_the_run() {
    let crowd = Server::tls(false, ok).load("-n 2 --idle 70 --silent 3 --dripping 2").crowd.unwrap();
    let opened = |opened| Held { opened, ..Held::default() };
    assert_eq!((crowd.idle, crowd.silent, crowd.dripping), (opened(70), opened(3), opened(2)));
}

#[test]
fn a_dripping_client_sends_a_hello_and_comes_back_when_dropped() {
    let (seen, starts) = mpsc::channel();
    let server = Server::tcp(move |mut socket| {
        let mut start = [0; 6];
        socket.read_exact(&mut start).unwrap();
        seen.send(start).unwrap();
    });
    let crowd =
        Crowd::gather(&server.plan("--dripping 1 --drip-interval 1ms --reopen"), &AtomicBool::new(false));
    for _ in 0..2 {
        assert!(matches!(next(&starts), [22, 3, 1, _, _, 1]));
    }
    let held = crowd.unwrap().disperse().unwrap().dripping;
    assert!(held.opened >= 2 && held.dropped >= 1, "{held:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn no_port_is_left_in_time_wait() {
    let server = Server::tls(false, ok);
    let towards_server = format!(":{:04X} 06 ", server.address.port());
    let time_waits = || std::fs::read_to_string("/proc/net/tcp").unwrap().matches(&towards_server).count();
    let left_by_others = time_waits();
    for flags in ["", "--get /", "--send x --reply-bytes 1", "--idle 5 --silent 5"] {
        assert_eq!(server.load(&format!("-n 10 {flags}")).succeeded, 10);
    }
    assert!(time_waits() <= left_by_others);
}

#[cfg(target_os = "linux")]
#[test]
fn thresholds_judge_the_report() {
    let server = Server::tls(false, ok);
    let pid = format!("--server-pid {}", std::process::id());
    let mut report = server.load(&format!("-n 9 {pid}"));
    // The test server's threads end with their connections and take their CPU time with them.
    let usage = ServerUsage {
        cpu_seconds: 1.0,
        cores: 1.0,
        cpu_us_per_handshake: Some(200.0),
        bytes_per_held_connection: None,
    };
    report.server = Some(usage);
    report.failed = 1;
    let missed = |flags| server.args(&format!("{pid} {flags}")).thresholds.missed(&report).len();
    assert_eq!(missed("--min-rate 0 --max-p50 1h --max-p99 1h --max-failures 10% --max-server-cpu 200us"), 0);
    assert_eq!(
        missed("--min-rate 9999999 --max-p50 1us --max-p99 1us --max-failures 9% --max-server-cpu 199us"),
        5
    );
}

#[test]
fn bad_input_names_its_cause() {
    let server = Server::tls(false, ok);
    for (flags, complaint) in [
        ("--groups X25519MLKEM512", "choose from X25519MLKEM768, SecP256r1MLKEM768"),
        ("--groups X25519 --shares P-256", "not among the groups offered"),
        ("--groups X25519MLKEM768 --tls-version 1.2", "need TLS 1.3"),
        ("--cert-file missing.pem", "missing.pem"),
        ("--rate NaN", "the rate must be"),
        ("--timeout 0s", "above zero"),
        ("--get index.html", "must start with /"),
    ] {
        let error = server.args(flags).plan().unwrap_err();
        assert!(format!("{error:#}").contains(complaint), "{flags}: {error}");
        assert_eq!(error.is::<crate::Usage>(), !flags.contains("missing.pem"), "{flags}");
    }
    let stranger = Server::tls(false, ok);
    let error = command::first_that_answers("it", &server.plan(""), &[stranger.address]).unwrap_err();
    assert!(error.to_string().contains("--ca-file"), "{error}");
    let plain = Server::tcp(speak_http);
    let error = command::first_that_answers("it", &server.plan(""), &[plain.address]).unwrap_err();
    assert!(error.to_string().contains("does not speak TLS"), "{error}");
}

/// A server with a thread for each connection.
struct Server {
    address: SocketAddr,
    ca: Authority,
    ca_file: tempfile::NamedTempFile,
    stop: Arc<AtomicBool>,
}

type Tls = StreamOwned<ServerConnection, TcpStream>;

impl Server {
    fn tls(require_client: bool, serve: impl Fn(&mut Tls) + Send + Sync + 'static) -> Self {
        let ca = Authority::new().unwrap();
        let identity = ca.server(&["*.x.test".to_owned()], KeyType::P256).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(ca.identity().cert.clone()).unwrap();
        let provider = Arc::new(default_provider());
        let verifier = match require_client {
            true => {
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
            }
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![identity.cert.clone()], identity.key())
            .unwrap();
        config.ticketer = Ticketer::new().unwrap();
        let config = Arc::new(config);
        Self::start(ca, move |socket| {
            let mut tls = Tls::new(ServerConnection::new(config.clone()).unwrap(), socket);
            if tls.conn.complete_io(&mut tls.sock).is_ok() {
                serve(&mut tls);
                tls.conn.send_close_notify();
                let _ = tls.flush();
            }
        })
    }

    fn tcp(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        Self::start(Authority::new().unwrap(), serve)
    }

    fn start(ca: Authority, serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let stop = Arc::new(AtomicBool::new(false));
        let (stopped, serve) = (stop.clone(), Arc::new(serve));
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !stopped.load(Relaxed)) {
                let serve = serve.clone();
                let _ = socket.set_nodelay(true);
                thread::spawn(move || serve(socket));
            }
        });
        let ca_file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&ca_file, &ca.identity().cert_pem).unwrap();
        Self { address, ca, ca_file, stop }
    }

    fn load(&self, flags: &str) -> Report {
        self.plan(flags).run().unwrap()
    }

    fn plan(&self, flags: &str) -> Plan {
        self.args(flags).plan().unwrap().0
    }

    fn args(&self, flags: &str) -> Args {
        let line = format!("load {} --ca-file {} {flags}", self.address, self.ca_file.path().display());
        let command = Args::augment_args(clap::Command::new("load"));
        Args::from_arg_matches(&command.try_get_matches_from(line.split_whitespace()).unwrap()).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let _ = TcpStream::connect(self.address);
    }
}

fn ok(tls: &mut Tls) {
    answer(tls, OK);
}

fn answer(tls: &mut Tls, reply: &str) {
    if let Ok(1..) = tls.read(&mut [0; 1024]) {
        let _ = tls.write_all(reply.as_bytes());
    }
}

fn speak_http(mut socket: TcpStream) {
    socket.write_all(OK.as_bytes()).unwrap();
    drain(socket);
}

fn drain(mut socket: TcpStream) {
    let _ = std::io::copy(&mut socket, &mut std::io::sink());
}

fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(Duration::from_secs(30)).unwrap()
}

fn only<T: std::fmt::Debug>(items: &[Counted<T>]) -> &T {
    assert_eq!(items.len(), 1, "{items:?}");
    &items[0].value
}

const OK: &str = "HTTP/1.1 200 OK\r\n\r\nok";
