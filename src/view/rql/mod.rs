//! Eclipse Ditto's RQL, compiled to a predicate.

mod error;
mod operator;
mod parser;
mod scanner;
#[cfg(test)]
mod tests;

pub use error::SyntaxError;
use error::{MAX_FILTER_BYTES, RqlProblem};

pub(super) use parser::Operands;

use super::predicate::Predicate;

pub fn parse(text: &str) -> Result<Predicate, SyntaxError> {
    parse_with(text, Operands::Literals)
}

pub(super) fn parse_with(text: &str, operands: Operands) -> Result<Predicate, SyntaxError> {
    if text.len() > MAX_FILTER_BYTES {
        let allowed = &text[..text.floor_char_boundary(MAX_FILTER_BYTES)];
        return Err(SyntaxError::after(allowed, RqlProblem::TooLong));
    }
    parser::parse(text, operands)
}
