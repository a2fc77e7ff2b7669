//! An axis for any real numbers, and how such numbers are written.

/// An axis has about this many intervals between its labels.
const INTERVALS: f64 = 5.0;
/// A number is written with this many significant digits, unless an axis needs more.
const DIGITS: usize = 4;
/// Numbers outside this range of magnitudes are written with an exponent.
const PLAIN_MAGNITUDES: std::ops::Range<f64> = 1e-3..1e7;
/// A range that is a smaller share of its values is lost in rounding.
const LEAST_RELATIVE_RANGE: f64 = 1e-12;

/// A range of finite numbers that is not empty.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Axis {
    low: f64,
    high: f64,
    /// Whether `low` and `high` are powers of ten.
    is_logarithmic: bool,
}

impl Axis {
    /// The axis that spans some values, all of which it [can show](Self::can_show).
    pub(crate) fn around(values: impl Iterator<Item = f64>, is_logarithmic: bool) -> Self {
        let mut axis = Self { low: f64::INFINITY, high: f64::NEG_INFINITY, is_logarithmic };
        for value in values {
            let place = axis.place_of(value);
            axis.low = axis.low.min(place);
            axis.high = axis.high.max(place);
        }
        if axis.low > axis.high {
            return Self { low: 0.0, high: 1.0, ..axis };
        }
        let magnitude = axis.low.abs().max(axis.high.abs());
        if axis.half_range() <= (magnitude * LEAST_RELATIVE_RANGE).max(f64::MIN_POSITIVE) {
            let margin = if magnitude < f64::EPSILON { 1.0 } else { magnitude / 10.0 };
            axis.low = (axis.low - margin).max(f64::MIN);
            axis.high = (axis.high + margin).min(f64::MAX);
        }
        axis
    }

    pub(crate) fn can_show(value: f64, is_logarithmic: bool) -> bool {
        value.is_finite() && (value > 0.0 || !is_logarithmic)
    }

    fn place_of(self, value: f64) -> f64 {
        if self.is_logarithmic { value.log10() } else { value }
    }

    fn value_at(self, place: f64) -> f64 {
        if self.is_logarithmic { 10f64.powf(place).min(f64::MAX) } else { place }
    }

    /// The whole range can be too large for a float.
    fn half_range(self) -> f64 {
        self.high / 2.0 - self.low / 2.0
    }

    /// Where a value lies, from 0 at the low end to 1 at the high one.
    pub(crate) fn share_of(self, value: f64) -> f64 {
        ((self.place_of(value) / 2.0 - self.low / 2.0) / self.half_range()).clamp(0.0, 1.0)
    }

    /// The label of the value at a share of the axis.
    pub(crate) fn label_at(self, share: f64) -> String {
        self.label(self.value_at(self.low * (1.0 - share) + self.high * share))
    }

    /// A value with enough digits to tell it from the other labels.
    pub(crate) fn label(self, value: f64) -> String {
        let low = self.value_at(self.low);
        let high = self.value_at(self.high);
        let narrowness = low.abs().max(high.abs()) / (high - low);
        with_digits(value, DIGITS + narrowness.log10().clamp(0.0, 12.0) as usize)
    }

    /// Round values along it, at least `least_interval` apart.
    pub(crate) fn ticks(self, least_interval: f64) -> Vec<f64> {
        let spans_decades = self.is_logarithmic && self.half_range() >= 1.0;
        if self.is_logarithmic && !spans_decades {
            let low = self.value_at(self.low);
            let high = self.value_at(self.high);
            return Self::around([low, high].into_iter(), false).ticks(least_interval);
        }

        let least = if spans_decades { 1.0 } else { least_interval };
        let wanted = (self.half_range() / INTERVALS * 2.0 / 1.5).max(least);
        let decade = 10f64.powf(wanted.log10().floor());
        let mut round = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * decade);
        let interval = round.find(|&interval| interval >= wanted).unwrap_or(10.0 * decade);
        let first = (self.low / interval).ceil() as i64;
        let last = (self.high / interval).floor() as i64;
        let ticks = (first..=last).take(2 * INTERVALS as usize);
        ticks.map(|tick| self.value_at(tick as f64 * interval)).collect()
    }
}

/// A number with a few significant digits. A count keeps all of its own.
pub(crate) fn number(value: f64) -> String {
    with_digits(value, DIGITS)
}

fn with_digits(value: f64, digits: usize) -> String {
    if value == 0.0 {
        return "0".into();
    }
    if !value.is_finite() {
        return value.to_string();
    }
    if PLAIN_MAGNITUDES.contains(&value.abs()) {
        let decimals = (digits as f64 - 1.0 - value.abs().log10().floor()).max(0.0) as usize;
        return without_trailing_zeros(&format!("{value:.decimals$}")).into();
    }
    let scientific = format!("{value:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("the format has an exponent");
    format!("{}e{exponent}", without_trailing_zeros(mantissa))
}

fn without_trailing_zeros(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}
