//! Backends by name. The process gets a file of hosts for itself, and asks no name server.

use std::process::Command;

use handclasp_tests::tools;

use super::*;

/// `serve` on `c.yaml`, with the site's `hosts` as its only source of names.
fn with_own_hosts(site: &Site) -> Option<Process> {
    let unshare = tools::program("unshare")?;
    // Many containers forbid it, also in CI.
    if !Command::new(&unshare).args(["-rm", "true"]).output().unwrap().status.success() {
        io::stderr().write_all(b"SKIPPED a test of backends by name: needs a mount namespace\n").unwrap();
        return None;
    }
    site.write("nsswitch.conf", "hosts: files\n");
    let line = "mount --bind nsswitch.conf /etc/nsswitch.conf && mount --bind hosts /etc/hosts && \
                exec \"$0\" serve --config c.yaml --admin 127.0.0.1:0 --workers 2";
    let mut command = Command::new(unshare);
    command.args(["-rm", "sh", "-c", line]).arg(site.command(&[]).get_program()).current_dir(site.path(""));
    Some(site.spawn(command).listening())
}

#[test]
fn the_resolver_is_given_the_dot_that_makes_a_name_absolute() {
    let ((site, _), backend) = (site(), Backend::new());
    site.write("hosts", "127.0.0.1 app.test.\n127.0.0.2 app.test\n");
    site.write("c.yaml", yaml("", "", &format!("backend: 'App.test.:{}'", backend.address().port())));
    let Some(server) = with_own_hosts(&site) else { return };
    let mut tls = open(&server);
    tls.write_all(b"found").unwrap();
    expect(&mut backend.accept(), "found");
}

#[test]
fn the_dot_is_no_part_of_the_name_that_a_backend_must_prove() {
    let (site, _) = site();
    site.write("c.yaml", yaml("", "", "backend: 'app.test.:443', backend_tls: {ca_file: ca.crt}"));
    let report: serde_json::Value = site.run(&["check", "--config", "c.yaml", "--json"]).1.parse().unwrap();
    let backend = &report["ports"][0]["listeners"][0]["backends"][0];
    assert_eq!([&backend["address"], &backend["tls"]["server_name"]], ["app.test.:443", "app.test"]);
}

#[test]
fn a_resolver_that_hangs_holds_few_threads_however_many_names_there_are() {
    let ((site, _), good) = (site(), Backend::new());
    // Opening it blocks, since no one writes.
    assert!(Command::new("mkfifo").arg(site.path("hosts")).status().unwrap().success());
    let names = String::from_iter(
        (0..200).map(|number| format!("{{address: 'n{number}.test:1', weight: 100000}}, ")),
    );
    let backends = format!("backends: [{names}'{}']", good.address());
    site.write("c.yaml", yaml("limits: {connect_timeout: 20ms}", "", &backends));
    let Some(server) = with_own_hosts(&site) else { return };
    let _clients = [(); 40].map(|()| open(&server));
    let series = |line: &&str| line.starts_with("handclasp_backend_up{") && line.contains(".test:1");
    wait_until("most names have been asked for", || {
        server.admin_get("/metrics").1.lines().filter(series).count() > 100
    });
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().count();
    assert!(threads < 60, "{threads}");
}
