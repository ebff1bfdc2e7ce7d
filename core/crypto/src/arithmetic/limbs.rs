//! Numbers as limbs of some radix, least significant first, whatever their field.

use crate::lanes::{Lanes, MOST_LANES};

/// A 256-bit number, least significant word first.
pub(super) type Words<T> = [T; 4];

/// A number from each job, as little-endian bytes. Lanes with no job get zero.
#[inline(always)]
pub(super) fn load<V: Lanes, J>(jobs: &[J], number: impl Fn(&J) -> [u8; 32]) -> Words<V> {
    let mut words = [[0; MOST_LANES]; 4];
    for (lane, job) in jobs.iter().enumerate() {
        for (word, bytes) in words.iter_mut().zip(number(job).as_chunks().0) {
            word[lane] = u64::from_le_bytes(*bytes);
        }
    }
    [V::load(&words[0]), V::load(&words[1]), V::load(&words[2]), V::load(&words[3])]
}

/// Gives each job its number, as little-endian bytes.
#[inline(always)]
pub(super) fn store<V: Lanes, J>(words: Words<V>, jobs: &mut [J], give: impl Fn(&mut J, [u8; 32])) {
    let words = [words[0].store(), words[1].store(), words[2].store(), words[3].store()];
    for (lane, job) in jobs.iter_mut().enumerate() {
        let mut number = [0; 32];
        for (word, bytes) in words.iter().zip(number.as_chunks_mut().0) {
            *bytes = word[lane].to_le_bytes();
        }
        give(job, number);
    }
}

/// So many bits from `at` on, which is below 256. Those past the end are zero.
#[inline(always)]
pub(super) fn bits<V: Lanes>(words: &Words<V>, at: u32, count: u32) -> V {
    let (word, shift) = (at as usize / 64, at % 64);
    let low = words[word].shr(shift).low_bits(count);
    match words.get(word + 1) {
        Some(next) if shift + count > 64 => low.add(next.low_bits(shift + count - 64).shl(64 - shift)),
        _ => low,
    }
}

#[inline(always)]
pub(super) fn from_words<V: Lanes>(words: &Words<V>, radix: u32) -> V::Limbs {
    let mut limbs = zero::<V>();
    each_limb!(i in 0..V::LIMBS => limbs[i] = bits(words, i as u32 * radix, radix));
    limbs
}

/// For limbs that are within their radix. Bits past the 256th are dropped.
#[inline(always)]
pub(super) fn to_words<V: Lanes>(limbs: &V::Limbs, radix: u32) -> Words<V> {
    let mut words = [V::splat(0); 4];
    each_limb!(i in 0..V::LIMBS => {
        let (word, shift) = (i * radix as usize / 64, i as u32 * radix % 64);
        limbs[i].assume_at_most((1 << radix) - 1);
        words[word] = words[word].add(limbs[i].low_bits(radix.min(64 - shift)).shl(shift));
        if shift + radix > 64 && word < 3 {
            words[word + 1] = limbs[i].shr(64 - shift);
        }
    });
    words
}

/// The limbs of a constant, for any number of them up to nine.
pub(super) const fn split(words: Words<u64>, radix: u32) -> [u64; 9] {
    let (mut limbs, mut bit) = ([0; 9], 0);
    while bit < 256 {
        limbs[bit / radix as usize] |= (words[bit / 64] >> (bit % 64) & 1) << (bit % radix as usize);
        bit += 1;
    }
    limbs
}

#[inline(always)]
pub(super) fn splat<V: Lanes>(constant: &[u64; 9]) -> V::Limbs {
    let mut limbs = zero::<V>();
    each_limb!(i in 0..V::LIMBS => limbs[i] = V::splat(constant[i]));
    limbs
}

#[inline(always)]
pub(super) fn zero<V: Lanes>() -> V::Limbs {
    V::splat(0).repeat()
}

#[inline(always)]
pub(super) fn add<V: Lanes>(a: &V::Limbs, b: &V::Limbs) -> V::Limbs {
    let mut sum = *a;
    each_limb!(i in 0..V::LIMBS => sum[i] = a[i].add(b[i]));
    sum
}

