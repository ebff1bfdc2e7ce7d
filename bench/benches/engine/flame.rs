//! Flame graphs, and keeping the client's work out of both them and the timings.

use std::fs::{self, File};
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use criterion::profiler::Profiler;
use pprof::ProfilerGuard;

/// pprof's own glue is for an older criterion.
#[derive(Default)]
pub(crate) struct Flame(Option<ProfilerGuard<'static>>);

impl Profiler for Flame {
    fn start_profiling(&mut self, _: &str, _: &Path) {
        self.0 = Some(ProfilerGuard::new(997).expect("the profiler starts"));
    }

    fn stop_profiling(&mut self, _: &str, folder: &Path) {
        let mut report = self.0.take().expect("it was started").report().build().expect("a profile");
        report
            .data
            .retain(|stack, _| !stack.frames.iter().flatten().any(|frame| frame.name().contains("aside")));
        let path = folder.join("flamegraph.svg");
        let file = fs::create_dir_all(folder).and_then(|()| File::create(&path));
        report.flamegraph(file.expect("a file for the flame graph")).expect("a flame graph");
        println!("\nwrote {}", path.display());
    }
}

/// Runs work that is not the server's. Flame graphs leave out the samples taken within it.
#[inline(never)]
pub(crate) fn aside<T>(work: impl FnOnce() -> T) -> T {
    // Not a tail call, so that this frame stays on the stack.
    black_box(work())
}

/// Runs work that is the server's, and adds its time to `total`.
pub(crate) fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = black_box(work());
    *total += start.elapsed();
    outcome
}
