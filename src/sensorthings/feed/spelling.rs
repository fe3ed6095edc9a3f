//! Takes out of a feed's `when` the spacing that does not change its meaning.

/// `None` if its quotes or parentheses do not match. In RQL a string is a whole argument in either
/// quotes, with backslash escapes, and a path may have spaces.
pub fn tidy_rql(text: &str) -> Option<String> {
    let mut tidy = String::new();
    let mut depth = 0_usize;
    let mut spaces = String::new();
    let mut characters = text.trim().chars();
    while let Some(character) = characters.next() {
        if character.is_whitespace() {
            spaces.push(character);
            continue;
        }
        let starts_argument = tidy.is_empty() || tidy.ends_with(['(', ',']);
        if !starts_argument && !matches!(character, '(' | ')' | ',') {
            tidy.push_str(&spaces);
        }
        spaces.clear();
        tidy.push(character);
        match character {
            '(' => depth += 1,
            ')' => depth = depth.checked_sub(1)?,
            '\'' | '"' if starts_argument => copy_string(&mut characters, character, &mut tidy)?,
            _ => {}
        }
    }
    (depth == 0).then_some(tidy)
}

/// Up to and including the closing quote.
fn copy_string(
    characters: &mut impl Iterator<Item = char>,
    quote: char,
    to: &mut String,
) -> Option<()> {
    loop {
        let character = characters.next()?;
        to.push(character);
        if character == quote {
            return Some(());
        }
        if character == '\\' {
            to.push(characters.next()?);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_and_paths_keep_their_spaces() {
        let tidied = tidy_rql(r#"and ( eq( it's  a , "x\" ,  y" ) )"#);
        assert_eq!(tidied.as_deref(), Some(r#"and(eq(it's  a,"x\" ,  y"))"#));
    }
}
