//! What can be wrong with a filter, and the limits that bound its cost.

use super::operator::Operator;

pub const MAX_FILTER_BYTES: usize = 4096;
pub const MAX_DEPTH: usize = 32;
pub const MAX_PATTERN_BYTES: usize = 256;
pub const MAX_PATTERNS: usize = 16;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at position {position}")]
pub struct SyntaxError {
    /// How many characters come before the fault.
    pub position: usize,
    problem: RqlProblem,
}

impl SyntaxError {
    /// `before` is the part of the filter that comes before the fault.
    pub(super) fn after(before: &str, problem: RqlProblem) -> Self {
        Self {
            position: before.chars().count(),
            problem,
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RqlProblem {
    #[error("the filter is longer than {MAX_FILTER_BYTES} bytes")]
    TooLong,
    #[error("the filter nests deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("expected the end of the filter")]
    ExpectedEnd,
    #[error("expected `{0}`")]
    ExpectedMark(char),
    #[error("expected one of {}", Operator::names())]
    ExpectedOperator,
    #[error("expected a path, without quotes")]
    ExpectedPath,
    #[error("expected a number, a string in quotes, true, false or null")]
    ExpectedLiteral,
    #[error("the string is not closed, or has a bad escape")]
    BadString,
    #[error(
        "expected a string of up to {MAX_PATTERN_BYTES} bytes, and at most {MAX_PATTERNS} of them"
    )]
    BadPattern,
}
