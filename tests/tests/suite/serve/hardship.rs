//! `serve` when its output is blocked, its limits are tight or its input is huge.

use std::process::Command;

use handclasp_tests::serve::{Signal, inspect};
use serde_json::Value;

use handclasp_tests::wire::Reserved;

use super::*;

/// `handclasp serve` with these flags, after `prelude` in a shell.
fn after(site: &Site, prelude: &str, flags: &str) -> Process {
    in_shell(site, prelude, &format!("serve {flags}"))
}

fn in_shell(site: &Site, prelude: &str, arguments: &str) -> Process {
    let mut command = Command::new("sh");
    command.current_dir(site.path("")).args(["-c", &format!("{prelude}; exec \"$0\" {arguments}")]);
    command.arg(site.command(&[]).get_program());
    site.spawn(command)
}

fn port(address: impl std::fmt::Display, name: impl std::fmt::Display, listeners: &str) -> String {
    format!("  - {{name: '{name}', listen: '{address}', listeners: [{listeners}]}}\n")
}

const LISTENER: &str = "{certificates: [{cert_file: server.pem}]}";

#[test]
fn it_serves_stops_and_fails_as_usual_when_its_output_is_blocked() {
    let (site, _) = site();
    let (_unread, mut pipe) = io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    while pipe.write(&[0; 4096]).is_ok() {}
    let full_pipe = format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&pipe));
    for output in ["/dev/full", &full_pipe] {
        let (redirect, ports) = (format!("exec >{output} 2>&1"), [Reserved::new(), Reserved::new()]);
        let [address, admin] = ports.each_ref().map(|port| port.address);
        site.write("c.yaml", format!("ports:\n{}", port(address, "p", LISTENER)));
        let flags = format!("--config c.yaml --admin {admin} --log-level debug --access-log -");
        let mut server = after(&site, &redirect, &flags);
        wait_until("it serves", || inspect(&Client::default(), address, NAME).is_ok());
        if output == "/dev/full" {
            let is_counted = |page: String| !page.contains("handclasp_log_lines_skipped_total 0");
            wait_until("lost lines are counted", || is_counted(get(&mut tcp(admin), "/metrics").unwrap().1));
        }
        server.signal(Signal::TERM);
        assert_eq!(server.wait().code(), Some(0), "{output}");
        for format in ["text", "json"] {
            let flags = format!("--config absent.yaml --log-format {format}");
            assert_eq!(after(&site, &redirect, &flags).wait().code(), Some(1), "{output}");
        }
    }
}

#[test]
fn a_file_that_there_is_no_memory_for_is_refused_and_the_server_goes_on() {
    let ((site, _), good) = (site(), yaml("", "", ""));
    site.write("c.yaml", &good);
    let server = after(&site, "ulimit -v 1048576", "--config c.yaml --no-watch --workers 1").listening();
    for values in
        [format!("\n{}", "- abcde\n".repeat(3_600_000)), format!("[[{}]]", "abcdef, ".repeat(3_600_000))]
    {
        site.write("c.yaml", format!("{good}x-values: {values}"));
        server.reload();
        inspect(&Client::default(), server.address(), NAME).unwrap();
    }
    assert_eq!(server.stderr().matches("yaml_too_large").count(), 2);
}

#[test]
fn the_cap_on_connections_leaves_descriptors_for_every_port_and_worker() {
    let (site, _) = site();
    site.write(
        "c.yaml",
        format!("ports:\n{}", String::from_iter((0..300).map(|name| port("127.0.0.1:0", name, LISTENER)))),
    );
    let server =
        after(&site, "ulimit -n 700", "--config c.yaml --admin 127.0.0.1:0 --workers 40").listening();
    wait_until("the banner is whole", || server.stdout().contains("admin on"));
    let open = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count();
    let spare = 700 - open as i64 - server.metric("max_connections").unwrap() as i64;
    assert!((64..128).contains(&spare), "{spare}");
}

#[test]
fn ports_that_take_most_descriptors_leave_the_rest_to_clients_and_the_limit_is_named() {
    let (site, _) = site();
    let ports = String::from_iter((0..200).map(|name| port("127.0.0.1:0", name, LISTENER)));
    let backend = Backend::new();
    site.write(
        "c.yaml",
        format!("ports:\n{ports}").replace("server.pem}]", &format!("server.pem}}], {}", backend.key())),
    );
    let server = after(&site, "ulimit -n 290", "--config c.yaml --workers 2").listening();
    let _held = [(); 16].map(|()| {
        let (mut tls, mut upstream) = (open(&server), backend.accept());
        tls.write_all(b"in").unwrap();
        expect(&mut upstream, "in");
        (tls, upstream)
    });
    assert!(server.wait_for_log("few_descriptors").contains("290"));

    for (prelude, code, verdict) in [
        ("ulimit -n 200", 1, "failed: 1 error, 0 warnings"),
        ("ulimit -n 290", 0, "ok: 0 errors, 1 warning"),
        ("ulimit -n 1024; ulimit -Sn 200", 0, "ok: 0 errors, 0 warnings"),
    ] {
        let mut check = in_shell(&site, prelude, "check --config c.yaml");
        assert_eq!((check.wait().code(), check.stdout().lines().last()), (Some(code), Some(verdict)));
    }
    let mut starved = after(&site, "ulimit -n 200", "--config c.yaml --workers 2");
    assert_eq!(starved.wait().code(), Some(1));
    assert!(starved.stderr().contains("LimitNOFILE"), "{}", starved.stderr());
}

