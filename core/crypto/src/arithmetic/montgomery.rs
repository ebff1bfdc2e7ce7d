//! The two fields of P-256, in five limbs of 52 bits or nine of 29.
//!
//! A product is divided by R, which is 2^260 or 2^261. So a number stands for itself over R, unless it is said to
//! be plain. Limbs are always carried, and a value may be a few times its modulus.

use std::marker::PhantomData;

use super::field::{Field, multiplication};
use super::limbs::{self, Columns, Words};
use crate::lanes::Lanes;

/// An odd number just below 2^256.
pub(super) trait Modulus: Copy {
    const WORDS: Words<u64>;
}

/// That of the coordinates: 2^256 - 2^224 + 2^192 + 2^96 - 1.
#[derive(Clone, Copy)]
pub(super) struct Prime;

impl Modulus for Prime {
    const WORDS: Words<u64> = [u64::MAX, 0xffffffff, 0, 0xffffffff00000001];
}

/// That of the scalars.
#[derive(Clone, Copy)]
pub(super) struct Order;

impl Modulus for Order {
    const WORDS: Words<u64> = [0xf3b9cac2fc632551, 0xbce6faada7179e84, u64::MAX, 0xffffffff00000000];
}

#[derive(Clone, Copy)]
pub(super) struct Residue<V: Lanes, M>(pub(super) V::Limbs, PhantomData<M>);

impl<V: Lanes, M: Modulus> Residue<V, M> {
    const RADIX: u32 = if V::WIDE { 52 } else { 29 };
    const TOP: usize = V::LIMBS - 1;
    const R_BITS: u32 = Self::RADIX * V::LIMBS as u32;
    const MODULUS: [u64; 9] = limbs::split(M::WORDS, Self::RADIX);
    /// Minus the inverse of the modulus, modulo the radix.
    const FACTOR: u64 = negated_inverse(M::WORDS[0]) & ((1 << Self::RADIX) - 1);
    /// If that factor is 1, the modulus ends in ones, and the next number has limbs that are zero.
    const NEXT: [u64; 9] = limbs::split(add_words(M::WORDS, [1, 0, 0, 0]).0, Self::RADIX);
    /// 2^256 less the modulus.
    const COMPLEMENT: [u64; 9] = limbs::split(negate_words(M::WORDS), Self::RADIX);

    #[inline(always)]
    pub(super) fn new(limbs: V::Limbs) -> Self {
        Self(limbs, PhantomData)
    }

    #[inline(always)]
    pub(super) fn plain(words: &Words<V>) -> Self {
        Self::new(limbs::from_words(words, Self::RADIX))
    }

    /// What stands for this plain number times 2^`SHIFT`.
    #[inline(always)]
    pub(super) fn scaled<const SHIFT: u32>(&self) -> Self {
        self.mul(&Self::new(limbs::splat::<V>(&const { Self::power_of_two(2 * Self::R_BITS + SHIFT) })))
    }

    /// The plain number that this stands for.
    #[inline(always)]
    pub(super) fn unscaled(&self) -> Self {
        self.mul(&Self::new(limbs::splat::<V>(&const { Self::power_of_two(0) })))
    }

    #[inline(always)]
    pub(super) fn add(&self, other: &Self) -> Self {
        Self::new(limbs::carry::<V>(limbs::add::<V>(&self.0, &other.0), Self::RADIX))
    }

    /// Times 2 or 3.
    #[inline(always)]
    pub(super) fn times<const FACTOR: u8>(&self) -> Self {
        let twice = limbs::add::<V>(&self.0, &self.0);
        let all = if const { FACTOR == 2 } { twice } else { limbs::add::<V>(&twice, &self.0) };
        Self::new(limbs::carry::<V>(all, Self::RADIX))
    }

