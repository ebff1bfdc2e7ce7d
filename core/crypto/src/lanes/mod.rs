//! A vector of 64-bit lanes, each of which works for another handshake.
//!
//! The arithmetic is written once over [`Lanes`]. No operation lets one lane see another, and none turns a lane into
//! a `bool` or an address. Only [`Lanes::store`] gives values back, and it is called on finished results alone.
//! An RSA signature takes two lanes, and is put together from the result of each.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(test)]
pub(crate) mod bounds;
#[cfg(target_arch = "x86_64")]
pub(crate) mod ifma;
#[cfg(any(test, feature = "unstable-internals"))]
pub(crate) mod plain;

use std::ops::IndexMut;

/// No operation may wrap, and none may be given more bits than it takes. `bounds` proves both.
pub(crate) trait Lanes: Copy + 'static {
    const COUNT: usize;
    /// How many limbs a 256-bit number takes: 5 where the multiplier takes 52 bits, and 9 where it takes 32.
    const LIMBS: usize;
    const WIDE: bool = Self::LIMBS == 5;

    /// An array of [`Lanes::LIMBS`] vectors.
    type Limbs: Copy + IndexMut<usize, Output = Self>;
    /// A yes or a no for each lane.
    type Mask: Copy;
    /// Sixteen limbs to choose from.
    type Row: Copy + Send + Sync;

    fn splat(value: u64) -> Self;
    fn repeat(self) -> Self::Limbs;
    /// Takes the first [`Lanes::COUNT`] values.
    fn load(values: &[u64; MOST_LANES]) -> Self;
    fn store(self) -> [u64; MOST_LANES];

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn low_bits(self, count: u32) -> Self;
    fn shl(self, count: u32) -> Self;
    fn shr(self, count: u32) -> Self;

    /// Adds the low 52 bits of `a * b`, or all of it if the multiplier is narrow.
    fn add_low(self, a: Self, b: Self) -> Self;
    /// Adds what [`Lanes::add_low`] leaves out, shifted down.
    fn add_high(self, a: Self, b: Self) -> Self;

    fn is_zero(self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    fn row(limbs: [u64; 16]) -> Self::Row;
    /// Reads all of `row`, whatever the index.
    fn lookup(row: &Self::Row, index: Self) -> Self;

    /// States what the code that follows relies on, for `bounds` to prove.
    #[inline(always)]
    fn assume_at_most(self, _limit: u64) {}

    /// Runs `body` as a function that may use these instructions. Mark it, and all that it calls, `#[inline(always)]`.
    #[inline(always)]
    fn call<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
}

/// Code that can be made for any [`Lanes`]. It is the only way to reach a vector type that needs a CPU's support.
pub(crate) trait WithLanes {
    type Output;

    fn with<V: Lanes>(self) -> Self::Output;
}

pub(crate) const MOST_LANES: usize = 8;
