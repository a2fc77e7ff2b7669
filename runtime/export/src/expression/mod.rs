//! Sizes that depend on the batch, which an archive writes in one of SymPy's two notations:
//! `Mul(Integer(32), Symbol('s0', integer=True))`, or in older versions `32*s0`.

mod parse;

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use crate::names::printable;

/// No tensor has an axis this long, and every whole number below it is exact as an `f64`.
const SIZE_LIMIT: f64 = 1e15;

/// The value of each symbol.
pub type Bindings = HashMap<String, f64>;

/// The value of one symbol.
#[derive(Debug, PartialEq)]
pub struct Binding {
    pub symbol: String,
    pub value: f64,
}

/// A number, which may depend on the sizes of the inputs.
#[derive(Debug, Clone, PartialEq)]
pub enum Expression {
    Number(f64),
    Symbol(String),
    /// A function or an operator, by the name that the archive uses. One that oomph lacks is an
    /// error only once its value is needed.
    Apply {
        function: String,
        operands: Vec<Expression>,
    },
}

impl Expression {
    pub fn value(&self, bindings: &Bindings) -> Result<f64> {
        match self {
            Self::Number(value) => Ok(*value),
            Self::Symbol(name) => {
                bindings.get(name).copied().context("a size depends on the values of the data")
            }
            Self::Apply { function, operands } => {
                let values = operands.iter().map(|operand| operand.value(bindings));
                let values: Vec<f64> = values.collect::<Result<_>>()?;
                apply(function, &values).with_context(|| {
                    format!("a size uses `{}`, which oomph lacks", printable(function))
                })
            }
        }
    }

    /// Its value as a count of elements.
    pub fn size(&self, bindings: &Bindings) -> Result<usize> {
        let value = self.value(bindings)?;
        ensure!((0.0..SIZE_LIMIT).contains(&value), "{value} is no size");
        Ok(value.round() as usize)
    }

    /// The first symbol in it.
    pub fn symbol(&self) -> Option<&str> {
        match self {
            Self::Number(_) => None,
            Self::Symbol(name) => Some(name),
            Self::Apply { operands, .. } => operands.iter().find_map(Self::symbol),
        }
    }

    /// Its value when its only symbol has this value.
    pub fn at(&self, value: f64) -> Option<f64> {
        self.value(&Bindings::from([(self.symbol()?.to_owned(), value)])).ok()
    }

    /// The whole value of its symbol that makes it `wanted`.
    /// An input's size is linear in one symbol.
    pub fn solve(&self, wanted: usize) -> Option<Binding> {
        let wanted = wanted as f64;
        let offset = self.at(0.0)?;
        let slope = self.at(1.0)? - offset;
        let value = ((wanted - offset) / slope).round();
        if self.at(value)? != wanted {
            return None;
        }
        Some(Binding { symbol: self.symbol()?.to_owned(), value })
    }
}

/// The value of a function of SymPy's or PyTorch's, if oomph knows it with so many operands.
fn apply(function: &str, operands: &[f64]) -> Option<f64> {
    let value = match (function, operands) {
        ("Add" | "+", _) => operands.iter().sum(),
        ("Mul" | "*", _) => operands.iter().product(),
        ("Max", _) => operands.iter().copied().fold(f64::MIN, f64::max),
        ("Min", _) => operands.iter().copied().fold(f64::MAX, f64::min),
        ("-", [a]) => -a,
        ("-", [a, b]) => a - b,
        ("Rational" | "IntTrueDiv" | "FloatTrueDiv" | "/", [a, b]) => a / b,
        ("FloorDiv" | "CleanDiv" | "//", [a, b]) => (a / b).floor(),
        ("CeilDiv", [a, b]) => (a / b).ceil(),
        ("Mod" | "PythonMod" | "%", [a, b]) => a - b * (a / b).floor(),
        ("Pow" | "PowByNatural" | "FloatPow" | "**", [a, b]) => a.powf(*b),
        ("Integer" | "Float" | "ToFloat" | "Identity", [a]) => *a,
        ("floor" | "FloorToInt", [a]) => a.floor(),
        ("ceiling" | "CeilToInt", [a]) => a.ceil(),
        ("TruncToInt" | "TruncToFloat", [a]) => a.trunc(),
        ("RoundToInt", [a]) => a.round_ties_even(),
        ("Abs", [a]) => a.abs(),
        ("sqrt" | "OpaqueUnaryFn_sqrt", [a]) => a.sqrt(),
        _ => return None,
    };
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::parse::MOST_TOKENS;
    use super::*;

    #[test]
    fn both_notations_have_their_values() {
        let s0 = "Symbol('s0', positive=True, integer=True)";
        for (text, value) in [
            (format!("Add(Mul(Integer(32), {s0}), Integer(-1))"), 223.0),
            (format!("TruncToInt(Mul(Float('1.5', precision=53), ToFloat({s0})))"), 10.0),
            (format!("Max(Integer(1), FloorDiv({s0}, Integer(2)))"), 3.0),
            ("2*s0**2 - 3 - (s0 + 1)//3".into(), 93.0),
            ("-s0 % 4".into(), 1.0),
        ] {
            let bindings = Bindings::from([("s0".into(), 7.0)]);
            assert_eq!(
                Expression::parse(&text).unwrap().value(&bindings).unwrap(),
                value,
                "{text}"
            );
        }
    }

    #[test]
    fn a_derived_size_takes_only_its_own_values() {
        let even = Expression::parse("2*s0").unwrap();
        assert_eq!(even.solve(6), Some(Binding { symbol: "s0".into(), value: 3.0 }));
        assert_eq!(even.solve(7), None);
    }

    #[test]
    fn nonsense_and_deep_nesting_are_errors() {
        for text in ["", "Mul(", "1 2", "s0 +"] {
            assert!(Expression::parse(text).is_err(), "{text}");
        }
        for (opening, depth) in
            [("(", MOST_TOKENS), ("-", MOST_TOKENS), ("Abs(", MOST_TOKENS / 2), ("-", 1 << 20)]
        {
            assert!(Expression::parse(&opening.repeat(depth)).is_err(), "{opening}");
        }
    }
}
