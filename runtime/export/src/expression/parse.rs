//! Parses both of SymPy's notations, by precedence climbing.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use regex::Regex;

use crate::expression::Expression;
use crate::names::printable;

/// The most numbers, names and signs in an expression, which also bounds its nesting.
pub(super) const MOST_TOKENS: usize = 2000;

/// How tightly operators bind, as in Python.
const SUM: u8 = 0;
const PRODUCT: u8 = 1;
const POWER: u8 = 2;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
          '[^']*'                           # a quoted name or number
        | [0-9][0-9.]* (?:e[-+]?[0-9]+)?    # a number
        | [A-Za-z_][A-Za-z_0-9]*            # a name
        | \*\* | // | [^\x20]               # a sign";
    Regex::new(pattern).expect("the pattern is valid")
});

impl Expression {
    pub fn parse(text: &str) -> Result<Self> {
        let found = TOKEN.find_iter(text).take(MOST_TOKENS + 1);
        let tokens: Vec<&str> = found.map(|token| token.as_str()).collect();
        ensure!(tokens.len() <= MOST_TOKENS, "a size has more than {MOST_TOKENS} terms and signs");

        let mut parser = Parser { rest: &tokens };
        match parser.operations(SUM) {
            Some(expression) if parser.rest.is_empty() => Ok(expression),
            _ => bail!("the size {:?} is no expression", printable(text)),
        }
    }
}

/// Each method returns `None` where the tokens are no expression. The methods are kept small, so
/// that the deepest nesting fits a thread's stack even in a build without optimisation.
struct Parser<'a> {
    rest: &'a [&'a str],
}

impl Parser<'_> {
    /// Takes the next token if it is this one.
    fn accept(&mut self, token: &str) -> bool {
        let is_next = self.rest.first() == Some(&token);
        if is_next {
            self.rest = &self.rest[1..];
        }
        is_next
    }

    /// Reads operands that are joined by operators of at least this precedence.
    fn operations(&mut self, least_precedence: u8) -> Option<Expression> {
        let first = self.operand()?;
        self.operations_after(first, least_precedence)
    }

    fn operations_after(
        &mut self,
        mut left: Expression,
        least_precedence: u8,
    ) -> Option<Expression> {
        while let Some(&operator) = self.rest.first()
            && let Some(precedence) = precedence_of(operator)
            && precedence >= least_precedence
        {
            self.accept(operator);
            let right = self.operations(precedence + 1)?;
            left = Expression::Apply { function: operator.into(), operands: vec![left, right] };
        }
        Some(left)
    }

    fn operand(&mut self) -> Option<Expression> {
        match self.rest.split_off_first()?.trim_matches('\'') {
            "(" => self.rest_of_brackets(),
            "-" => self.negation(),
            token => self.number_symbol_or_call(token),
        }
    }

    fn rest_of_brackets(&mut self) -> Option<Expression> {
        let inner = self.operations(SUM);
        if self.accept(")") { inner } else { None }
    }

    fn negation(&mut self) -> Option<Expression> {
        let negate = |operand| Expression::Apply { function: "-".into(), operands: vec![operand] };
        self.operations(POWER).map(negate)
    }

    fn number_symbol_or_call(&mut self, token: &str) -> Option<Expression> {
        if let Ok(number) = token.parse() {
            return Some(Expression::Number(number));
        }
        if !token.starts_with(char::is_alphabetic) {
            return None;
        }
        if !self.accept("(") {
            return Some(Expression::Symbol(token.into()));
        }

        let mut operands = self.arguments()?;
        if token == "Symbol" {
            return operands.pop();
        }
        Some(Expression::Apply { function: token.into(), operands })
    }

    /// Reads a call's arguments and its closing bracket.
    /// Keywords such as `integer=True` are skipped.
    fn arguments(&mut self) -> Option<Vec<Expression>> {
        let mut arguments = Vec::new();
        while !self.accept(")") {
            match self.rest {
                [_keyword, "=", _value, rest @ ..] => self.rest = rest,
                _ => arguments.push(self.operations(SUM)?),
            }
            self.accept(",");
        }
        Some(arguments)
    }
}

fn precedence_of(operator: &str) -> Option<u8> {
    match operator {
        "+" | "-" => Some(SUM),
        "*" | "/" | "//" | "%" => Some(PRODUCT),
        "**" => Some(POWER),
        _ => None,
    }
}
