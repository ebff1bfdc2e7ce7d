//! Key updates and records of awkward sizes, through `builtin:echo`.

use std::fs;
use std::io::{self, PipeWriter, Write};
use std::process::Command;

use handclasp::Version;
use handclasp_tests::serve::{Process, wait_until};
use handclasp_tests::tools;

use super::command_line::{gnutls_cli, old_openssl, s_client};
use super::{Door, Stage, Visit};

#[test]
fn openssl_updates_its_keys_and_ours() {
    for openssl in [old_openssl(), tools::openssl_with_ml_kem()].into_iter().flatten() {
        let stage = Stage::new();
        let command = s_client(&stage, &openssl, stage.visit(Door::Echo), "-msg -msgfile messages");
        let mut talk = Talk::new(&stage, command);
        talk.echo("before\n");
        // The capital asks us to update our key too.
        for (round, letter) in ["K", "k", "K"].into_iter().enumerate() {
            talk.say(&format!("{letter}\n"));
            wait_until("openssl updates", || talk.process.stderr().matches("KEYUPDATE").count() > round);
            talk.echo(&format!("after update {round}\n"));
        }
        talk.finish();
        let messages = fs::read_to_string(stage.site.path("messages")).unwrap();
        let updates = |arrow| {
            messages.lines().filter(|line| line.starts_with(arrow) && line.contains("KeyUpdate")).count()
        };
        assert_eq!((updates(">>>"), updates("<<<")), (3, 2), "{messages}");
    }
}

#[test]
fn gnutls_updates_its_keys_and_ours() {
    let Some(gnutls) = tools::program("gnutls-cli") else { return };
    let stage = Stage::new();
    let mut talk =
        Talk::new(&stage, gnutls_cli(&stage, &gnutls, stage.visit(Door::Echo), "--inline-commands"));
    talk.echo("before\n");
    talk.say("^rekey^\n");
    talk.echo("after\n");
    assert!(talk.finish().contains("Rekey was completed"));
}

#[test]
fn openssl_sends_small_and_padded_records_and_asks_for_small_ones() {
    let Some(openssl) = tools::openssl_with_ml_kem() else { return };
    let stage = Stage::new();
    for newest in [Version::Tls13, Version::Tls12] {
        for option in ["-max_send_frag 512", "-record_padding 16384", "-maxfraglen 512"] {
            let visit = Visit { newest, ..stage.visit(Door::Echo) };
            Talk::new(&stage, s_client(&stage, &openssl, visit, &format!("-brief -nocommands {option}")))
                .echo_much();
        }
    }
}

#[test]
fn gnutls_asks_for_a_record_size_limit() {
    let Some(gnutls) = tools::program("gnutls-cli") else { return };
    let stage = Stage::new();
    for newest in [Version::Tls13, Version::Tls12] {
        let visit = Visit { newest, ..stage.visit(Door::Echo) };
        let mut talk = Talk::new(&stage, gnutls_cli(&stage, &gnutls, visit, "--recordsize 512"));
        // Of each read from its input, gnutls-cli sends one record's worth and drops the rest.
        ["a", "b", "c"].into_iter().for_each(|letter| talk.echo(&(letter.repeat(511) + "\n")));
        talk.finish();
    }
}

#[test]
fn python_writes_on_each_side_of_a_full_record_and_closes_cleanly() {
    let Some(python) = tools::program("python3") else { return };
    let stage = Stage::new();
    stage.site.write("echo.py", include_str!("programs/echo.py"));
    let (Visit { port, ca, .. }, sizes) = (stage.visit(Door::Echo), "1 16383 16384 16385 32768 65537");
    for newest in [Version::Tls13.name(), Version::Tls12.name()] {
        let output = stage.output(stage.command(&python, &format!("echo.py {port} {ca} {newest} {sizes}")));
        assert_eq!(output, format!("{newest} {sizes} closed\n"));
    }
}

/// A client whose input the test types.
struct Talk {
    process: Process,
    input: PipeWriter,
}

impl Talk {
    fn new(stage: &Stage, command: Command) -> Self {
        let (reader, input) = io::pipe().unwrap();
        Self { process: stage.site.spawn_reading(command, reader), input }
    }

    fn say(&mut self, text: &str) {
        self.input.write_all(text.as_bytes()).unwrap();
    }

    fn echo(&mut self, text: &str) {
        self.say(text);
        wait_until("the text comes back", || self.process.stdout().contains(text));
    }

    /// Several records' worth, and less than a pipe holds, so that a stuck client cannot block the test.
    fn echo_much(mut self) {
        self.echo(&String::from_iter((0..8000).map(|line| format!("{line:06}\n"))));
        self.finish();
    }

    fn finish(self) -> String {
        let Self { mut process, input } = self;
        drop(input);
        assert!(process.wait().success());
        process.stdout() + &process.stderr()
    }
}
