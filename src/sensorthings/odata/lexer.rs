//! Cuts OData into tokens. It takes any text, and leaves it to the parser to find fault.

use std::sync::LazyLock;

use regex::Regex;

/// A moment, a period, a date or a time of day. The longer forms come first.
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    let date = "-?[0-9]+-[0-9]{2}-[0-9]{2}";
    let clock = r"[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?";
    let moment = format!("{date}[Tt]{clock}([Zz]|[+-][0-9]{{2}}:[0-9]{{2}})");
    let end = format!("({moment}|P[0-9YMWDTHS.]+)");
    Regex::new(&format!("^({end}/{end}|{moment}|{date}|{clock})")).expect("the pattern is valid")
});
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[+-]?[0-9]+(\.[0-9]+)?([Ee][+-]?[0-9]+)?").expect("the pattern is valid")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A name or a keyword, such as `Thing`, `@iot.id`, `$filter` or `eq`.
    Word,
    Number,
    Time,
    /// In single quotes, which it doubles.
    Text,
    /// From a quote that is never closed to the end.
    Unclosed,
    /// Any other character.
    Mark(char),
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'t> {
    pub kind: Kind,
    pub text: &'t str,
    /// Where it starts in the source, in bytes.
    pub start: usize,
}

impl Token<'_> {
    pub fn end(self) -> usize {
        self.start + self.text.len()
    }

    pub fn is(self, mark: char) -> bool {
        self.kind == Kind::Mark(mark)
    }
}

pub fn tokens(source: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        // In `result/0` and `properties/2024-01-31`, digits are a name.
        let is_in_path = tokens.last().is_some_and(|token| token.is('/'));
        let literal = if is_in_path { None } else { literal_at(rest) };
        let (kind, length) = match literal {
            Some(literal) => literal,
            None if first == '\'' => quoted_at(rest),
            None if is_in_word(first) => (Kind::Word, word_length(rest)),
            None => (Kind::Mark(first), first.len_utf8()),
        };
        let (text, after) = rest.split_at(length);
        let start = source.len() - rest.len();
        tokens.push(Token { kind, text, start });
        rest = after.trim_start();
    }
    tokens
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "_.-@$".contains(character)
}

fn word_length(text: &str) -> usize {
    text.find(|it| !is_in_word(it)).unwrap_or(text.len())
}

fn literal_at(text: &str) -> Option<(Kind, usize)> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-P".contains(first)) {
        return None;
    }
    // Most are ids, which need no pattern.
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let after_digits = text[digits..].chars().next();
    if digits > 0 && after_digits.is_none_or(|next| " ),".contains(next)) {
        return Some((Kind::Number, digits));
    }
    let time = TIME.find(text).map(|found| (Kind::Time, found.end()));
    let (kind, length) = time.or_else(|| Some((Kind::Number, NUMBER.find(text)?.end())))?;
    (!text[length..].starts_with(is_in_word)).then_some((kind, length))
}

fn quoted_at(text: &str) -> (Kind, usize) {
    let mut length = 0;
    while text[length..].starts_with('\'') {
        match text[length + 1..].find('\'') {
            Some(inside) => length += inside + 2,
            None => return (Kind::Unclosed, text.len()),
        }
    }
    (Kind::Text, length)
}

/// Whether its quotes and parentheses match.
pub fn is_balanced(tokens: &[Token<'_>]) -> bool {
    let mut depth = 0_usize;
    for token in tokens {
        match token.kind {
            Kind::Unclosed => return false,
            Kind::Mark('(') => depth += 1,
            Kind::Mark(')') if depth == 0 => return false,
            Kind::Mark(')') => depth -= 1,
            _ => {}
        }
    }
    depth == 0
}

/// The places of a mark outside all parentheses.
pub fn outermost(tokens: &[Token<'_>], mark: char) -> Vec<usize> {
    let mut depth = 0_isize;
    let mut places = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        match token.kind {
            Kind::Mark('(') => depth += 1,
            Kind::Mark(')') => depth -= 1,
            _ if depth <= 0 && token.is(mark) => places.push(index),
            _ => {}
        }
    }
    places
}

/// A filter without needless spaces, or parentheses around the whole. `None` unless its quotes and
/// parentheses match.
///
/// It is part of a feed's stored key, so it must never change. That is why it goes by the tokens,
/// and not by the tree: `not(a)` and `not (a)` are stored as two feeds.
pub fn tidy(filter: &str) -> Option<String> {
    let all = tokens(filter);
    let mut tokens = all.as_slice();
    if !is_balanced(tokens) {
        return None;
    }
    while let [first, inside @ .., last] = tokens
        && first.is('(')
        && last.is(')')
        && !inside.is_empty()
        && is_balanced(inside)
    {
        tokens = inside;
    }
    let mut tidy = tokens.first().map_or("", |first| first.text).to_owned();
    for (before, token) in tokens.iter().zip(tokens.iter().skip(1)) {
        let is_separated = before.is('(') || before.is(',') || token.is(')') || token.is(',');
        if before.end() < token.start && !is_separated {
            tidy.push(' ');
        }
        tidy.push_str(token.text);
    }
    Some(tidy)
}
