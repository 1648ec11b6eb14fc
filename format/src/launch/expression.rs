//! Integer arithmetic on a kernel's arguments: the length of a buffer, or what the code assumes.

use std::fmt;
use std::str::FromStr;

use super::tokens::{self, Result, Tokens};
use crate::ParseError;

/// Written like `(n + 255) / 256`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expression {
    Number(u64),
    Operand(Operand),
    Parenthesized(Box<Self>),
    /// Operators of one precedence, applied from the left.
    Chain(Box<Self>, Vec<(&'static str, Self)>),
}

/// An argument, or a field of one such as `shape.rows`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operand {
    /// An integer's value, or a buffer's address.
    Value(String),
    /// A buffer's size in bytes.
    SizeOf(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoValue {
    /// It needs the size of a buffer that was given as a bare address.
    Unknown,
    /// It divides by zero, or overflows.
    Undefined,
}

const PRECEDENCE: [&[&str]; 2] = [&["+", "-"], &["*", "/", "%"]];
const COMPARISONS: [&str; 6] = ["==", "!=", "<=", ">=", "<", ">"];

impl Operand {
    pub fn path(&self) -> &str {
        let (Self::Value(path) | Self::SizeOf(path)) = self;
        path
    }
}

impl Expression {
    pub(super) fn read(tokens: &mut Tokens<'_>) -> Result<Self> {
        Self::read_level(tokens, 0)
    }

    fn read_level(tokens: &mut Tokens<'_>, level: usize) -> Result<Self> {
        let Some(operators) = PRECEDENCE.get(level) else { return Self::read_atom(tokens) };
        let (first, mut rest) = (Self::read_level(tokens, level + 1)?, Vec::new());
        while let Some(operator) = operators.iter().find(|operator| tokens.eat(operator)) {
            rest.push((*operator, Self::read_level(tokens, level + 1)?));
        }
        Ok(if rest.is_empty() { first } else { Self::Chain(first.into(), rest) })
    }

    fn read_atom(tokens: &mut Tokens<'_>) -> Result<Self> {
        if tokens.eat("(") {
            return Ok(Self::Parenthesized(tokens.nested(Self::read, ")")?.into()));
        }
        match tokens.word() {
            "" => Err(tokens.expected("a number or an argument's name")),
            "sizeof" if tokens.eat("(") => {
                let path = tokens.nested(|tokens| Ok(tokens.word().to_owned()), ")")?;
                Ok(Self::Operand(Operand::SizeOf(path)))
            }
            word => {
                Ok(word.parse().map_or(Self::Operand(Operand::Value(word.into())), Self::Number))
            }
        }
    }

    pub fn operands(&self) -> Vec<&Operand> {
        match self {
            Self::Number(_) => Vec::new(),
            Self::Operand(operand) => vec![operand],
            Self::Parenthesized(inner) => inner.operands(),
            Self::Chain(first, rest) => {
                let rest = rest.iter().flat_map(|(_, next)| next.operands());
                first.operands().into_iter().chain(rest).collect()
            }
        }
    }

    pub fn evaluate(
        &self,
        value_of: &impl Fn(&Operand) -> Option<i128>,
    ) -> std::result::Result<i128, NoValue> {
        match self {
            Self::Number(number) => Ok((*number).into()),
            Self::Operand(operand) => value_of(operand).ok_or(NoValue::Unknown),
            Self::Parenthesized(inner) => inner.evaluate(value_of),
            Self::Chain(first, rest) => {
                rest.iter().try_fold(first.evaluate(value_of)?, |left, (operator, right)| {
                    let apply = match *operator {
                        "+" => i128::checked_add,
                        "-" => i128::checked_sub,
                        "*" => i128::checked_mul,
                        "/" => i128::checked_div,
                        _ => i128::checked_rem,
                    };
                    apply(left, right.evaluate(value_of)?).ok_or(NoValue::Undefined)
                })
            }
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(path) => f.write_str(path),
            Self::SizeOf(path) => write!(f, "sizeof({path})"),
        }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Operand(operand) => operand.fmt(f),
            Self::Parenthesized(inner) => write!(f, "({inner})"),
            Self::Chain(first, rest) => {
                first.fmt(f)?;
                rest.iter().try_for_each(|(operator, next)| write!(f, " {operator} {next}"))
            }
        }
    }
}

/// Written like `n % 16 == 0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assumption {
    left: Expression,
    comparison: &'static str,
    right: Expression,
}

impl Assumption {
    pub fn operands(&self) -> Vec<&Operand> {
        [self.left.operands(), self.right.operands()].concat()
    }

    pub fn holds(
        &self,
        value_of: &impl Fn(&Operand) -> Option<i128>,
    ) -> std::result::Result<bool, NoValue> {
        let (left, right) = (self.left.evaluate(value_of)?, self.right.evaluate(value_of)?);
        Ok(match self.comparison {
            "==" => left == right,
            "!=" => left != right,
            "<=" => left <= right,
            ">=" => left >= right,
            "<" => left < right,
            _ => left > right,
        })
    }
}

impl FromStr for Assumption {
    type Err = ParseError;

    fn from_str(text: &str) -> std::result::Result<Self, ParseError> {
        tokens::parse(text, "an assumption", |tokens| {
            let left = Expression::read(tokens)?;
            let comparison = COMPARISONS.into_iter().find(|symbol| tokens.eat(symbol));
            let comparison = comparison.ok_or("write a comparison, like `n % 16 == 0`")?;
            Ok(Self { left, comparison, right: Expression::read(tokens)? })
        })
    }
}

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.left, self.comparison, self.right)
    }
}

serde_as_text!(Assumption);

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(text: &str) -> std::result::Result<bool, NoValue> {
        let value_of = |operand: &Operand| (operand.path() == "n").then_some(1001);
        text.parse::<Assumption>().unwrap().holds(&value_of)
    }

    #[test]
    fn arithmetic_is_that_of_c() {
        for text in ["(n+255)/256 == 4", "n - 1 - 1000 == 0", "1 + 2 * 3 % 4 == 3", "n%16 != 0"] {
            assert_eq!(holds(text), Ok(true), "{text}");
        }
        assert_eq!(holds("n % 16 == 0"), Ok(false));
        assert_eq!(holds("1 / (n - n) < 1"), Err(NoValue::Undefined));
        assert_eq!(holds("sizeof(x) < 1"), Err(NoValue::Unknown));
    }

    #[test]
    fn mistakes_are_refused() {
        let deep = format!("{}1{} == 1", "(".repeat(5000), ")".repeat(5000));
        for text in ["n", "n = 1", "n == ", "(n == 1", "n == 1 == 1", &deep] {
            assert!(text.parse::<Assumption>().is_err(), "{text}");
        }
    }
}
