//! Reads the smallest parts of Ampersand's language: keywords, marks, names and strings.

use crate::model::word::UnknownWord;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {problem}")]
pub struct SyntaxError {
    pub line: usize,
    column: usize,
    problem: TypingProblem,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TypingProblem {
    #[error("expected {0}")]
    ExpectedKeyword(&'static str),
    #[error("expected RELATION, REPRESENT or ENDSERVICE")]
    ExpectedStatement,
    #[error("expected nothing after ENDSERVICE")]
    ExpectedEnd,
    #[error("expected `{0}`")]
    ExpectedMark(char),
    #[error("expected a name")]
    ExpectedName,
    #[error("{0}")]
    UnknownType(UnknownWord),
    #[error("{concept} already has another type")]
    ConflictingType { concept: String },
}

/// A place in a text. Each method that reads first skips blanks and comments.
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
    pub fn error(&self, problem: TypingProblem) -> SyntaxError {
        let before = &self.text[..self.text.len() - self.rest.len()];
        let before_on_line = before.rsplit('\n').next().unwrap_or_default();
        SyntaxError {
            line: before.matches('\n').count() + 1,
            column: before_on_line.chars().count() + 1,
            problem,
        }
    }

    /// Skips comments too. One that is never closed stays, and is what the next error points at.
    fn skip_space(&mut self) {
        loop {
            self.rest = self.rest.trim_start();
            if self.rest.starts_with("--") {
                let line_end = self.rest.find(['\n', '\r']).unwrap_or(self.rest.len());
                self.advance(line_end);
            } else if let Some(rest) = after_block(self.rest, "{-", "-}") {
                self.rest = rest;
            } else {
                return;
            }
        }
    }

    fn advance(&mut self, bytes: usize) {
        self.rest = &self.rest[bytes..];
    }

    pub fn is_at_end(&mut self) -> bool {
        self.skip_space();
        self.rest.is_empty()
    }

    /// The identifier that comes next. It is empty if something else does.
    pub fn peek_word(&mut self) -> &'t str {
        self.skip_space();
        let ends_word = |next: char| !next.is_alphanumeric() && !"_'.:@".contains(next);
        let length = self.rest.find(ends_word).unwrap_or(self.rest.len());
        &self.rest[..length]
    }

    pub fn skip_word(&mut self) {
        let word = self.peek_word();
        self.advance(word.len());
    }

    /// Reads `keyword` if it comes next, in any letter case.
    pub fn take_keyword(&mut self, keyword: &str) -> bool {
        if !self.peek_word().eq_ignore_ascii_case(keyword) {
            return false;
        }
        self.advance(keyword.len());
        true
    }

    pub fn expect_keyword(&mut self, keyword: &'static str) -> Result<(), SyntaxError> {
        if !self.take_keyword(keyword) {
            return Err(self.error(TypingProblem::ExpectedKeyword(keyword)));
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
            return Err(self.error(TypingProblem::ExpectedMark(mark)));
        }
        Ok(())
    }

    fn take_string(&mut self) -> Option<&'t str> {
        self.skip_space();
        let (string, rest) = self.rest.strip_prefix('"')?.split_once('"')?;
        self.rest = rest;
        Some(string)
    }

    /// Reads a name if one comes next. In quotes it can be any property's name.
    pub fn take_name(&mut self) -> Option<&'t str> {
        if let Some(string) = self.take_string() {
            return Some(string);
        }
        let word = self.peek_word();
        if word.is_empty() {
            return None;
        }
        self.advance(word.len());
        Some(word)
    }

    pub fn name(&mut self) -> Result<String, SyntaxError> {
        match self.take_name() {
            Some(name) => Ok(name.to_owned()),
            None => Err(self.error(TypingProblem::ExpectedName)),
        }
    }

    /// One or more, with commas between them.
    pub fn names(&mut self) -> Result<Vec<String>, SyntaxError> {
        let mut names = vec![self.name()?];
        while self.take(',') {
            names.push(self.name()?);
        }
        Ok(names)
    }

    /// Skips text for people: a `{+ … +}` block, or any number of strings.
    pub fn skip_prose(&mut self) {
        self.skip_space();
        if let Some(rest) = after_block(self.rest, "{+", "+}") {
            self.rest = rest;
            return;
        }
        while self.take_string().is_some() {}
    }
}

/// What follows the block that `text` starts with. `None` if there is none, or it is not closed.
fn after_block<'t>(text: &'t str, opening: &str, closing: &str) -> Option<&'t str> {
    let (_inside, after) = text.strip_prefix(opening)?.split_once(closing)?;
    Some(after)
}
