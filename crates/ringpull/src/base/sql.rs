//! Whether a broker would accept an SQL92 filter.
//!
//! Its dialect is a small one, that of JMS selectors without arithmetic or `LIKE`, so a general SQL
//! parser would accept too much. From the loosest binding to the tightest:
//!
//! | Level | Operators |
//! |---|---|
//! | 1, 2 | `OR`, `AND` |
//! | 3 | `=`, `<>`, `IS [NOT] NULL` |
//! | 4 | `<`, `<=`, `>`, `>=`, `[NOT] BETWEEN`, `IN`, `CONTAINS`, `STARTSWITH`, `ENDSWITH` |
//! | 5 | `+`, `-` and `NOT` before a value |

mod token;

use self::token::{Token, Tokens};

/// Keeps the recursion far from the end of a thread's stack.
const MAX_DEPTH: usize = 200;
const TEXT_TESTS: [&str; 3] = ["CONTAINS", "STARTSWITH", "ENDSWITH"];

/// Why a filter would be refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}, at character {position}")]
pub(crate) struct Mistake {
    reason: &'static str,
    /// Counted from 1.
    position: usize,
}

/// Checks a filter. A broker ignores whatever follows a complete condition, as in `a LIKE 'x%'`.
/// Java members of the group may have such a filter, so it is accepted here too, with a warning.
pub(crate) fn check(filter: &str) -> Result<(), Mistake> {
    let tokens = Tokens::new(filter);
    let mut parser = Parser { tokens, depth: 0 };
    let parsed = parser.any_of().and_then(Value::as_condition);
    let rest = parser.tokens.rest();
    let position = filter[..filter.len() - rest.len()].chars().count() + 1;
    parsed.map_err(|reason| Mistake { reason, position })?;
    if !rest.is_empty() {
        tracing::warn!(filter, "brokers ignore this filter from {rest:?} on");
    }
    Ok(())
}

/// As much of an expression's type as decides where it may stand.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    Condition,
    Property,
    Negation,
    Number(f64),
    Text,
    Truth,
    Null,
}

type Parsed<T = Value> = Result<T, &'static str>;

impl Value {
    fn as_condition(self) -> Parsed {
        match self {
            Self::Condition | Self::Property | Self::Truth | Self::Null => Ok(Self::Condition),
            _ => Err("a value stands where a condition is needed"),
        }
    }

    fn equals(self, other: Self) -> Parsed {
        match (self, other) {
            (Self::Null, _) | (_, Self::Null) => Err("write IS NULL or IS NOT NULL"),
            (Self::Truth, Self::Number(_) | Self::Text) => {
                Err("TRUE and FALSE cannot be compared with a number or text")
            }
            _ => Ok(Self::Condition),
        }
    }

    fn orders(self, other: Self) -> Parsed {
        let is_numeric = |it| matches!(it, Self::Property | Self::Negation | Self::Number(_));
        match is_numeric(self) && is_numeric(other) {
            true => Ok(Self::Condition),
            false => Err("only numbers and properties can be greater or less"),
        }
    }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    depth: usize,
}

