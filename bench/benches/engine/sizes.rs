//! How large the inputs are.

/// The sizes to run. A debug build only checks that the benchmarks work, so it leaves out the large ones.
pub(crate) fn sizes<const N: usize>(all: [usize; N]) -> impl Iterator<Item = usize> {
    all.into_iter().filter(|size| !cfg!(debug_assertions) || *size <= 1000)
}
