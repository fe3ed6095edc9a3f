//! An Ampersand `SERVICE … ENDSERVICE` block: the relations that a consumer can store.

use super::relation::Relation;
pub use super::relation::Service;
pub use super::scanner::SyntaxError;
use super::scanner::{Scanner, TypingProblem};

pub fn parse(text: &str) -> Result<Service, SyntaxError> {
    // A parameter that is read from a file may bring that file's BOM.
    let mut scanner = Scanner::new(text.trim_start_matches('\u{feff}'));
    scanner.expect_keyword("SERVICE")?;
    skip_service_name(&mut scanner);

    let mut service = Service::default();
    while !scanner.take_keyword("ENDSERVICE") {
        if scanner.take_keyword("RELATION") {
            service.relations.insert(parse_relation(&mut scanner)?);
        } else if scanner.take_keyword("REPRESENT") {
            parse_representation(&mut scanner, &mut service)?;
        } else {
            return Err(scanner.error(TypingProblem::ExpectedStatement));
        }
    }
    if !scanner.is_at_end() {
        return Err(scanner.error(TypingProblem::ExpectedEnd));
    }
    Ok(service)
}

/// The name is optional, so a keyword in its place is not one.
fn skip_service_name(scanner: &mut Scanner) {
    let word = scanner.peek_word().to_ascii_uppercase();
    if !matches!(word.as_str(), "RELATION" | "REPRESENT" | "ENDSERVICE") {
        scanner.take_name();
    }
}

/// `name[Source*Target]`. Properties such as `[UNI,TOT]`, `PRAGMA` and `MEANING` may follow. They
/// are read, and have no bearing on the match.
fn parse_relation(scanner: &mut Scanner) -> Result<Relation, SyntaxError> {
    let name = scanner.name()?;
    scanner.expect('[')?;
    let source = scanner.name()?;
    scanner.expect('*')?;
    let target = scanner.name()?;
    scanner.expect(']')?;

    skip_properties(scanner)?;
    while scanner.take_keyword("PRAGMA") || scanner.take_keyword("MEANING") {
        scanner.skip_prose();
    }
    Ok(Relation {
        name,
        source,
        target,
    })
}

fn skip_properties(scanner: &mut Scanner) -> Result<(), SyntaxError> {
    if !scanner.take('[') {
        return Ok(());
    }
    let is_empty = scanner.take(']');
    if !is_empty {
        scanner.names()?;
        scanner.expect(']')?;
    }
    Ok(())
}

/// `Concept, Other TYPE INTEGER`
fn parse_representation(scanner: &mut Scanner, service: &mut Service) -> Result<(), SyntaxError> {
    let concepts = scanner.names()?;
    scanner.expect_keyword("TYPE")?;
    // The type is only peeked at until the end, so that either error points at it.
    let representation = match scanner.peek_word().parse() {
        Ok(representation) => representation,
        Err(unknown) => return Err(scanner.error(TypingProblem::UnknownType(unknown))),
    };
    for concept in concepts {
        if let Some(earlier) = service.representations.get(&concept)
            && *earlier != representation
        {
            return Err(scanner.error(TypingProblem::ConflictingType { concept }));
        }
        service.representations.insert(concept, representation);
    }
    scanner.skip_word();
    Ok(())
}