/// `a + bias - b`, where each limb of `bias` is at least that of `b`.
#[inline(always)]
pub(super) fn sub<V: Lanes>(a: &V::Limbs, bias: &[u64; 9], b: &V::Limbs) -> V::Limbs {
    let mut difference = *a;
    each_limb!(i in 0..V::LIMBS => difference[i] = a[i].add(V::splat(bias[i])).sub(b[i]));
    difference
}

#[inline(always)]
pub(super) fn select<V: Lanes>(mask: V::Mask, yes: &V::Limbs, no: &V::Limbs) -> V::Limbs {
    let mut chosen = *no;
    each_limb!(i in 0..V::LIMBS => chosen[i] = V::select(mask, yes[i], no[i]));
    chosen
}

/// Whether every limb is zero.
#[inline(always)]
pub(super) fn is_zero<V: Lanes>(limbs: &V::Limbs) -> V::Mask {
    let mut sum = limbs[0];
    each_limb!(i in 1..V::LIMBS => sum = sum.add(limbs[i]));
    sum.is_zero()
}

/// Moves what limb `i` has over its radix into the next.
#[inline(always)]
pub(super) fn carry_one<V: Lanes>(limbs: &mut V::Limbs, i: usize, radix: u32) {
    limbs[i + 1] = limbs[i + 1].add(limbs[i].shr(radix));
    limbs[i] = limbs[i].low_bits(radix);
}

/// Brings every limb but the top one within its radix.
#[inline(always)]
pub(super) fn carry<V: Lanes>(mut limbs: V::Limbs, radix: u32) -> V::Limbs {
    each_limb!(i in 0..V::LIMBS - 1 => carry_one::<V>(&mut limbs, i, radix));
    limbs
}

/// A product before any reduction: for each `k`, the sums of the two parts of `a[i] * b[k - i]`.
pub(super) struct Columns<V> {
    pub(super) low: [V; 18],
    /// At `k + 1`. All zero with a narrow multiplier.
    pub(super) high: [V; 18],
}

impl<V: Lanes> Columns<V> {
    #[inline(always)]
    pub(super) fn product(a: &V::Limbs, b: &V::Limbs) -> Self {
        let mut columns = Self::zero();
        columns.add_product(a, b);
        columns
    }

    #[inline(always)]
    pub(super) fn add_product(&mut self, a: &V::Limbs, b: &V::Limbs) {
        each_limb!(i in 0..V::LIMBS => self.add_row(i, a[i], b, 0));
    }

    /// Each product of two different limbs is made once, and counted twice.
    #[inline(always)]
    pub(super) fn square(a: &V::Limbs) -> Self {
        let mut columns = Self::zero();
        if V::WIDE {
            // A doubled limb would not fit the multiplier.
            columns.double_and_add_square(a);
        } else {
            each_limb!(i in 0..V::LIMBS => {
                columns.add(2 * i, a[i], a[i]);
                columns.add_row(i, a[i].shl(1), a, i + 1);
            });
        }
        columns
    }

    /// For a wide multiplier.
    #[inline(always)]
    pub(super) fn double_and_add_square(&mut self, a: &V::Limbs) {
        each_limb!(i in 0..V::LIMBS => self.add_row(i, a[i], a, i + 1));
        self.double();
        each_limb!(i in 0..V::LIMBS => self.add(2 * i, a[i], a[i]));
    }

    /// For a wide multiplier.
    #[inline(always)]
    pub(super) fn double(&mut self) {
        each_limb!(k in 0..2 * V::LIMBS - 1 => {
            self.low[k] = self.low[k].shl(1);
            self.high[k + 1] = self.high[k + 1].shl(1);
        });
    }

    #[inline(always)]
    pub(super) fn zero() -> Self {
        Self { low: [V::splat(0); 18], high: [V::splat(0); 18] }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, k: usize, a: V, b: V) {
        self.low[k] = self.low[k].add_low(a, b);
        self.high[k + 1] = self.high[k + 1].add_high(a, b);
    }

    #[inline(always)]
    pub(super) fn add_row(&mut self, i: usize, factor: V, b: &V::Limbs, from: usize) {
        each_limb!(j in from..V::LIMBS => self.add(i + j, factor, b[j]));
    }
}