#[test]
fn what_was_sent_while_the_process_stood_still_is_not_taken_for_idling() {
    let ((site, _), backend, timeout) = (site(), Backend::new(), Duration::from_secs(3));
    let server = site.serve_yaml(&yaml("limits: {idle_timeout: 3s}", "", &backend.key()), &WITH_ADMIN);
    let mut pairs = [(); 5].map(|()| (open(&server), backend.accept()));
    server
        .await_metric(&format!(r#"backend_open_connections{{port="p",backend="{}"}}"#, backend.address()), 5);
    server.signal(Signal::STOP);
    wait_until("every thread stands still", || {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
        threads.all(|each| {
            std::fs::read_to_string(each.unwrap().path().join("stat")).is_ok_and(|it| it.contains(") T "))
        })
    });
    let (stopped, [(silent, _), others @ ..]) = (std::time::Instant::now(), &mut pairs);
    let (uploads, downloads) = others.split_at_mut(2);
    uploads.iter_mut().for_each(|(tls, _)| tls.write_all(b"up").unwrap());
    downloads.iter_mut().for_each(|(_, upstream)| upstream.write_all(b"down").unwrap());
    wait_until("all are overdue", || stopped.elapsed() > timeout);
    server.signal(Signal::CONT);
    uploads.iter_mut().for_each(|(_, upstream)| expect(upstream, "up"));
    downloads.iter_mut().for_each(|(tls, _)| expect(tls, "down"));
    assert_eq!(rest(silent).1, RESET);
}

#[test]
fn a_dense_file_takes_little_memory_for_each_value() {
    let (site, _) = site();
    let peak = |count| {
        let listeners = serde_json::json!([{"certificates": [{"cert_file": "server.pem"}]}]);
        let config = serde_json::json!({"x-a": [vec![1; count]], "ports": [{"listen": "127.0.0.1:0", "listeners": listeners}]});
        peak_megabytes(&site.serve_yaml(&config.to_string(), &["--no-watch", "--workers", "1"]))
    };
    let (empty, million) = (peak(0), peak(1_000_000));
    assert!(million < empty + 100, "{empty} MB, {million} MB");
}

#[test]
fn a_port_whose_address_was_busy_is_bound_once_that_is_free() {
    let ((site, _), Reserved { socket: _held, address }) = (site(), Reserved::new());
    let first = format!("ports:\n{}", port("127.0.0.1:0", "p", LISTENER));
    let server = site.serve_yaml(&first, &[&WITH_ADMIN[..], &["--no-watch"]].concat());
    let busy = TcpListener::bind(address).unwrap();
    site.write("handclasp.yaml", first + &port(address, "late", LISTENER));
    server.reload();
    server.await_metric(r#"diagnostics{severity="error"}"#, 1);
    drop(busy);
    wait_until("it serves there", || inspect(&Client::default(), address, NAME).is_ok());
    server.await_metric(r#"diagnostics{severity="error"}"#, 0);
}

#[test]
fn what_many_listeners_and_ports_share_is_held_once_and_the_status_is_bounded() {
    let (site, ca) = site();
    for number in 0..1000 {
        site.write_leaf(&format!("many/{number}.pem"), &ca.server(&[&format!("{number}.test")]));
    }
    site.write(
        "cas.crt",
        String::from_iter((0..1000).map(|number| Ca::new(&format!("CA {number}")).pem().to_owned())),
    );
    let serve = |count| {
        let listener = |number| {
            site.write_leaf(&format!("{number}.pem"), &ca.server(&[&format!("*.{number}.test")]));
            format!(
                "{{hostname: '*.{number}.test', certificates: [{{cert_file: {number}.pem}}, {{dir: many}}]}},"
            )
        };
        let validating = |number| {
            port("127.0.0.1:0", number, LISTENER)
                .replace("listeners", "client_validation: {ca_files: cas.crt}, listeners")
        };
        let listeners = String::from_iter((0..count).map(listener));
        let ports = port("127.0.0.1:0", "p", &listeners) + &String::from_iter((0..count).map(validating));
        let server =
            site.serve_yaml(&format!("ports:\n{ports}"), &[&WITH_ADMIN[..], &["--no-watch"]].concat());
        wait_until("the banner is whole", || server.stdout().contains("admin on"));
        server
    };
    let (one, hundred) = (serve(1), serve(100));
    let (alone, shared) = (peak_megabytes(&one), peak_megabytes(&hundred));
    let page = hundred.admin_get("/status").1;
    let after_status = peak_megabytes(&hundred);
    println!("{alone} MB, {shared} MB, {after_status} MB; {} bytes", page.len());
    assert!(
        shared < alone + 20 && after_status < shared + 20 && page.len() < 3 << 20,
        "{alone}, {shared}, {after_status}"
    );
    assert_eq!(page.parse::<Value>().unwrap()["truncated"], true);
}

fn peak_megabytes(server: &Process) -> u64 {
    peak_kilobytes(server).unwrap() >> 10
}
