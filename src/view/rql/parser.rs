//! RQL's grammar: an operator, and its arguments in parentheses.

use serde_json::Value;

use super::error::{MAX_DEPTH, MAX_PATTERN_BYTES, MAX_PATTERNS, RqlProblem, SyntaxError};
use super::operator::Operator;
use super::scanner::Scanner;
use crate::view::like::{Case, Pattern};
use crate::view::path::Path;
use crate::view::predicate::{Comparison, Order, Predicate, Relation};
use crate::view::values::Literals;

/// What a value can be compared with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operands {
    Literals,
    PathsToo,
}

pub fn parse(text: &str, operands: Operands) -> Result<Predicate, SyntaxError> {
    let mut parser = Parser {
        scanner: Scanner::new(text),
        operands,
        pattern_count: 0,
    };
    let predicate = parser.query(1)?;
    parser.scanner.expect_end()?;
    Ok(predicate)
}

struct Parser<'t> {
    scanner: Scanner<'t>,
    operands: Operands,
    pattern_count: usize,
}

impl Parser<'_> {
    /// `depth` is 1 for the outermost query.
    fn query(&mut self, depth: usize) -> Result<Predicate, SyntaxError> {
        let operator = self.scanner.peek_operator()?;
        if depth > MAX_DEPTH {
            return Err(self.scanner.error(RqlProblem::TooDeep));
        }
        self.scanner.skip_word();
        self.scanner.expect('(')?;
        let predicate = match operator {
            Operator::And => Predicate::All(self.queries(depth + 1)?),
            Operator::Or => Predicate::Any(self.queries(depth + 1)?),
            Operator::Not => Predicate::Not(Box::new(self.query(depth + 1)?)),
            Operator::Exists => Predicate::Exists(self.scanner.path()?),
            Operator::Equal => self.relation(Relation::Equal)?,
            Operator::NotEqual => self.relation(Relation::Differs)?,
            Operator::In => self.one_of()?,
            Operator::Greater => self.relation(Relation::Order(Order::Greater))?,
            Operator::GreaterOrEqual => self.relation(Relation::Order(Order::GreaterOrEqual))?,
            Operator::Less => self.relation(Relation::Order(Order::Less))?,
            Operator::LessOrEqual => self.relation(Relation::Order(Order::LessOrEqual))?,
            Operator::Like => self.like(Case::Sensitive)?,
            Operator::LikeInAnyCase => self.like(Case::Insensitive)?,
        };
        self.scanner.expect(')')?;
        Ok(predicate)
    }

    /// One or more, with commas between them.
    fn queries(&mut self, depth: usize) -> Result<Vec<Predicate>, SyntaxError> {
        let mut queries = vec![self.query(depth)?];
        while self.scanner.take(',') {
            queries.push(self.query(depth)?);
        }
        Ok(queries)
    }

    /// The first argument of a comparison, and the comma after it.
    fn compared_path(&mut self) -> Result<Path, SyntaxError> {
        let path = self.scanner.path()?;
        self.scanner.expect(',')?;
        Ok(path)
    }

    fn relation(&mut self, relation: Relation) -> Result<Predicate, SyntaxError> {
        let path = self.compared_path()?;
        if self.operands == Operands::PathsToo && self.scanner.is_at_path() {
            return Ok(Predicate::Relate(path, relation, self.scanner.path()?));
        }
        let literal = self.scanner.literal()?;
        let comparison = match relation {
            Relation::Equal => Comparison::In(Literals::new(vec![literal])),
            Relation::Differs => Comparison::Differs(literal),
            Relation::Order(order) => Comparison::Order(order, literal),
        };
        Ok(Predicate::Compare(path, comparison))
    }

    fn one_of(&mut self) -> Result<Predicate, SyntaxError> {
        let path = self.compared_path()?;
        let mut literals = vec![self.scanner.literal()?];
        while self.scanner.take(',') {
            literals.push(self.scanner.literal()?);
        }
        Ok(Predicate::Compare(
            path,
            Comparison::In(Literals::new(literals)),
        ))
    }

    fn like(&mut self, case: Case) -> Result<Predicate, SyntaxError> {
        let path = self.compared_path()?;
        let pattern = self.pattern(case)?;
        Ok(Predicate::Compare(path, Comparison::Like(pattern)))
    }

    fn pattern(&mut self, case: Case) -> Result<Pattern, SyntaxError> {
        self.scanner.skip_space();
        // Made before the pattern is read, so that it points at the pattern's start.
        let bad_pattern = self.scanner.error(RqlProblem::BadPattern);
        let Value::String(pattern) = self.scanner.literal()? else {
            return Err(bad_pattern);
        };
        self.pattern_count += 1;
        if pattern.len() > MAX_PATTERN_BYTES || self.pattern_count > MAX_PATTERNS {
            return Err(bad_pattern);
        }
        Ok(Pattern::new(&pattern, case))
    }
}
