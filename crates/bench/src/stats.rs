//! Medians, ranges and ratios.

use std::fmt;

/// One figure over several rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Spread {
    /// Panics if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self {
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            least: values[0],
            most: values[last],
        }
    }

    /// Divides round by round, which cancels whatever slowed a whole round.
    pub fn of_ratios(above: &[f64], below: &[f64]) -> Self {
        assert_eq!(above.len(), below.len(), "a round is missing");
        Self::of(above.iter().zip(below).map(|(above, below)| above / below))
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median, self.least, self.most].map(figure);
        write!(f, "{median} ({least}–{most})")
    }
}

/// `value` with about three significant digits, and commas between thousands.
pub fn figure(value: f64) -> String {
    match value {
        ..0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ if value.is_finite() => count(value.round() as usize),
        _ => value.to_string(),
    }
}

/// `number` with commas between thousands.
pub fn count(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_value_or_between_the_middle_two() {
        assert_eq!(Spread::of([9.0, 1.0, 2.0]).to_string(), "2.00 (1.00–9.00)");
        assert_eq!(Spread::of([9.0, 1.0, 2.0, 4.0]).median, 3.0);
        assert_eq!(Spread::of([5.0]).median, 5.0);
    }

    #[test]
    fn ratios_pair_the_figures_of_one_round() {
        // The ratio of the medians would be 1.
        let ratios = Spread::of_ratios(&[10.0, 20.0, 30.0], &[5.0, 40.0, 20.0]);
        assert_eq!(ratios.to_string(), "1.50 (0.50–2.00)");
    }

    #[test]
    fn figures_are_short() {
        let figures = [0.0123, 0.5, 12.34, 999.6, 1_002_003.0, f64::INFINITY].map(figure);
        assert_eq!(
            figures,
            ["0.012", "0.50", "12.3", "1,000", "1,002,003", "inf"]
        );
    }
}