    /// An odd number is made even by adding the modulus.
    #[inline(always)]
    pub(super) fn halved(&self) -> Self {
        let addend = limbs::select::<V>(
            self.0[0].low_bits(1).is_zero(),
            &limbs::zero::<V>(),
            &limbs::splat::<V>(&Self::MODULUS),
        );
        let even = self.add(&Self::new(addend)).0;
        let mut half = even;
        each_limb!(i in 0..V::LIMBS => half[i] = even[i].shr(1));
        each_limb!(i in 0..Self::TOP => half[i] = half[i].add(even[i + 1].low_bits(1).shl(Self::RADIX - 1)));
        Self::new(half)
    }

    /// The one form that is below the modulus.
    pub(super) fn canonical(&self) -> Self {
        V::call(
            #[inline(always)]
            || {
                // So it is below twice the modulus, and reaches the modulus just if the complement takes it to 2^256.
                self.0[Self::TOP].assume_at_most(2 * Self::MODULUS[Self::TOP] - 1);
                let mut less = self.add(&Self::new(limbs::splat::<V>(&Self::COMPLEMENT))).0;
                let is_below = less[Self::TOP].shr(Self::top_bits()).is_zero();
                less = limbs::select::<V>(is_below, &self.0, &less);
                less[Self::TOP] = less[Self::TOP].low_bits(Self::top_bits());
                Self::new(less)
            },
        )
    }

    #[inline(always)]
    pub(super) fn to_words(self) -> Words<V> {
        limbs::to_words(&self.canonical().0, Self::RADIX)
    }

    /// Adds the multiple of the modulus that clears the lower half, a limb at a time, and keeps the upper.
    #[inline(always)]
    fn reduce(mut columns: Columns<V>) -> Self {
        each_limb!(i in 0..V::LIMBS => Self::clear_limb(&mut columns, i));
        let mut value = limbs::zero::<V>();
        each_limb!(i in 0..V::LIMBS => value[i] = columns.low[V::LIMBS + i].add(columns.high[V::LIMBS + i]));
        Self::new(limbs::carry::<V>(value, Self::RADIX))
    }

    #[inline(always)]
    fn clear_limb(columns: &mut Columns<V>, i: usize) {
        columns.low[i] = columns.low[i].add(columns.high[i]);
        let mut multiple = columns.low[i].low_bits(Self::RADIX);
        // With a factor of 1, adding the modulus is adding the next number, and dropping the bits of `multiple`.
        let addend = if Self::FACTOR == 1 { &Self::NEXT } else { &Self::MODULUS };
        if Self::FACTOR != 1 {
            multiple = V::splat(0).add_low(multiple, V::splat(Self::FACTOR)).low_bits(Self::RADIX);
        }
        each_limb!(j in 0..V::LIMBS => if addend[j] != 0 {
            columns.add(i + j, multiple, V::splat(addend[j]));
        });
        columns.low[i + 1] = columns.low[i + 1].add(columns.low[i].shr(Self::RADIX));
    }

    /// How much of the top limb lies below 2^256.
    const fn top_bits() -> u32 {
        256 - Self::RADIX * Self::TOP as u32
    }

    const fn power_of_two(exponent: u32) -> [u64; 9] {
        let (mut power, mut done) = ([1, 0, 0, 0], 0);
        while done < exponent {
            let (twice, overflows) = add_words(power, power);
            let (less, reaches) = add_words(twice, negate_words(M::WORDS));
            (power, done) = (if overflows || reaches { less } else { twice }, done + 1);
        }
        limbs::split(power, Self::RADIX)
    }

    /// That multiple of the modulus, with each lower limb above the radix by borrowing from the next.
    const fn bias(multiple: u64) -> [u64; 9] {
        let (mut limbs, mut i) = (Self::MODULUS, 0);
        while i <= Self::TOP {
            limbs[i] *= multiple;
            limbs[i] += if i < Self::TOP { 2 << Self::RADIX } else { 0 };
            limbs[i] -= if i > 0 { 2 } else { 0 };
            i += 1;
        }
        limbs
    }
}