impl Parser<'_> {
    fn any_of(&mut self) -> Parsed {
        self.joined("OR", |parser| parser.joined("AND", Self::equality))
    }

    fn joined(&mut self, word: &str, part: fn(&mut Self) -> Parsed) -> Parsed {
        let mut value = part(self)?;
        while self.tokens.accept(word)? {
            value = value.as_condition().and(part(self)?.as_condition())?;
        }
        Ok(value)
    }

    fn equality(&mut self) -> Parsed {
        let mut value = self.comparison()?;
        loop {
            value = if self.tokens.accept_any(&["=", "<>"])? {
                value.equals(self.comparison()?)?
            } else if self.tokens.accept("IS")? {
                self.tokens.accept("NOT")?;
                self.expect("NULL", "IS needs NULL or NOT NULL")?;
                Value::Condition
            } else {
                return Ok(value);
            };
        }
    }

    fn comparison(&mut self) -> Parsed {
        let mut value = self.signed()?;
        loop {
            if self.tokens.accept_any(&["<", "<=", ">", ">="])? {
                value = value.orders(self.signed()?)?;
                continue;
            }
            let is_negated = self.tokens.accept("NOT")?;
            if self.tokens.accept_any(&TEXT_TESTS)? {
                self.text()?;
            } else if self.tokens.accept("BETWEEN")? {
                self.bounds_of(value, is_negated)?;
            } else if self.tokens.accept("IN")? {
                self.list_for(value)?;
            } else if is_negated {
                return Err("NOT needs BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH here");
            } else {
                return Ok(value);
            }
            value = Value::Condition;
        }
    }

    /// A broker checks the order of the bounds for BETWEEN, but not for NOT BETWEEN.
    fn bounds_of(&mut self, value: Value, is_negated: bool) -> Parsed {
        let low = self.signed()?;
        self.expect("AND", "BETWEEN needs AND")?;
        match (low, self.signed()?) {
            (Value::Number(low), Value::Number(high)) if low > high && !is_negated => {
                Err("the lower bound comes first")
            }
            (_, high) => value.orders(low).and(value.orders(high)),
        }
    }

    fn list_for(&mut self, value: Value) -> Parsed<()> {
        if value != Value::Property {
            return Err("only a property can be IN a list");
        }
        self.expect("(", "IN needs a list in parentheses")?;
        self.text()?;
        while self.tokens.accept(",")? {
            self.text()?;
        }
        self.expect(")", "the list is not closed")
    }

    fn signed(&mut self) -> Parsed {
        self.depth += 1;
        let value = if self.depth > MAX_DEPTH {
            return Err("it is nested too deeply");
        } else if self.tokens.accept("+")? {
            self.signed()?
        } else if self.tokens.accept("-")? {
            self.signed().and(Ok(Value::Negation))?
        } else if self.tokens.accept("NOT")? {
            self.signed()?.as_condition()?
        } else if self.tokens.accept("(")? {
            let inner = self.any_of()?;
            self.expect(")", "a parenthesis is not closed")?;
            inner
        } else {
            self.operand()?
        };
        self.depth -= 1;
        Ok(value)
    }

    fn operand(&mut self) -> Parsed {
        let value = match self.tokens.peek()? {
            Token::Name => Value::Property,
            Token::Text => Value::Text,
            Token::Integer(digits) => {
                let number = digits.parse::<i64>().or(Err("the number is too large"))?;
                Value::Number(number as f64)
            }
            Token::Decimal(0.0) => return Err("write zero as 0"),
            Token::Decimal(number) if number.is_infinite() => {
                return Err("the number is too large");
            }
            Token::Decimal(number) => Value::Number(number),
            Token::Symbol("TRUE" | "FALSE") => Value::Truth,
            Token::Symbol("NULL") => Value::Null,
            Token::Symbol(_) | Token::End => return Err("a property or a value is missing"),
        };
        self.tokens.advance();
        Ok(value)
    }

    fn text(&mut self) -> Parsed<()> {
        match self.tokens.peek()? {
            Token::Text => self.tokens.advance(),
            _ => return Err("text in single quotes is needed"),
        }
        Ok(())
    }

    fn expect(&mut self, symbol: &str, mistake: &'static str) -> Parsed<()> {
        self.tokens.accept(symbol)?.then_some(()).ok_or(mistake)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_filters_pass() {
        for filter in [
            "TAGS is not null and TAGS in ('a', 'it''s') -- a comment\n",
            "(a between 1 and 2.5 or not b) and c <> '贵' /* too */",
            "a >= -1 AND b NOT STARTSWITH 'x' AND c = TRUE",
            "a NOT BETWEEN 7 AND 0",
        ] {
            assert_eq!(check(filter), Ok(()), "{filter}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        let deep = "(".repeat(100_000);
        for (filter, wanted) in [
            ("a >", "value is missing, at character 4"),
            ("b = '贵' and a != 1", "write <> for !=, at character 15"),
            ("a = \"x\"", "single quotes, at character 5"),
            ("a = 'x", "not closed"),
            ("a = null", "IS NULL"),
            ("a > 'x'", "only numbers"),
            ("a between 2 and 1", "lower bound"),
            ("a in (1)", "single quotes"),
            ("7", "condition is needed"),
            (&deep, "too deeply"),
        ] {
            let mistake = check(filter).unwrap_err().to_string();
            assert!(mistake.contains(wanted), "{mistake}");
        }
    }
}
