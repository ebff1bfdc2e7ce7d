//! Lines on their way to a file or a pipe. A thread of its own writes them, so that a stalled reader stalls no worker.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

#[derive(Clone)]
pub(crate) struct Sink(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    lost: &'static AtomicU64,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    next_output: Option<Output>,
    is_writing: bool,
    is_awaited: bool,
}

type Output = Box<dyn Write + Send>;

impl Sink {
    /// Lines gather for `delay`, which saves waking the thread for each. Those that are not written count in `lost`.
    pub(crate) fn start(
        output: impl Write + Send + 'static,
        delay: Duration,
        lost: &'static AtomicU64,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared { queue: Mutex::default(), changed: Condvar::new(), lost });
        let sink = Self(shared.clone());
        thread::Builder::new()
            .name("handclasp-log".into())
            .spawn(move || shared.write(Box::new(output), delay))?;
        Ok(sink)
    }

    /// Takes whole lines, and never waits.
    pub(crate) fn push(&self, lines: &[u8]) {
        let mut queue = self.0.queue.lock();
        if queue.lines.len() >= MOST_QUEUED {
            return self.0.lose(lines);
        }
        if queue.lines.is_empty() {
            self.0.changed.notify_all();
        }
        queue.lines.extend_from_slice(lines);
    }

    /// Has every line that is not yet being written go to `output`.
    pub(crate) fn redirect(&self, output: impl Write + Send + 'static) {
        self.0.queue.lock().next_output = Some(Box::new(output));
        self.0.changed.notify_all();
    }

    /// Waits, but not for long, until what is queued has been written.
    pub(crate) fn flush(&self) {
        let mut queue = self.0.queue.lock();
        queue.is_awaited = true;
        self.0.changed.notify_all();
        let is_behind = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
        self.0.changed.wait_while_until(&mut queue, is_behind, Instant::now() + PATIENCE);
    }
}

impl Shared {
    fn write(&self, mut output: Output, delay: Duration) {
        let (mut batch, mut is_torn) = (Vec::new(), false);
        loop {
            let mut queue = self.queue.lock();
            queue.is_writing = false;
            self.changed.notify_all();
            self.changed
                .wait_while(&mut queue, |queue| queue.lines.is_empty() && queue.next_output.is_none());
            self.changed.wait_while_for(&mut queue, |queue| !queue.is_awaited, delay);
            std::mem::swap(&mut queue.lines, &mut batch);
            queue.is_writing = true;
            let next = queue.next_output.take();
            drop(queue);
            if let Some(next) = next {
                (output, is_torn) = (next, false);
            }
            self.write_batch(&mut output, &batch, &mut is_torn);
            batch.clear();
        }
    }

    fn write_batch(&self, output: &mut Output, mut rest: &[u8], is_torn: &mut bool) {
        // Half a line, as a full disk leaves, must not spoil the next.
        if *is_torn && output.write_all(b"\n").is_err() {
            return self.lose(rest);
        }
        *is_torn = false;
        while !rest.is_empty() {
            let most = &rest[..rest.len().min(ATOMIC_WRITE)];
            let whole_lines =
                most.iter().rposition(|byte| *byte == b'\n').map_or(most, |last| &most[..=last]);
            match output.write(whole_lines) {
                Ok(count @ 1..) => (*is_torn, rest) = (rest[count - 1] != b'\n', &rest[count..]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                _ => return self.lose(rest),
            }
        }
    }

    fn lose(&self, lines: &[u8]) {
        self.lost.fetch_add(lines.iter().filter(|byte| **byte == b'\n').count() as u64, Relaxed);
    }
}

/// About 5,000 lines of the access log.
const MOST_QUEUED: usize = 2 << 20;
/// Linux's `PIPE_BUF`: no other writer of the same pipe comes between these bytes.
const ATOMIC_WRITE: usize = 4096;
const PATIENCE: Duration = Duration::from_millis(500);

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes so many more bytes.
    #[derive(Clone, Default)]
    struct Disk(Arc<Mutex<(Vec<u8>, usize)>>);

    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let (content, room) = &mut *self.0.lock();
            let count = content.write(&bytes[..bytes.len().min(*room)])?;
            *room -= count;
            if count == 0 { Err(ErrorKind::StorageFull.into()) } else { Ok(count) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_full_disk_costs_the_lines_that_are_counted_and_no_other() {
        static LOST: AtomicU64 = AtomicU64::new(0);
        let (disk, mut is_torn) = (Disk::default(), false);
        let shared = Shared { queue: Mutex::default(), changed: Condvar::new(), lost: &LOST };
        for (room, lines) in [(6, "one\ntwo\nthree\n"), (0, "four\n"), (99, "five\n")] {
            disk.0.lock().1 = room;
            shared.write_batch(&mut (Box::new(disk.clone()) as Output), lines.as_bytes(), &mut is_torn);
        }
        assert_eq!((&disk.0.lock().0[..], LOST.load(Relaxed)), (&b"one\ntw\nfive\n"[..], 3));
    }
}
