//! A PostgreSQL server on a Unix socket in a folder of its own.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::serve::{Process, Signal, Site};
use crate::tools::program;

#[derive(Debug)]
pub struct Postgres {
    site: Site,
    programs: PathBuf,
    server: Option<Process>,
}

impl Postgres {
    /// None if it is not installed.
    pub fn start() -> Option<Self> {
        // Debian keeps it off the path.
        let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let debian = debian.map(|version| version.path().join("bin/initdb")).find(|path| path.is_file());
        let programs = debian.or_else(|| program("initdb"))?.parent()?.to_owned();
        let mut this = Self { site: Site::new(), programs, server: None };
        chown(this.site.path(""), user(), None).unwrap();
        let mut init = this.run("initdb", "--no-sync --auth=trust --username=test --no-locale");
        assert!(init.wait().success(), "{}", init.stderr());
        this.restart();
        Some(this)
    }

    pub fn connection_string(&self) -> String {
        format!("host={} user=test dbname=postgres", self.site.path("").display())
    }

    pub fn restart(&mut self) {
        self.stop();
        let server =
            self.run("postgres", &format!("-F --listen_addresses= -k{}", self.site.path("").display()));
        server.wait_for_log("ready to accept connections");
        self.server = Some(server.quiet());
    }

    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.signal(Signal::INT);
            server.wait();
        }
    }

    fn run(&self, name: &str, arguments: &str) -> Process {
        let mut command = Command::new(self.programs.join(name));
        command
            .args(arguments.split(' '))
            .env("PGDATA", self.site.path("data"))
            .current_dir(self.site.path(""));
        user().into_iter().for_each(|user| _ = command.uid(user));
        self.site.spawn(command)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

/// It refuses to run as root, and then gets `nobody`.
fn user() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(65534)
}
