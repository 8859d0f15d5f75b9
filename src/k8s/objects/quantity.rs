//! Kubernetes quantities, in integer arithmetic.

use std::fmt;

use serde::de::{Deserializer, Error, Visitor};
use serde::{Deserialize, Serialize};

/// Kept as text until read, so that junk in a resource that is not ours does no harm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Quantity(String);

/// The API server writes 20000 as `20k`, which is not how people think of it.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.whole() {
            Ok(number) if self.0.ends_with('k') => number.fmt(f),
            _ => f.write_str(&self.0),
        }
    }
}

impl From<String> for Quantity {
    fn from(text: String) -> Self {
        Self(text)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("is not a quantity")]
    Malformed,
    #[error("is negative")]
    Negative,
    #[error("is too large")]
    TooLarge,
    #[error("is not a whole number")]
    Fraction,
}

impl Quantity {
    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn whole(&self) -> Result<u64, QuantityError> {
        match self.scaled(0)? {
            (value, true) => Ok(value),
            (_, false) => Err(QuantityError::Fraction),
        }
    }

    /// The value times 10^`digits`, rounded up; 0 for junk, and the most for too much.
    pub fn lenient(&self, digits: i32) -> u64 {
        match self.scaled(digits) {
            Ok((value, _)) => value,
            Err(QuantityError::TooLarge) => u64::MAX,
            Err(_) => 0,
        }
    }

    /// The value times 10^`digits`, rounded up, and whether it needed no rounding.
    fn scaled(&self, digits: i32) -> Result<(u64, bool), QuantityError> {
        use QuantityError::{Malformed, Negative, TooLarge};
        let text = self.0.trim();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end =
            unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() == 0 || fraction.contains('.') {
            return Err(Malformed);
        }
        let (shift, exponent) = scale(suffix).ok_or(Malformed)?;
        let mantissa = (whole.bytes().chain(fraction.bytes()))
            .try_fold(0u128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))
            .and_then(|mantissa| mantissa.checked_mul(1 << shift))
            .ok_or(TooLarge)?;
        if mantissa == 0 {
            return Ok((0, true));
        }
        if text.starts_with('-') {
            return Err(Negative);
        }
        let exponent = i64::from(exponent) + i64::from(digits) - fraction.len() as i64;
        let power =
            u32::try_from(exponent.abs()).ok().and_then(|digits| 10u128.checked_pow(digits));
        let (value, exact) = match power {
            _ if exponent >= 0 => {
                (power.and_then(|by| mantissa.checked_mul(by)).ok_or(TooLarge)?, true)
            }
            Some(by) => (mantissa.div_ceil(by), mantissa % by == 0),
            None => (1, false),
        };
        Ok((value.try_into().map_err(|_| TooLarge)?, exact))
    }
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(usize, i32)> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    if let Some(step) = BINARY.iter().position(|&known| known == suffix) {
        Some((10 * (step + 1), 0))
    } else if let Some(step) = DECIMAL.iter().position(|&known| known == suffix) {
        Some((0, 3 * step as i32 - 9))
    } else {
        Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber).map(Self)
    }
}

struct TextOrNumber;

impl Visitor<'_> for TextOrNumber {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::QuantityError::*;
    use super::*;

    #[test]
    fn reads_every_notation_exactly() {
        for (text, expected) in [
            ("4k", Ok(4000)),
            ("16Gi", Ok(16 << 30)),
            ("1.5Ki", Ok(1536)),
            ("12e3", Ok(12_000)),
            ("1E", Ok(10u64.pow(18))),
            ("2000m", Ok(2)),
            ("-0", Ok(0)),
            ("9007199254740993", Ok(9_007_199_254_740_993)),
            ("1500m", Err(Fraction)),
            ("1e-2147483648", Err(Fraction)),
            ("-1", Err(Negative)),
            ("1e2147483647", Err(TooLarge)),
            ("100Ei", Err(TooLarge)),
            ("", Err(Malformed)),
            ("1.2.3", Err(Malformed)),
            ("16GB", Err(Malformed)),
        ] {
            assert_eq!(Quantity(text.into()).whole(), expected, "{text}");
        }
        assert_eq!(Quantity("0.0015".into()).lenient(3), 2);
    }
}
