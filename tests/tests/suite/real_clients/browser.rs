//! Headless Chromium, with a home of its own and no way to reach anything but the server.

use std::fs;

use handclasp::Version;
use handclasp_tests::tools;
use serde_json::json;

use super::{Again, Expected, NAME, Stage, Visit, banner, release, stdout};

#[test]
fn chromium() {
    let nss = |name| tools::program_where(name, "the NSS tools", "-H", |_| true);
    let programs =
        (tools::program("chromium"), nss("certutil"), nss("pk12util"), tools::openssl_with_ml_kem());
    let (Some(chromium), Some(certutil), Some(pk12util), Some(openssl)) = programs else { return };
    let stage = Stage::new();
    let hybrid = release(&banner(&chromium, "--version")) >= [131, 0];
    stage.audition(Expected { hybrid, again: Again::NotMade }, |Visit { port, ca, identity, newest }| {
        let folder = tempfile::tempdir().unwrap();
        let (home, url) = (folder.path(), format!("https://{NAME}:{port}"));
        let in_database = |program, arguments: &str| {
            stdout(stage.command(program, arguments).arg("-d").arg(home.join(".pki/nssdb")));
        };
        fs::create_dir_all(home.join(".pki/nssdb")).unwrap();
        in_database(&certutil, "-N --empty-password");
        in_database(&certutil, &format!("-A -n ca -t C,, -i {ca}"));
        if let Some(file) = identity {
            stdout(
                &mut stage.command(
                    &openssl,
                    &format!("pkcs12 -export -in {file} -out identity.p12 -passout pass:x"),
                ),
            );
            in_database(&pk12util, "-i identity.p12 -W x");
        }
        // Nobody is there to pick a certificate from the dialog.
        let choice = json!({format!("{url},*"): {"setting": {"filters": [{}]}}});
        let preferences =
            json!({"profile": {"content_settings": {"exceptions": {"auto_select_certificate": choice}}}});
        fs::create_dir_all(home.join("profile/Default")).unwrap();
        fs::write(home.join("profile/Default/Preferences"), preferences.to_string()).unwrap();

        let mut command = stage.command(&chromium, FLAGS);
        command.env("HOME", home).env("TMPDIR", home);
        for variable in ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"] {
            command.env_remove(variable);
        }
        command.arg(format!("--user-data-dir={}", home.join("profile").display()));
        command.arg(format!("--host-resolver-rules=MAP {NAME} 127.0.0.1, MAP * ~NOTFOUND"));
        command.args((newest == Version::Tls12).then_some("--ssl-version-max=tls1.2"));
        // Its sandbox refuses to start as root.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox")).arg(url);
        stage.output(command)
    });
}

const FLAGS: &str = "--headless --dump-dom --no-first-run --no-proxy-server --password-store=basic --disable-gpu \
                     --disable-quic --disable-background-networking --disable-component-update --disable-sync";
