//! Reads a filter's smallest parts: marks, operators, paths and literals.

use serde_json::Value;

use super::error::{RqlProblem, SyntaxError};
use super::operator::Operator;
use crate::view::path::Path;

const QUOTES: [char; 2] = ['"', '\''];

/// A place in a filter. A method that fails leaves it at the fault.
pub struct Scanner<'t> {
    text: &'t str,
    /// What has not been read yet.
    rest: &'t str,
}

impl<'t> Scanner<'t> {
    pub fn new(text: &'t str) -> Self {
        Self { text, rest: text }
    }

    /// An error at the current place.
    pub fn error(&self, problem: RqlProblem) -> SyntaxError {
        let offset = self.text.len() - self.rest.len();
        SyntaxError::after(&self.text[..offset], problem)
    }

    pub fn skip_space(&mut self) {
        self.rest = self.rest.trim_start();
    }

    fn advance(&mut self, bytes: usize) {
        self.rest = &self.rest[bytes..];
    }

    pub fn expect_end(&mut self) -> Result<(), SyntaxError> {
        self.skip_space();
        if !self.rest.is_empty() {
            return Err(self.error(RqlProblem::ExpectedEnd));
        }
        Ok(())
    }

    /// Reads `mark` if it comes next.
    pub fn take(&mut self, mark: char) -> bool {
        self.skip_space();
        let Some(rest) = self.rest.strip_prefix(mark) else {
            return false;
        };
        self.rest = rest;
        true
    }

    pub fn expect(&mut self, mark: char) -> Result<(), SyntaxError> {
        if !self.take(mark) {
            return Err(self.error(RqlProblem::ExpectedMark(mark)));
        }
        Ok(())
    }

    /// What comes before the next comma or parenthesis.
    fn peek_word(&mut self) -> &'t str {
        self.skip_space();
        let word = self.rest.split([',', '(', ')']).next().unwrap_or_default();
        word.trim_end()
    }

    pub fn peek_operator(&mut self) -> Result<Operator, SyntaxError> {
        let word = self.peek_word();
        word.parse()
            .map_err(|_| self.error(RqlProblem::ExpectedOperator))
    }

    pub fn skip_word(&mut self) {
        let word = self.peek_word();
        self.advance(word.len());
    }

    /// Any other bare word is more likely a string without its quotes.
    pub fn is_at_path(&mut self) -> bool {
        let word = self.peek_word();
        let has_segments =
            word.contains('/') && word.starts_with(|it: char| it.is_alphabetic() || it == '/');
        has_segments || ["result", "previous", "rate"].contains(&word)
    }

    pub fn path(&mut self) -> Result<Path, SyntaxError> {
        let word = self.peek_word();
        if word.is_empty() || word.starts_with(QUOTES) {
            return Err(self.error(RqlProblem::ExpectedPath));
        }
        self.advance(word.len());
        Ok(Path::parse(word))
    }

    pub fn literal(&mut self) -> Result<Value, SyntaxError> {
        let word = self.peek_word();
        for quote in QUOTES {
            if word.starts_with(quote) {
                let string = self.string(quote);
                return string.ok_or_else(|| self.error(RqlProblem::BadString));
            }
        }
        // JSON has no leading plus.
        let json = word.strip_prefix('+').unwrap_or(word);
        match serde_json::from_str(json) {
            Ok(value @ (Value::Number(_) | Value::Bool(_) | Value::Null)) => {
                self.advance(word.len());
                Ok(value)
            }
            _ => Err(self.error(RqlProblem::ExpectedLiteral)),
        }
    }

    /// Reads the string that starts here with `quote`. Its escapes are JSON's, and `\'`, so it is
    /// rewritten as a JSON string for serde_json to decode.
    fn string(&mut self, quote: char) -> Option<Value> {
        let mut characters = self.rest.strip_prefix(quote)?.chars();
        let mut json = String::from('"');
        loop {
            match characters.next()? {
                character if character == quote => break,
                '\\' => match characters.next()? {
                    '\'' => json.push('\''),
                    escaped => json.extend(['\\', escaped]),
                },
                '"' => json.push_str("\\\""),
                character => json.push(character),
            }
        }
        json.push('"');
        let string = serde_json::from_str(&json).ok()?;
        self.rest = characters.as_str();
        Some(string)
    }
}
