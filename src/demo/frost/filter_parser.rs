//! Reads a `$filter`. It knows comparisons of a property with a literal, and two functions.

use std::collections::VecDeque;
use std::sync::LazyLock;

use regex::Regex;

use super::dialect::{Dialect, Refusal};
use super::filter::{Filter, Operator};
use super::kind::Kind;
use super::operand::{PropertyPath, Scalar};
use super::polygon::Polygon;

/// Each may take a level of the stack.
const MOST_OPENINGS: usize = 300;

/// Quoted text, a word, or any one other character.
static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"'(?:[^']|'')*'|[^ ()']+|[^ ]").unwrap());

pub fn parse_filter(text: &str, kind: Kind, dialect: &Dialect) -> Result<Filter, Refusal> {
    let mut parser = Parser {
        tokens: TOKEN.find_iter(text).map(|token| token.as_str()).collect(),
        kind,
        dialect,
    };
    let openings = parser
        .tokens
        .iter()
        .filter(|it| matches!(**it, "(" | "not"));
    if openings.count() > MOST_OPENINGS {
        return Err(Refusal::invalid_query("("));
    }
    let filter = parser.disjunction()?;
    match parser.tokens.front() {
        Some(extra) => Err(Refusal::invalid_query(extra)),
        None => Ok(filter),
    }
}

struct Parser<'p> {
    tokens: VecDeque<&'p str>,
    kind: Kind,
    dialect: &'p Dialect,
}

impl<'p> Parser<'p> {
    fn take(&mut self) -> Result<&'p str, Refusal> {
        let token = self.tokens.pop_front();
        token.ok_or_else(|| Refusal::invalid_query("the end"))
    }

    fn take_if(&mut self, wanted: &str) -> bool {
        let is_next = self.tokens.front() == Some(&wanted);
        if is_next {
            self.tokens.pop_front();
        }
        is_next
    }

    fn disjunction(&mut self) -> Result<Filter, Refusal> {
        let mut parts = vec![self.conjunction()?];
        while self.take_if("or") {
            parts.push(self.conjunction()?);
        }
        Ok(Filter::Any(parts))
    }

    fn conjunction(&mut self) -> Result<Filter, Refusal> {
        let mut parts = vec![self.term()?];
        while self.take_if("and") {
            parts.push(self.term()?);
        }
        Ok(Filter::All(parts))
    }

    fn term(&mut self) -> Result<Filter, Refusal> {
        if self.take_if("not") {
            return Ok(Filter::Not(Box::new(self.term()?)));
        }
        // For a point they differ only on the edge.
        if self.take_if("st_within") || self.take_if("st_intersects") {
            return self.within();
        }
        if self.take_if("substringof") {
            return self.substring();
        }
        if !self.take_if("(") {
            return self.comparison();
        }
        let inner = self.disjunction()?;
        match self.take()? {
            ")" => Ok(inner),
            other => Err(Refusal::invalid_query(other)),
        }
    }

    fn within(&mut self) -> Result<Filter, Refusal> {
        if !self.take_if("(") {
            return Err(Refusal::invalid_query("st_within"));
        }
        // A comma does not end a token, so the arguments are joined and then split.
        let mut arguments = String::new();
        while !self.take_if(")") {
            arguments.push_str(self.take()?);
        }
        let invalid = || Refusal::invalid_query(&arguments);
        let (path, literal) = arguments.split_once(',').ok_or_else(invalid)?;
        Ok(Filter::Within {
            path: PropertyPath::parse(path, self.kind, self.dialect)?,
            polygon: Polygon::from_literal(literal).ok_or_else(invalid)?,
        })
    }

    fn substring(&mut self) -> Result<Filter, Refusal> {
        let tokens: Result<Vec<_>, _> = (0..7).map(|_| self.take()).collect();
        let ["(", literal, ",tolower", "(", path, ")", ")"] = tokens?[..] else {
            return Err(Refusal::invalid_query("substringof"));
        };
        let Some(Scalar::Text(part)) = Scalar::from_literal(literal) else {
            return Err(Refusal::invalid_query(literal));
        };
        let path = PropertyPath::parse(path, self.kind, self.dialect)?;
        Ok(Filter::LowerCaseContains { path, part })
    }

    fn comparison(&mut self) -> Result<Filter, Refusal> {
        let mut left = self.take()?;
        let mut operator = match self.take()? {
            "eq" => Operator::Eq,
            "ne" => Operator::Ne,
            "gt" => Operator::Gt,
            "ge" => Operator::Ge,
            "lt" => Operator::Lt,
            "le" => Operator::Le,
            other => return Err(Refusal::invalid_query(other)),
        };
        let mut right = self.take()?;
        if Scalar::from_literal(left).is_some() {
            std::mem::swap(&mut left, &mut right);
            operator = operator.mirrored();
        }
        Ok(Filter::Comparison {
            path: PropertyPath::parse(left, self.kind, self.dialect)?,
            operator,
            literal: Scalar::from_literal(right).ok_or_else(|| Refusal::invalid_query(right))?,
        })
    }
}
