//! The hub's one reader and writer of OData: paths, query options and expressions.
//!
//! The grammar is FROST's. What lies outside it is kept as *foreign* text, since another server may
//! understand it. Such text has matching quotes and parentheses, so it stays in its place when a
//! tree is printed. Callers with limits may not use it.

mod expression;
mod lexer;
mod options;
mod parser;
mod path;
#[cfg(test)]
mod tests;

pub use expression::{
    Expression, Literal, MAX_ID_CONDITION_BYTES, Member, Operator, Step, id_batches,
};
pub use lexer::tidy;
pub use options::{Direction, Expansion, Field, Options};
pub use parser::written_options;
pub use path::{Path, Resource, Segment};