impl<V: Lanes> Residue<V, Prime> {
    #[inline(always)]
    pub(super) fn negated_if(&self, mask: V::Mask) -> Self {
        Self::select(mask, &Self::zero().sub(self), self)
    }

    /// The result is below 2^256, or only just above.
    #[inline(always)]
    pub(super) fn sub(&self, other: &Self) -> Self {
        let mut value = limbs::sub::<V>(&self.0, &const { Self::bias(16) }, &other.0);
        let excess = value[Self::TOP].shr(Self::top_bits());
        value[Self::TOP] = value[Self::TOP].low_bits(Self::top_bits());
        // 2^256 is 2^224 - 2^192 - 2^96 + 1.
        for (bit, is_added) in [(224, true), (192, false), (96, false), (0, true)] {
            let (i, term) = ((bit / Self::RADIX) as usize, excess.shl(bit % Self::RADIX));
            value[i] = if is_added { value[i].add(term) } else { value[i].sub(term) };
        }
        Self::new(limbs::carry::<V>(value, Self::RADIX))
    }
}

impl<V: Lanes> Residue<V, Order> {
    /// This plain number or its negative, whichever is odd, and whether it is the negative. The modulus is odd, so one is, unless both are zero.
    #[inline(always)]
    pub(super) fn odd_up_to_sign(&self) -> (Words<V>, V::Mask) {
        let value = self.canonical();
        // A product by minus one, which spares this field a subtraction.
        let minus_one = const { limbs::split(add_words(Order::WORDS, [u64::MAX; 4]).0, Self::RADIX) };
        let negative = value.scaled::<0>().mul(&Self::new(limbs::splat::<V>(&minus_one)));
        let is_even = value.0[0].low_bits(1).is_zero();
        (Self::select(is_even, &negative, &value).to_words(), is_even)
    }
}

impl<V: Lanes, M: Modulus> Field for Residue<V, M> {
    type Lanes = V;
    const INVERSE_EXPONENT: Words<u64> = [M::WORDS[0] - 2, M::WORDS[1], M::WORDS[2], M::WORDS[3]];

    #[inline(always)]
    fn zero() -> Self {
        Self::new(limbs::zero::<V>())
    }

    #[inline(always)]
    fn one() -> Self {
        Self::new(limbs::splat::<V>(&const { Self::power_of_two(Self::R_BITS) }))
    }

    #[inline(always)]
    fn mul(&self, other: &Self) -> Self {
        multiplication::<V, _>(
            #[inline(always)]
            || Self::reduce(Columns::product(&self.0, &other.0)),
        )
    }

    #[inline(always)]
    fn square(&self) -> Self {
        multiplication::<V, _>(
            #[inline(always)]
            || Self::reduce(Columns::square(&self.0)),
        )
    }

    #[inline(always)]
    fn is_zero(&self) -> V::Mask {
        limbs::is_zero::<V>(&self.canonical().0)
    }

    #[inline(always)]
    fn select(mask: V::Mask, yes: &Self, no: &Self) -> Self {
        Self::new(limbs::select::<V>(mask, &yes.0, &no.0))
    }
}

/// Modulo 2^64, by Newton's method, which doubles the bits that are right at each step.
const fn negated_inverse(odd: u64) -> u64 {
    let mut inverse = 1u64;
    while inverse.wrapping_mul(odd) != 1 {
        inverse = inverse.wrapping_mul(2u64.wrapping_sub(inverse.wrapping_mul(odd)));
    }
    inverse.wrapping_neg()
}

/// With whether it wrapped.
const fn add_words(mut a: Words<u64>, b: Words<u64>) -> (Words<u64>, bool) {
    let (mut sum, mut i) = (0, 0);
    while i < 4 {
        sum = (sum >> 64) + a[i] as u128 + b[i] as u128;
        a[i] = sum as u64;
        i += 1;
    }
    (a, sum >> 64 != 0)
}

const fn negate_words([a, b, c, d]: Words<u64>) -> Words<u64> {
    add_words([!a, !b, !c, !d], [1, 0, 0, 0]).0
}
