//! Four lanes, with a 32-bit multiplier.

#![expect(unsafe_code, reason = "vector instructions")]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Lanes, MOST_LANES, WithLanes};

/// Proof that the CPU has AVX2.
#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        is_x86_feature_detected!("avx2").then_some(Self(()))
    }

    pub(crate) fn run<W: WithLanes>(self, code: W) -> W::Output {
        code.with::<Vector>()
    }
}

/// Private, so that only [`Avx2::run`] can give it to other code.
#[derive(Clone, Copy)]
struct Vector(__m256i);

macro_rules! avx2 {
    ($instructions:expr) => {
        // SAFETY: code that names `Vector` was reached through an `Avx2`. Nothing here touches memory.
        unsafe { $instructions }
    };
}

impl Lanes for Vector {
    const COUNT: usize = 4;
    const LIMBS: usize = 9;

    type Limbs = [Self; 9];
    type Mask = Self;
    type Row = [__m256i; 2];

    #[inline(always)]
    fn splat(value: u64) -> Self {
        Self(avx2!(_mm256_set1_epi64x(value as i64)))
    }

    #[inline(always)]
    fn repeat(self) -> [Self; 9] {
        [self; 9]
    }

    #[inline(always)]
    fn load(&[a, b, c, d, ..]: &[u64; MOST_LANES]) -> Self {
        // SAFETY: both are plain bits.
        Self(unsafe { transmute::<[u64; 4], __m256i>([a, b, c, d]) })
    }

    #[inline(always)]
    fn store(self) -> [u64; MOST_LANES] {
        // SAFETY: both are plain bits.
        let [a, b, c, d] = unsafe { transmute::<__m256i, [u64; 4]>(self.0) };
        [a, b, c, d, 0, 0, 0, 0]
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(avx2!(_mm256_add_epi64(self.0, other.0)))
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(avx2!(_mm256_sub_epi64(self.0, other.0)))
    }

    #[inline(always)]
    fn low_bits(self, count: u32) -> Self {
        let mask = Self::splat((1 << count) - 1);
        Self(avx2!(_mm256_and_si256(self.0, mask.0)))
    }

    #[inline(always)]
    fn shl(self, count: u32) -> Self {
        Self(avx2!(_mm256_sll_epi64(self.0, _mm_cvtsi32_si128(count as i32))))
    }

    #[inline(always)]
    fn shr(self, count: u32) -> Self {
        Self(avx2!(_mm256_srl_epi64(self.0, _mm_cvtsi32_si128(count as i32))))
    }

    #[inline(always)]
    fn add_low(self, a: Self, b: Self) -> Self {
        Self(avx2!(multiply_add(self.0, a.0, b.0)))
    }

    #[inline(always)]
    fn add_high(self, _: Self, _: Self) -> Self {
        self
    }

    #[inline(always)]
    fn is_zero(self) -> Self {
        Self(avx2!(opaque(_mm256_cmpeq_epi64(self.0, _mm256_setzero_si256()))))
    }

    #[inline(always)]
    fn select(mask: Self, yes: Self, no: Self) -> Self {
        Self(avx2!(_mm256_blendv_epi8(no.0, yes.0, mask.0)))
    }

    fn row(limbs: [u64; 16]) -> Self::Row {
        let narrow = limbs.map(|limb| u32::try_from(limb).expect("a limb fits the multiplier"));
        // SAFETY: both are plain bits.
        unsafe { transmute::<[u32; 16], Self::Row>(narrow) }
    }

    #[inline(always)]
    fn lookup(&[first, second]: &Self::Row, index: Self) -> Self {
        let first = Self(avx2!(_mm256_permutevar8x32_epi32(first, index.0)));
        let second = Self(avx2!(_mm256_permutevar8x32_epi32(second, index.0)));
        Self::select(index.shr(3).is_zero(), first, second).low_bits(32)
    }

    #[inline(always)]
    fn call<R>(body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2")]
        fn with_instructions<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: code that names `Vector` was reached through an `Avx2`.
        unsafe { with_instructions(body) }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn multiply_add(sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
    opaque(_mm256_add_epi64(sum, _mm256_mul_epu32(a, b)))
}

/// Hides a value from the optimiser, which would reorder sums until every product is spilled, and could reason about masks.
#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut value: __m256i) -> __m256i {
    // SAFETY: it is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) value, options(pure, nomem, nostack, preserves_flags))
    };
    value
}
