//! Sizes that depend on the batch, which an archive writes in one of SymPy's two notations:
//! `Mul(Integer(32), Symbol('s0', integer=True))`, or in older versions `32*s0`.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

/// The most numbers, names and signs in an expression, which also bounds its nesting.
const MOST_TOKENS: usize = 2000;

/// The value of each symbol.
pub type Bindings = HashMap<String, f64>;

#[derive(Debug, Clone, PartialEq)]
pub enum Expression {
    Number(f64),
    Symbol(String),
    Apply(String, Vec<Expression>),
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"'[^']*'|[0-9][0-9.]*(?:e[-+]?[0-9]+)?|[A-Za-z_][A-Za-z_0-9]*|\*\*|//|[^ ]")
                .unwrap()
        });
        let tokens =
            Vec::from_iter(TOKEN.find_iter(text).take(MOST_TOKENS + 1).map(|m| m.as_str()));
        ensure!(tokens.len() <= MOST_TOKENS, "a size has more than {MOST_TOKENS} terms and signs");
        let mut parser = Parser(&tokens);
        let whole = parser.operators(0).and_then(|whole| parser.0.is_empty().then_some(whole));
        whole.with_context(|| format!("the size {:?} is no expression", super::printable(text)))
    }

    pub fn value(&self, bindings: &Bindings) -> Result<f64> {
        let (function, operands) = match self {
            Self::Number(value) => return Ok(*value),
            Self::Symbol(name) => {
                return bindings
                    .get(name)
                    .copied()
                    .context("a size depends on the values of the data");
            }
            Self::Apply(function, operands) => (function.as_str(), operands),
        };
        let values: Vec<f64> =
            operands.iter().map(|it| it.value(bindings)).collect::<Result<_>>()?;
        Ok(match (function, &values[..]) {
            ("Add" | "+", _) => values.iter().sum(),
            ("Mul" | "*", _) => values.iter().product(),
            ("Max", _) => values.into_iter().fold(f64::MIN, f64::max),
            ("Min", _) => values.into_iter().fold(f64::MAX, f64::min),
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
            _ => bail!("a size uses `{}`, which oomph lacks", super::printable(function)),
        })
    }

    /// Its value as a count of elements.
    pub fn size(&self, bindings: &Bindings) -> Result<usize> {
        let value = self.value(bindings)?;
        ensure!((0.0..1e15).contains(&value), "{value} is no size");
        Ok(value.round() as usize)
    }

    /// The first symbol in it.
    pub fn symbol(&self) -> Option<&str> {
        match self {
            Self::Number(_) => None,
            Self::Symbol(name) => Some(name),
            Self::Apply(_, operands) => operands.iter().find_map(Self::symbol),
        }
    }

    /// Its value, if it has one symbol and that has this value.
    pub fn at(&self, value: f64) -> Option<f64> {
        self.value(&Bindings::from([(self.symbol()?.to_owned(), value)])).ok()
    }

    /// Its symbol, and the whole number that makes it `wanted`. An input's size is linear in one symbol.
    pub fn solve(&self, wanted: usize) -> Option<(String, f64)> {
        let (offset, wanted) = (self.at(0.0)?, wanted as f64);
        let root = ((wanted - offset) / (self.at(1.0)? - offset)).round();
        (self.at(root)? == wanted).then_some((self.symbol()?.to_owned(), root))
    }
}

/// The tokens that are left.
struct Parser<'a>(&'a [&'a str]);

impl Parser<'_> {
    fn skip(&mut self, token: &str) -> bool {
        self.0.first() == Some(&token) && self.0.split_off_first().is_some()
    }

    /// Operands joined by operators that bind at least this tightly.
    fn operators(&mut self, least: u8) -> Option<Expression> {
        let mut left = self.operand()?;
        loop {
            let (operator, tightness) = match self.0.first() {
                Some(&operator @ ("+" | "-")) => (operator, 0),
                Some(&operator @ ("*" | "/" | "//" | "%")) => (operator, 1),
                Some(&operator @ "**") => (operator, 2),
                _ => return Some(left),
            };
            if tightness < least {
                return Some(left);
            }
            self.skip(operator);
            left = Expression::Apply(operator.into(), vec![left, self.operators(tightness + 1)?]);
        }
    }

    fn operand(&mut self) -> Option<Expression> {
        let token = self.0.split_off_first()?.trim_matches('\'');
        if token == "(" {
            return self.operators(0).filter(|_| self.skip(")"));
        } else if token == "-" {
            return Some(Expression::Apply("-".into(), vec![self.operators(2)?]));
        } else if let Ok(number) = token.parse() {
            return Some(Expression::Number(number));
        } else if !token.starts_with(char::is_alphabetic) {
            return None;
        } else if !self.skip("(") {
            return Some(Expression::Symbol(token.into()));
        }
        let mut operands = Vec::new();
        while !self.skip(")") {
            match self.0 {
                [_keyword, "=", _, rest @ ..] => self.0 = rest,
                _ => operands.push(self.operators(0)?),
            }
            self.skip(",");
        }
        if token == "Symbol" {
            operands.pop()
        } else {
            Some(Expression::Apply(token.into(), operands))
        }
    }
}

#[cfg(test)]
mod tests {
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
        assert_eq!((even.solve(6), even.solve(7)), (Some(("s0".into(), 3.0)), None));
    }

    #[test]
    fn nonsense_and_deep_nesting_are_errors() {
        for text in ["", "Mul(", "1 2", "s0 +", &"(".repeat(MOST_TOKENS), &"-".repeat(1 << 20)] {
            assert!(Expression::parse(text).is_err());
        }
    }
}
