//! Which kernel serves, if any.

use std::sync::LazyLock;

use crate::kernel::Kernel;

/// The size from which a batch gains on aws-lc. With `None`, there is no kernel here and none does.
///
/// The first call makes the kernel's tables and tests it, which takes a few milliseconds.
pub fn smallest_batch() -> Option<usize> {
    Choice::get().map(|choice| choice.fewest_exchanges)
}

pub(super) struct Choice {
    pub(super) kernel: Kernel,
    /// With fewer than these in a vector, aws-lc is quicker.
    pub(super) fewest_exchanges: usize,
    /// The same for a whole batch, since most of the cost of one vector is the inversions, which all share.
    pub(super) fewest_signatures: usize,
    /// As for exchanges.
    pub(super) fewest_verifications: usize,
    /// Where keys and the fresh part of nonces come from.
    pub(super) draw: fn(&mut [u8]),
}

impl Choice {
    pub(super) fn get() -> Option<&'static Self> {
        static CHOICE: LazyLock<Option<Choice>> = LazyLock::new(|| Choice::best()?.tested());
        CHOICE.as_ref()
    }

    fn best() -> Option<Self> {
        // Unoptimised, the kernels are many times slower than aws-lc.
        if cfg!(debug_assertions) {
            return None;
        }
        let draw = crate::fill_random;
        // These thresholds are estimates, to be set by the `kernels` benchmark when it is turned on.
        let ifma = || Some(Self { kernel: Kernel::ifma()?, fewest_exchanges: 2, fewest_signatures: 4, fewest_verifications: 3, draw });
        let avx2 = || Some(Self { kernel: Kernel::avx2()?, fewest_exchanges: 3, fewest_signatures: 3, fewest_verifications: 3, draw });
        IFMA_HAS_BEEN_COMPARED.then(ifma).flatten().or_else(avx2)
    }

    pub(super) fn tested(self) -> Option<Self> {
        if self.kernel.passes_known_answers() {
            return Some(self);
        }
        tracing::error!(
            instructions = self.kernel.name,
            "the vector arithmetic failed its self-test, so aws-lc does all key work; suspect the CPU or the compiler"
        );
        None
    }
}

/// A kernel serves only once this crate's tests and its `timing` benchmark have passed on the real instructions.
const IFMA_HAS_BEEN_COMPARED: bool = false;
