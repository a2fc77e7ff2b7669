//! Tensors as text.

use std::fmt;

use oomph_kernels::{Layout, Scalar};

use super::Tensor;

/// A tensor of more elements shows only the edges of each dimension, as in PyTorch.
const MAX_WHOLE: usize = 1000;
/// How many entries an edge has.
const EDGE: usize = 3;
/// Many short dimensions have no edges to cut, so beyond this no value is shown.
const MAX_SHOWN: usize = 10 * MAX_WHOLE;
/// A magnitude outside this range has all values written with an exponent, as in PyTorch.
const PLAIN_MAGNITUDES: std::ops::Range<f64> = 1e-4..1e8;
const OPENING: &str = "tensor(";
const SEPARATOR: &str = ", ";
const LINE_WIDTH: usize = 90;

/// The entries of one dimension that are shown. `None` stands for those left out.
type Entries = Vec<Option<usize>>;

fn format_values(values: &[Scalar]) -> Vec<String> {
    let mut magnitudes = values.iter().map(|value| value.to_f64().abs());
    let is_scientific =
        magnitudes.any(|size| size.is_normal() && !PLAIN_MAGNITUDES.contains(&size));
    let format_value = |value: &Scalar| match value {
        Scalar::Bool(value) => value.to_string(),
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(value) if is_scientific => format!("{value:.4e}"),
        Scalar::Float(value) => format!("{value:.4}"),
    };
    values.iter().map(format_value).collect()
}

/// Writes values in nested brackets, each padded to `width`.
fn write_nested(
    f: &mut fmt::Formatter<'_>,
    dimensions: &[Entries],
    indent: usize,
    width: usize,
    values: &mut dyn Iterator<Item = &String>,
) -> fmt::Result {
    let Some((outer, inner)) = dimensions.split_first() else {
        return write!(f, "{:>width$}", values.next().map_or("", String::as_str));
    };
    let per_line = (LINE_WIDTH.saturating_sub(indent) / (width + SEPARATOR.len())).max(1);
    // Rows start a new line, and matrices also leave one blank.
    let line_break = if inner.len() > 1 { "\n\n" } else { "\n" };

    f.write_str("[")?;
    for (position, entry) in outer.iter().enumerate() {
        let continues_line = inner.is_empty() && position % per_line != 0;
        if continues_line {
            f.write_str(SEPARATOR)?;
        } else if position > 0 {
            write!(f, ",{line_break}{}", " ".repeat(indent + 1))?;
        }
        match entry {
            Some(_) => write_nested(f, inner, indent + 1, width, values)?,
            None => f.write_str("...")?,
        }
    }
    f.write_str("]")
}

impl Tensor {
    fn shown_entries(&self, size: usize) -> Entries {
        if self.numel() <= MAX_WHOLE || size <= 2 * EDGE {
            return (0..size).map(Some).collect();
        }
        let first = (0..EDGE).map(Some);
        let last = (size - EDGE..size).map(Some);
        first.chain([None]).chain(last).collect()
    }

    fn write_values(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { shape, strides, offset } = self.layout();
        let dimensions: Vec<Entries> = shape.iter().map(|&size| self.shown_entries(size)).collect();

        // The place in the storage of each shown value, one dimension at a time.
        let mut places = vec![*offset];
        for (entries, stride) in dimensions.iter().zip(strides) {
            let from = |start| entries.iter().flatten().map(move |entry| start + entry * stride);
            places = places.into_iter().flat_map(from).collect();
            if places.len() > MAX_SHOWN {
                return f.write_str("...");
            }
        }

        let values: Vec<Scalar> = places.into_iter().map(|place| self.value_at(place)).collect();
        let texts = format_values(&values);
        let width = texts.iter().map(String::len).max().unwrap_or(0);
        write_nested(f, &dimensions, OPENING.len(), width, &mut texts.iter())
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(OPENING)?;
        if self.device().is_simulated() {
            f.write_str("no values")?;
        } else if self.numel() == 0 {
            f.write_str("[]")?;
        } else {
            self.write_values(f)?;
        }
        write!(f, ", {} {:?}, {}", self.dtype(), self.shape(), self.device())?;
        match self.grad_fn() {
            Some(operation) => write!(f, ", grad_fn={operation})"),
            None if self.requires_grad() => f.write_str(", requires_grad)"),
            None => f.write_str(")"),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
