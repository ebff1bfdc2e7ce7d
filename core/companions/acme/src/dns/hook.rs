//! The operator's program for DNS records. It gets no shell, no input, and limits on its time and its output.

use std::error::Error;
use std::ffi::OsString;
use std::process::Stdio;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use super::provider::DnsProvider;

/// The program and its first arguments.
pub(crate) struct Hook(pub(crate) Vec<OsString>);

#[async_trait]
impl DnsProvider for Hook {
    async fn add(&self, name: &str, value: &str) -> Result<(), Box<dyn Error + Send + Sync>> {
        self.run(["add", name, value]).await
    }

    async fn remove(&self, name: &str, value: &str) -> Result<(), Box<dyn Error + Send + Sync>> {
        self.run(["remove", name, value]).await
    }
}

impl Hook {
    async fn run(&self, arguments: [&str; 3]) -> Result<(), Box<dyn Error + Send + Sync>> {
        let (program, mut command) = (self.0[0].display(), Command::new(&self.0[0]));
        command
            .args(&self.0[1..])
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        #[cfg(unix)]
        command.process_group(0);
        let spawned = command.kill_on_drop(true).spawn();
        let Running(child) = &mut Running(spawned.map_err(|error| format!("cannot run {program}: {error}"))?);
        let (pipes, mut output, mut errors) =
            ((child.stdout.take(), child.stderr.take()), Vec::new(), Vec::new());
        // Its end counts, and not that of its pipes, which a helper that it leaves running may hold.
        let status = tokio::select! {
            biased;
            () = overflow(pipes.0, &mut output) => None,
            () = overflow(pipes.1, &mut errors) => None,
            status = child.wait() => Some(status?),
        };
        let said = [output, errors].concat();
        let said = String::from_utf8_lossy(said[said.len().saturating_sub(SHOWN)..].trim_ascii());
        match status {
            Some(status) if status.success() => Ok(()),
            Some(status) => {
                Err(format!("{program} ended with {status}, and its last words were: {said}").into())
            }
            None => Err(format!("{program} printed more than {MOST_OUTPUT} bytes, and last: {said}").into()),
        }
    }
}

/// Ends only if `pipe` gives too much.
async fn overflow(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let mut pipe = pipe.expect("it was piped");
    while kept.len() <= MOST_OUTPUT {
        if !matches!(pipe.read_buf(kept).await, Ok(1..)) {
            std::future::pending().await
        }
    }
}

/// If it is dropped before the hook has ended, all that the hook has started is killed.
struct Running(Child);

#[cfg(unix)]
impl Drop for Running {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        // It has none once it has been waited for, so this is never another's number.
        let group = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let _ = group.map(|group| kill_process_group(group, Signal::KILL));
    }
}

const MOST_OUTPUT: usize = 1 << 20;
const SHOWN: usize = 500;

#[cfg(all(test, unix))]
mod tests {
    use super::super::provider::{CHANGE_TIME, Record};
    use super::*;

    async fn fault(script: &str) -> String {
        let (record, hook) =
            (Record { name: "a; b".into(), value: "$(c)".into() }, ["sh", "-c", script, "hook"]);
        record
            .add(&Hook(hook.map(Into::into).into()))
            .await
            .err()
            .map(|fault| fault.message().into())
            .unwrap_or_default()
    }

    #[tokio::test]
    async fn a_hook_gets_its_arguments_as_they_are_and_its_last_words_are_shown() {
        let said = fault(r#"seq 2000; printf '<%s>' "$@" >&2; exit 3"#).await;
        assert!(
            said.contains("exit status: 3") && said.ends_with("<add><a; b><$(c)>") && said.len() < 1000,
            "{said}"
        );
    }

    #[tokio::test]
    async fn a_hook_may_leave_a_helper_running_but_not_print_without_end() {
        assert_eq!(fault("sleep 62 & echo done").await, "");
        assert!(fault("yes").await.contains("printed more than"));
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_hook_that_hangs_is_killed_with_what_it_started() {
        let note = tempfile::NamedTempFile::new().unwrap();
        let (script, pid) = (format!("sleep 600 & echo $! > {}; wait", note.path().display()), || {
            std::fs::read_to_string(&note).unwrap()
        });
        let (said, ()) = tokio::join!(fault(&script), async {
            while !pid().ends_with('\n') {
                tokio::task::yield_now().await;
            }
            tokio::time::pause();
        });
        assert!(said.contains("had not ended after 60 seconds"), "{said}");
        let is_alive =
            || std::fs::read(format!("/proc/{}/cmdline", pid().trim())).is_ok_and(|line| !line.is_empty());
        let end = std::time::Instant::now() + CHANGE_TIME;
        while is_alive() {
            assert!(std::time::Instant::now() < end);
            std::thread::yield_now();
        }
    }
}
