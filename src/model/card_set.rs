use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

/// The most cards that one node may have.
pub const MAX_CARDS: usize = u128::BITS as usize;

/// Some of one node's cards, by their position in its inventory.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CardSet(u128);

impl CardSet {
    pub const EMPTY: Self = Self(0);

    /// Positions `0..count`.
    pub fn first_n(count: usize) -> Self {
        Self(Self::only(count).0.wrapping_sub(1))
    }

    /// Empty for a position past [`MAX_CARDS`].
    pub fn only(card: usize) -> Self {
        Self(if card < MAX_CARDS { 1 << card } else { 0 })
    }

    pub fn from_bits(bits: usize) -> Self {
        Self(bits as u128)
    }

    /// The set as an index into a table over all subsets of a small machine.
    pub fn bits(self) -> usize {
        self.0 as usize
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn with(self, card: usize) -> Self {
        self | Self::only(card)
    }

    pub fn without(self, card: usize) -> Self {
        self - Self::only(card)
    }

    pub fn first(self) -> Option<usize> {
        (!self.is_empty()).then(|| self.0.trailing_zeros() as usize)
    }

    pub fn iter(mut self) -> impl Iterator<Item = usize> + Clone {
        std::iter::from_fn(move || {
            let card = self.first()?;
            self.0 &= self.0 - 1;
            Some(card)
        })
    }

    /// The positions of the `items` that pass `test`.
    #[inline]
    pub fn matching<T>(items: &[T], test: impl Fn(&T) -> bool) -> Self {
        // In halves, because nearly every node needs only the cheap low one.
        let half = |items: &[T]| {
            items.iter().rev().fold(0, |bits: u64, item| bits << 1 | u64::from(test(item)))
        };
        let (low, high) = items.split_at(items.len().min(64));
        Self(u128::from(half(high)) << 64 | u128::from(half(low)))
    }
}

impl FromIterator<usize> for CardSet {
    fn from_iter<I: IntoIterator<Item = usize>>(cards: I) -> Self {
        cards.into_iter().fold(Self::EMPTY, Self::with)
    }
}

impl BitAnd for CardSet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for CardSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for CardSet {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl fmt::Debug for CardSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_every_position_up_to_the_limit() {
        assert_eq!(CardSet::first_n(0), CardSet::EMPTY);
        assert!(CardSet::first_n(MAX_CARDS).iter().eq(0..MAX_CARDS));
        assert_eq!(CardSet::only(MAX_CARDS), CardSet::EMPTY);
        assert!(CardSet::matching(&[1, 2, 3], |n| n % 2 == 1).iter().eq([0, 2]));
    }
}
