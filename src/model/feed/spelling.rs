//! Takes out of a filter the spacing that does not change its meaning.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// A string is in single quotes, and doubles those in it.
    OData,
    /// A string is a whole argument in either quotes, with backslash escapes. A path may have spaces.
    Rql,
}

/// `None` if its quotes or parentheses do not match. Such a filter could escape from the
/// parentheses that it is put in.
pub fn tidy(text: &str, language: Language) -> Option<String> {
    let mut tidy = String::new();
    let mut depth = 0_usize;
    let mut spaces = String::new();
    // How long `tidy` was each time that it came back out of all parentheses.
    let mut closings = Vec::new();
    let mut characters = text.trim().chars();
    while let Some(character) = characters.next() {
        if character.is_whitespace() {
            spaces.push(character);
            continue;
        }
        let starts_argument = tidy.is_empty() || tidy.ends_with(['(', ',']);
        if !spaces.is_empty() && !starts_argument && !matches!(character, ')' | ',') {
            match language {
                Language::OData => tidy.push(' '),
                Language::Rql if character == '(' => {}
                Language::Rql => tidy.push_str(&spaces),
            }
        }
        spaces.clear();
        tidy.push(character);
        match (character, language) {
            ('(', _) => depth += 1,
            (')', _) => {
                depth = depth.checked_sub(1)?;
                if depth == 0 {
                    closings.push(tidy.len());
                }
            }
            ('\'', Language::OData) => copy_string(&mut characters, '\'', None, &mut tidy)?,
            ('\'' | '"', Language::Rql) if starts_argument => {
                copy_string(&mut characters, character, Some('\\'), &mut tidy)?;
            }
            _ => {}
        }
    }
    if depth > 0 {
        return None;
    }
    let is_enclosed = tidy.starts_with('(') && closings == [tidy.len()];
    if is_enclosed && language == Language::OData && tidy.len() > 2 {
        let inside = &tidy[1..tidy.len() - 1];
        return self::tidy(inside, language);
    }
    Some(tidy)
}

/// Up to and including the closing quote.
fn copy_string(
    characters: &mut impl Iterator<Item = char>,
    quote: char,
    escape: Option<char>,
    to: &mut String,
) -> Option<()> {
    loop {
        let character = characters.next()?;
        to.push(character);
        if character == quote {
            return Some(());
        }
        if Some(character) == escape {
            to.push(characters.next()?);
        }
    }
}

/// For OData.
pub fn replace_outside_quotes(text: &str, from: &str, to: &str) -> String {
    let parts = text.split('\'').enumerate().map(|(index, part)| {
        if index % 2 == 0 {
            part.replace(from, to)
        } else {
            part.to_owned()
        }
    });
    parts.collect::<Vec<_>>().join("'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_and_paths_keep_their_spaces() {
        let odata = |text| tidy(text, Language::OData);
        let tidied = odata("( (a eq 'x'' ) ,  y') or  not ( b ) )");
        assert_eq!(tidied.as_deref(), Some("(a eq 'x'' ) ,  y') or not (b)"));
        assert_eq!(odata("a eq 'x"), None);

        let tidied = tidy(r#"and ( eq( it's  a , "x\" ,  y" ) )"#, Language::Rql);
        assert_eq!(tidied.as_deref(), Some(r#"and(eq(it's  a,"x\" ,  y"))"#));
    }
}
