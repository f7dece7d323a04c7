//! Kubernetes quantities, parsed exactly.

use std::{fmt, str::FromStr};

/// A non-negative amount, held exactly in thousandths and rounded up, as the API server rounds requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity {
    thousandths: i128,
}

/// Why a text is not a usable quantity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("is not a quantity; write a number with an optional suffix, such as 4, 0.5, 500m or 64Gi")]
    Malformed,
    #[error("is negative; write 0 for none, or leave it out for no limit")]
    Negative,
    #[error("is too large; a quantity is below 8Ei (about 9.2E)")]
    TooLarge,
}

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

impl Quantity {
    /// The largest quantity that Kubernetes represents. Sums of these cannot overflow an `i128`.
    pub const MAX: Self = Self { thousandths: i64::MAX as i128 * 1000 };

    pub fn from_thousandths(thousandths: i128) -> Self {
        Self { thousandths }
    }

    pub fn thousandths(self) -> i128 {
        self.thousandths
    }

    /// Whole units, rounded up.
    pub fn units(self) -> i128 {
        (self.thousandths + 999).div_euclid(1000)
    }

    /// Reads a value that the API server has already admitted, such as a pod's request. One too large to
    /// hold counts as the largest there is, so it fits nowhere.
    pub fn parse_saturating(text: &str) -> Self {
        match text.parse() {
            Ok(quantity) => quantity,
            Err(QuantityError::Negative) => Self::default(),
            Err(QuantityError::TooLarge | QuantityError::Malformed) => Self::MAX,
        }
    }

    /// The shortest exact spelling, choosing among binary and decimal suffixes.
    pub fn with_best_suffix(self) -> String {
        let plain = self.to_string();
        if self.thousandths == 0 || self.thousandths % 1000 != 0 {
            return plain;
        }
        let units = self.thousandths / 1000;
        [(1024_i128, BINARY_SUFFIXES), (1000, DECIMAL_SUFFIXES)]
            .into_iter()
            .flat_map(|(base, suffixes)| (1..).zip(suffixes).map(move |(power, s)| (base.pow(power), s)))
            .filter(|(scale, _)| units % scale == 0)
            .max()
            .map_or(plain, |(scale, suffix)| format!("{}{suffix}", units / scale))
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(number_end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
            return Err(QuantityError::Malformed);
        }
        let (factor, exponent) = scale_of(suffix).ok_or(QuantityError::Malformed)?;
        let digits = multiply(whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0'), factor);
        if digits.iter().all(|&digit| digit == 0) {
            return Ok(Self::default());
        }
        if text.starts_with('-') {
            return Err(QuantityError::Negative);
        }
        shift_rounding_up(&digits, i64::from(exponent) + 3 - fraction.len() as i64)
            .map(Self::from_thousandths)
            .filter(|quantity| *quantity <= Self::MAX)
            .ok_or(QuantityError::TooLarge)
    }
}

/// A suffix as a binary factor and a power of ten.
fn scale_of(suffix: &str) -> Option<(u128, i32)> {
    if let Some(index) = BINARY_SUFFIXES.iter().position(|s| *s == suffix) {
        return Some((1 << (10 * (index + 1)), 0));
    }
    if let Some(index) = DECIMAL_SUFFIXES.iter().position(|s| *s == suffix) {
        return Some((1, 3 * (index as i32 + 1)));
    }
    let exponent = match suffix {
        "" => 0,
        "m" => -3,
        "u" => -6,
        "n" => -9,
        _ => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    Some((1, exponent))
}

/// Long multiplication, so that a fraction of any length stays exact. The lowest digit comes first.
fn multiply(digits: impl DoubleEndedIterator<Item = u8>, factor: u128) -> smallvec::SmallVec<[u8; 32]> {
    let mut product = smallvec::SmallVec::new();
    let mut carry = 0;
    for digit in digits.rev() {
        carry += u128::from(digit) * factor;
        product.push((carry % 10) as u8);
        carry /= 10;
    }
    while carry > 0 {
        product.push((carry % 10) as u8);
        carry /= 10;
    }
    product
}

/// `digits` times ten to the `exponent`, or `None` on overflow.
fn shift_rounding_up(digits: &[u8], exponent: i64) -> Option<i128> {
    let cut = usize::try_from(-exponent).unwrap_or(0).min(digits.len());
    let (dropped, kept) = digits.split_at(cut);
    let value = kept.iter().rev().try_fold(0_i128, |sum, &d| sum.checked_mul(10)?.checked_add(d.into()))?;
    let scale = 10_i128.checked_pow(u32::try_from(exponent.max(0)).ok()?)?;
    value.checked_mul(scale)?.checked_add(dropped.iter().any(|&digit| digit != 0).into())
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.thousandths % 1000 {
            0 => write!(f, "{}", self.thousandths / 1000),
            _ => write!(f, "{}m", self.thousandths),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_is_exact_and_rounds_up() {
        for (text, thousandths) in [
            ("4", 4000),
            ("0.5", 500),
            (".5", 500),
            ("+5.", 5000),
            ("500m", 500),
            ("1.5Gi", 1_610_612_736_000),
            ("1e3", 1_000_000),
            ("1E-2", 10),
            ("1E", 10_i128.pow(21)),
            ("1n", 1),
            ("1e-2000000000", 1),
            ("1.00000000000000000000000000000000000000000001", 1001),
            ("-0", 0),
            ("0e99", 0),
        ] {
            assert_eq!(text.parse(), Ok(Quantity::from_thousandths(thousandths)), "{text}");
        }
    }

    #[test]
    fn bad_quantities_name_their_fault() {
        for text in ["", "Gi", ".", "1.2.3", "1K", "1 Gi", "1e", "4GB", "--1", "½"] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError::Malformed), "{text}");
        }
        assert_eq!("-1m".parse::<Quantity>(), Err(QuantityError::Negative));
        for text in ["8Ei", "1e30", "1e2000000000", "99999999999999999999999999999999999999999999"] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError::TooLarge), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn printing_then_parsing_changes_nothing(base in 0..100_000_i128, shift in 0..40_u32, whole: bool) {
            let quantity = Quantity::from_thousandths((base << shift) * if whole { 1000 } else { 1 });
            prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
            prop_assert_eq!(quantity.with_best_suffix().parse(), Ok(quantity));
        }
    }
}
