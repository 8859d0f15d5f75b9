//! What the free part of a card is worth to a given mix of slices.
//!
//! Packing the mix onto the fewest cards is a linear programme, and its dual gives each size of
//! slice a price: the share of a card that one more such slice would cost. A slice that fills gaps
//! which would stay empty is nearly free; one that leaves a useless gap pays for that too. Free
//! space is worth the dearest slices that fit in it.

use std::collections::BTreeMap;

use crate::model::WHOLE;

/// With fewer slices seen, no remainder is counted on, and the fullest card wins.
const LEAST_SAMPLE: f64 = 32.0;
/// With more sizes than this, they are rounded up to a multiple of the step.
const MAX_SIZES: usize = 48;
const COARSE_STEP: usize = 20;
/// Fillings within about this many thousandths of the best one count too, which smooths the search.
const SOFTNESS: f64 = 10.0;
const ROUNDS: usize = 150;

/// By the thousandths that a card has free, their worth in thousandths of a card.
/// `counts` has the number of slices of each size.
pub fn worth(counts: &BTreeMap<usize, f64>) -> Vec<f32> {
    let mut sizes = BTreeMap::<usize, f64>::new();
    for (&size, count) in counts {
        let step = if counts.len() > MAX_SIZES { COARSE_STEP } else { 1 };
        *sizes.entry(size.next_multiple_of(step)).or_default() += count;
    }
    let mut worth = vec![0.0; WHOLE + 1];
    if sizes.values().sum::<f64>() >= LEAST_SAMPLE {
        let prices = prices(&sizes.into_iter().collect::<Vec<_>>());
        for free in 1..=WHOLE {
            let fitting = prices.iter().take_while(|(size, _)| *size <= free);
            worth[free] = fitting
                .map(|(size, price)| price + worth[free - size])
                .fold(worth[free - 1], f64::max);
        }
    }
    worth[WHOLE] = worth[WHOLE].max(1.0);
    worth.iter().map(|part| (part / worth[WHOLE] * WHOLE as f64) as f32).collect()
}

/// Fills one card in all possible ways, the dearer the likelier. A size that those fillings use less
/// than the mix does gets dearer, until they use every size as the mix does.
fn prices(sizes: &[(usize, f64)]) -> Vec<(usize, f64)> {
    let fitting = |free: usize| {
        sizes.iter().map(|(size, _)| *size).take_while(move |&size| size <= free).enumerate()
    };
    let mut reachable = vec![false; WHOLE + 1];
    reachable[WHOLE] = true;
    for free in (1..=WHOLE).rev() {
        fitting(free).for_each(|(_, size)| reachable[free - size] |= reachable[free]);
    }
    let states: Vec<usize> = (0..=WHOLE).filter(|&free| reachable[free]).collect();
    let volume = |counts: &mut dyn Iterator<Item = f64>| {
        counts.zip(sizes).map(|(count, (size, _))| count * *size as f64).sum::<f64>()
    };
    let wanted = volume(&mut sizes.iter().map(|(_, count)| *count));

    let mut prices: Vec<f64> = sizes.iter().map(|(size, _)| *size as f64).collect();
    // The summed odds of all ways on from so much free space, and of all ways to get there.
    let (mut onward, mut hither) = (vec![0.0; WHOLE + 1], vec![0.0; WHOLE + 1]);
    for _ in 0..ROUNDS {
        let odds: Vec<f64> = prices.iter().map(|price| (price / SOFTNESS).exp()).collect();
        for &free in &states {
            onward[free] =
                1.0 + fitting(free).map(|(at, size)| odds[at] * onward[free - size]).sum::<f64>();
        }
        let mut uses = vec![0.0; sizes.len()];
        hither.fill(0.0);
        hither[WHOLE] = 1.0;
        for &free in states.iter().rev() {
            for (at, size) in fitting(free) {
                let step = hither[free] * odds[at];
                hither[free - size] += step;
                uses[at] += step * onward[free - size] / onward[WHOLE];
            }
        }
        let used = volume(&mut uses.iter().copied());
        // A full card must cost one card.
        let shortfall = WHOLE as f64 - SOFTNESS * onward[WHOLE].ln();
        for ((price, &(size, count)), uses) in prices.iter_mut().zip(sizes).zip(uses) {
            let (part, neglect) =
                (size as f64 / WHOLE as f64, (count / wanted / (uses / used)).ln());
            // Several small slices share a card, so their prices must move in smaller steps.
            *price += SOFTNESS * neglect.clamp(-2.0, 2.0) * part.max(0.1).min(5.0 * part)
                + shortfall * part;
        }
    }
    sizes.iter().map(|(size, _)| *size).zip(prices).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_are_priced_by_the_cards_that_they_cost() {
        let worth = |counts: &[(usize, f64)]| worth(&counts.iter().copied().collect());
        let is_near = |worth: f32, expected: f32| (worth - expected).abs() < 40.0;
        // With too few 200s to go round, a gap of 200 is worthless; with too many, it is worth 200.
        assert!(is_near(worth(&[(200, 50.0), (800, 500.0)])[200], 0.0));
        assert!(is_near(worth(&[(200, 900.0), (800, 500.0)])[200], 200.0));
        assert!(is_near(worth(&[(400, 100.0)])[400], 500.0));
    }

    #[test]
    fn any_mix_gives_finite_worth_that_grows_with_room() {
        let mut dice = fastrand::Rng::with_seed(1);
        for sizes in [1, 2, 3, 5, 8, 300].repeat(3) {
            let slice = |_| {
                (
                    dice.usize(1..WHOLE).div_ceil(dice.choice([1, 1, 100]).unwrap()),
                    10f64.powi(dice.i32(-3..6)),
                )
            };
            let counts = (0..sizes).map(slice).collect();
            let worth = worth(&counts);
            assert!(worth.is_sorted() && worth[WHOLE] == WHOLE as f32, "{counts:?}");
        }
    }
}
