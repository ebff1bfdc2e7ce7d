//! Acting at intervals through a long run, and judging the memory that was sampled so.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::site::Stage;
use crate::verdicts::Verdicts;

/// Calls `act` at the end of each whole `interval` in `length`, and says how often that was.
pub(crate) fn every(
    stage: &Stage,
    interval: Duration,
    length: Duration,
    mut act: impl FnMut(usize) -> Result<()>,
) -> Result<u32> {
    let (start, turns) = (Instant::now(), length.div_duration_f64(interval) as u32);
    for turn in 0..turns {
        thread::sleep((start + interval * (turn + 1)).saturating_duration_since(Instant::now()));
        stage.machine.check_interrupt()?;
        act(turn as usize)?;
    }
    Ok(turns)
}

pub(crate) fn check_memory(samples: &mut [u64], verdicts: &mut Verdicts) {
    let [_, early, _, late] = quarters(samples);
    verdicts.check(
        is_flat(early, late),
        format_args!(
            "memory: {:.2} MB in the second quarter, {:.2} MB in the last",
            early as f64 / 1e6,
            late as f64 / 1e6
        ),
    );
}

/// The median of each quarter of the samples.
fn quarters(samples: &mut [u64]) -> [u64; 4] {
    let size = samples.len() / 4;
    std::array::from_fn(|quarter| *samples[quarter * size..][..size].select_nth_unstable(size / 2).1)
}

/// Between the two lie some 150,000 connections in a full soak, so a leak of 8 bytes for each would show.
fn is_flat(early: u64, late: u64) -> bool {
    late <= early + 1_000_000
}

pub(crate) const SAMPLES: u32 = 200;
