//! The `.env` format, as Node's dotenv reads it.
//!
//! `dotenvy` expands `$name`, which would silently change a password that the Node hub took as it
//! is.

const QUOTES: [char; 3] = ['"', '\'', '`'];
const TYPOGRAPHIC_QUOTES: [char; 5] = ['“', '”', '‘', '’', '„'];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct SyntaxError {
    line: usize,
    problem: LineProblem,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum LineProblem {
    #[error("expected NAME=value")]
    NotAnAssignment,
    #[error("the quote is not closed")]
    UnclosedQuote,
    #[error("the value is in typographic quotes; use straight ones")]
    TypographicQuotes,
    #[error("a variable cannot hold a NUL character; save the file as UTF-8")]
    Nul,
}

/// The names and values in order. The error is for the first line that cannot be read.
pub fn parse(text: &str) -> Result<Vec<(String, String)>, SyntaxError> {
    // As in Node's dotenv, a line ends with LF, CRLF or CR.
    let text = text.replace("\r\n", "\n");
    let mut variables = Vec::new();
    let mut lines = text.split(['\n', '\r']).enumerate();
    while let Some((index, line)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let further_lines = lines.by_ref().map(|(_, line)| line);
        let variable = parse_assignment(line, further_lines).map_err(|problem| SyntaxError {
            line: index + 1,
            problem,
        })?;
        variables.push(variable);
    }
    Ok(variables)
}

/// What to write after the `=`, so that both the hub and Compose read `value`. `None` if they would
/// not agree.
pub fn quote(value: &str) -> Option<String> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || ":/._-".contains(it);
    if value.chars().all(is_plain) {
        return Some(value.to_owned());
    }
    if value.trim().is_empty() || value.contains(['\r', '\0']) {
        return None;
    }
    // Compose takes a backslash before a quote for an escape, and in double quotes expands `$`.
    if !value.contains('\'') && !value.ends_with('\\') {
        return Some(format!("'{value}'"));
    }
    (!value.contains(['"', '\\', '$'])).then(|| format!("\"{value}\""))
}

/// Takes as many of the further lines as a quoted value needs.
fn parse_assignment<'t>(
    line: &str,
    further_lines: impl Iterator<Item = &'t str>,
) -> Result<(String, String), LineProblem> {
    if line.contains('\0') {
        return Err(LineProblem::Nul);
    }
    let line = line.strip_prefix("export ").unwrap_or(line);
    let (name, value) = line.split_once('=').ok_or(LineProblem::NotAnAssignment)?;
    let name = name.trim();
    if name.is_empty() || !name.chars().all(is_name_character) {
        return Err(LineProblem::NotAnAssignment);
    }
    let value = match parse_value(value) {
        Err(LineProblem::UnclosedQuote) => read_on(value.trim_start(), further_lines)?,
        one_line => one_line?.to_owned(),
    };
    Ok((name.to_ascii_uppercase(), value))
}

/// A quoted value of several lines. Here the first quote that is not escaped has to close it, or a
/// forgotten quote would swallow the settings up to the next quoted one.
fn read_on<'t>(
    first_line: &str,
    further_lines: impl Iterator<Item = &'t str>,
) -> Result<String, LineProblem> {
    let (quote, beginning) = first_line.split_at(1);
    let mut value = beginning.to_owned();
    for line in further_lines {
        value.push('\n');
        let mut quotes = line.match_indices(quote).map(|(index, _)| index);
        let Some(end) = quotes.find(|index| !line[..*index].ends_with('\\')) else {
            value.push_str(line);
            continue;
        };
        if !without_comment(&line[end + 1..]).trim().is_empty() {
            break;
        }
        value.push_str(&line[..end]);
        return Ok(value);
    }
    Err(LineProblem::UnclosedQuote)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_.-".contains(character)
}

/// What follows the `=`, without its quotes and its comment.
fn parse_value(text: &str) -> Result<&str, LineProblem> {
    let trimmed = text.trim();
    for quote in QUOTES {
        if let Some(rest) = trimmed.strip_prefix(quote) {
            return up_to_closing_quote(rest, quote);
        }
    }
    if trimmed.starts_with(TYPOGRAPHIC_QUOTES) {
        return Err(LineProblem::TypographicQuotes);
    }
    Ok(without_comment(text).trim())
}

/// A quote closes the value only if nothing but a comment follows it. Any other is part of it.
fn up_to_closing_quote(text: &str, quote: char) -> Result<&str, LineProblem> {
    for (index, _) in text.match_indices(quote) {
        let after = text[index + 1..].trim_start();
        if after.is_empty() || after.starts_with('#') {
            return Ok(&text[..index]);
        }
    }
    Err(LineProblem::UnclosedQuote)
}

/// A `#` starts a comment only after a blank, so that a password can have one.
fn without_comment(text: &str) -> &str {
    for (index, _) in text.match_indices('#') {
        let before = &text[..index];
        if before.ends_with([' ', '\t']) {
            return before;
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assignments(text: &str) -> Vec<String> {
        parse(text)
            .unwrap()
            .into_iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect()
    }

    fn error(text: &str) -> String {
        parse(text).unwrap_err().to_string()
    }

    #[test]
    fn values_are_taken_as_they_are_typed_whatever_ends_the_lines() {
        let lines = [
            "# note",
            "",
            "export a = one two # note",
            "B=\"x # y\" # it's \"z\"",
            "C='pa$word'",
            "D=p#ss",
            "E= # none",
        ];
        for ending in ["\n", "\r\n", "\r"] {
            assert_eq!(
                assignments(&lines.join(ending)),
                ["A=one two", "B=x # y", "C=pa$word", "D=p#ss", "E="]
            );
        }
    }

    #[test]
    fn a_quoted_value_can_have_several_lines_but_swallows_no_setting() {
        let text = "A=\"one\r\n# two\r\n\r\nsaid \\\"3\\\"\" # note\r\nB='x\n'\nC=1";
        assert_eq!(
            assignments(text),
            ["A=one\n# two\n\nsaid \\\"3\\\"", "B=x\n", "C=1"]
        );
        assert_eq!(
            error("A=\"1\nB=2\nC=\"3\""),
            "line 1: the quote is not closed"
        );
    }

    proptest::proptest! {
        #[test]
        fn a_quoted_value_is_read_as_it_was(value in "[a'\"`#$\\\\ \n\r=“]{0,6}") {
            if let Some(quoted) = quote(&value) {
                let read = assignments(&format!("A={quoted}\nB='b'"));
                proptest::prop_assert_eq!(read, [format!("A={value}"), "B=b".to_owned()]);
            }
        }
    }

    #[test]
    fn a_broken_line_is_numbered() {
        assert_eq!(error("A=1\nB \"2\""), "line 2: expected NAME=value");
        assert_eq!(error("A=1\r\nB \"2\""), "line 2: expected NAME=value");
        assert_eq!(error("A=\"1"), "line 1: the quote is not closed");
        assert!(error("A=1\0").starts_with("line 1: a variable cannot hold a NUL"));
    }
}
