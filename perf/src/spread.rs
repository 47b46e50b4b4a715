//! A median, and how far it can be trusted.

/// The median of some rounds, between two of their values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spread {
    pub(crate) min: f64,
    pub(crate) median: f64,
    pub(crate) max: f64,
}

impl Spread {
    /// From the lowest value to the highest.
    pub(crate) fn range(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        Self::without_outermost(values.into_iter().collect(), 0)
    }

    /// The sign test's interval, which assumes nothing about the distribution. It holds the true
    /// median with a confidence of 90% or more, given five values; with three it is 75%.
    pub(crate) fn interval(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values: Vec<_> = values.into_iter().collect();
        let count = values.len();
        // The chance that exactly so many values fall below the median, and that at most so many do.
        let mut exactly = 0.5f64.powi(count as i32);
        let mut at_most = exactly;
        let dropped = (1..count / 2).take_while(|&below| {
            exactly *= (count + 1 - below) as f64 / below as f64;
            at_most += exactly;
            at_most <= 0.05
        });
        let dropped = dropped.count();
        Self::without_outermost(values, dropped)
    }

    fn without_outermost(mut values: Vec<f64>, dropped: usize) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(Self {
            min: values[dropped],
            median: values[last / 2].midpoint(values[values.len() / 2]),
            max: values[last - dropped],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        let ranks = |count| {
            let spread = Spread::interval((1..=count).rev().map(f64::from))?;
            Some([spread.min, spread.median, spread.max])
        };
        assert_eq!(ranks(0), None);
        assert_eq!(ranks(3), Some([1.0, 2.0, 3.0]));
        assert_eq!(ranks(6), Some([1.0, 3.5, 6.0]));
        assert_eq!(ranks(9), Some([2.0, 5.0, 8.0]));
        assert_eq!(ranks(15), Some([4.0, 8.0, 12.0]));
    }
}
