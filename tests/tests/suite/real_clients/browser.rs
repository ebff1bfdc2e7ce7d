//! Headless Chromium, with a home of its own and no way to reach anything but the server.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use handclasp::Version;
use handclasp_tests::serve::Site;
use handclasp_tests::tools;
use serde_json::json;

use super::{Again, Expected, NAME, Stage, Visit, banner, release, stdout};

#[test]
fn chromium() {
    let Some(chromium) = Chromium::find() else { return };
    let stage = Stage::new();
    let hybrid = release(&banner(&chromium.program, "--version")) >= [131, 0];
    stage.audition(Expected { hybrid, again: Again::NotMade }, |Visit { port, ca, identity, newest }| {
        let home = tempfile::tempdir().unwrap();
        let mut command = chromium.visit(&stage.site, home.path(), &format!("{NAME}:{port}"), ca, identity);
        command.arg("--disable-quic").args((newest == Version::Tls12).then_some("--ssl-version-max=tls1.2"));
        stage.output(command)
    });
}

/// The browser, and what sets up its store of certificates.
pub(crate) struct Chromium {
    program: PathBuf,
    certutil: PathBuf,
    pk12util: PathBuf,
    openssl: PathBuf,
}

impl Chromium {
    pub(crate) fn find() -> Option<Self> {
        let nss = |name| tools::program_where(name, "the NSS tools", "-H", |_| true);
        let (program, openssl) = (tools::program("chromium")?, tools::openssl_with_ml_kem()?);
        Some(Self { program, certutil: nss("certutil")?, pk12util: nss("pk12util")?, openssl })
    }

    /// The command that prints the page of `origin` on loopback. `ca` and `identity` are files of `site`.
    pub(crate) fn visit(
        &self,
        site: &Site,
        home: &Path,
        origin: &str,
        ca: &str,
        identity: Option<&str>,
    ) -> Command {
        let (url, command) = (format!("https://{origin}"), |program: &Path, arguments: &str| {
            let mut command = Command::new(program);
            command.current_dir(site.path("")).args(arguments.split_whitespace());
            command
        });
        let in_database = |program, arguments: &str| {
            stdout(command(program, arguments).arg("-d").arg(home.join(".pki/nssdb")));
        };
        fs::create_dir_all(home.join(".pki/nssdb")).unwrap();
        in_database(&self.certutil, "-N --empty-password");
        in_database(&self.certutil, &format!("-A -n ca -t C,, -i {ca}"));
        if let Some(file) = identity {
            stdout(&mut command(
                &self.openssl,
                &format!("pkcs12 -export -in {file} -out identity.p12 -passout pass:x"),
            ));
            in_database(&self.pk12util, "-i identity.p12 -W x");
        }
        // Nobody is there to pick a certificate from the dialog.
        let choice = json!({format!("{url},*"): {"setting": {"filters": [{}]}}});
        let preferences =
            json!({"profile": {"content_settings": {"exceptions": {"auto_select_certificate": choice}}}});
        fs::create_dir_all(home.join("profile/Default")).unwrap();
        fs::write(home.join("profile/Default/Preferences"), preferences.to_string()).unwrap();

        let mut command = command(&self.program, FLAGS);
        command.env("HOME", home).env("TMPDIR", home);
        for variable in ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"] {
            command.env_remove(variable);
        }
        command.arg(format!("--user-data-dir={}", home.join("profile").display()));
        command.arg(format!("--host-resolver-rules=MAP {NAME} 127.0.0.1, MAP * ~NOTFOUND"));
        // Its sandbox refuses to start as root.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox")).arg(url);
        command
    }
}

const FLAGS: &str = "--headless --dump-dom --no-first-run --no-proxy-server --password-store=basic --disable-gpu \
                     --disable-background-networking --disable-component-update --disable-sync";
