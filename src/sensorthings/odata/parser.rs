//! Builds trees from tokens.
//!
//! A topic reaches the broker as it was written. So where FROST could read other tokens in a text
//! than this parser does, the text counts as foreign.

use super::expression::{Expression, Literal, Member, Operator, Precedence, Step};
use super::lexer::{Kind, Token, is_balanced, outermost, tokens};
use super::options::{Direction, Expansion, Field, Options, Ordering, WrittenOption};
use crate::model::sensorthings::EntityId;

/// What is nested deeper is foreign, so that nothing which walks a tree runs out of stack.
const MAX_DEPTH: usize = 48;
/// FROST needs no space after these, and reads `nulldivresult` as a division.
const KEYWORDS_BEFORE_OPERANDS: [&str; 4] = ["not", "null", "true", "false"];

impl Expression {
    /// For a filter that has passed [`tidy`](super::tidy). Any other selects nothing.
    pub fn of_tidy(text: &str) -> Self {
        read_filter(text, 0).unwrap_or(Self::Literal(Literal::Boolean(false)))
    }
}

impl Options {
    /// From a query in plain text.
    #[cfg(any(test, fuzzing))]
    pub fn read(query: &str) -> Self {
        Self::of_written(written_options(query))
    }

    pub fn of_written(written: Vec<WrittenOption>) -> Self {
        read_options(written, 0)
    }
}

/// The options at the top of a query. A `&` inside quotes or parentheses does not end one.
pub fn written_options(query: &str) -> Vec<WrittenOption> {
    split_options(query, '&')
}

fn split_options(text: &str, separator: char) -> Vec<WrittenOption> {
    let options = split(text, separator).into_iter();
    let options = options.filter(|it| !it.trim().is_empty()).map(|option| {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        WrittenOption {
            name: name.to_owned(),
            value: value.to_owned(),
        }
    });
    options.collect()
}

fn split(text: &str, separator: char) -> Vec<&str> {
    let tokens = tokens(text);
    let mut parts = Vec::new();
    let mut start = 0;
    for index in outermost(&tokens, separator) {
        parts.push(&text[start..tokens[index].start]);
        start = tokens[index].end();
    }
    parts.push(&text[start..]);
    parts
}

fn read_options(written: Vec<WrittenOption>, depth: usize) -> Options {
    let mut options = Options::default();
    for option in written {
        if add_option(&mut options, &option, depth).is_none() {
            options.foreign.push(option);
        }
    }
    options
}

fn add_option(options: &mut Options, option: &WrittenOption, depth: usize) -> Option<()> {
    let value = option.value.trim();
    if !stays_in_its_place(value) {
        return None;
    }
    let items = || split(value, ',').into_iter().map(str::trim);
    match option.standard_name().as_str() {
        "$filter" if options.filter.is_none() => options.filter = Some(read_filter(value, depth)?),
        "$select" if options.select.is_empty() => options.select.extend(items().map(read_field)),
        "$expand" if options.expand.is_empty() => {
            options.expand = items().map(|it| read_expansion(it, depth)).collect();
        }
        "$orderby" if options.order_by.is_empty() => {
            let orderings = items().map(|it| Parser::whole(it, depth, Parser::ordering));
            options.order_by = orderings.collect::<Option<_>>()?;
        }
        "$count" if options.count.is_none() => {
            options.count = Some(value.to_lowercase().parse().ok()?);
        }
        "$skip" if options.skip.is_none() => options.skip = Some(value.parse().ok()?),
        "$top" if options.top.is_none() => options.top = Some(value.parse().ok()?),
        _ => return None,
    }
    Some(())
}

/// Whether a value is still one value inside parentheses, and among an expansion's options.
fn stays_in_its_place(value: &str) -> bool {
    let tokens = tokens(value);
    let ends_early = [';', '&']
        .iter()
        .any(|it| !outermost(&tokens, *it).is_empty());
    !tokens.is_empty() && is_balanced(&tokens) && !ends_early
}

fn read_filter(text: &str, depth: usize) -> Option<Expression> {
    let foreign = || is_balanced(&tokens(text)).then(|| Expression::Foreign(text.trim().into()));
    Parser::whole(text, depth, Parser::disjunction).or_else(foreign)
}

fn read_field(text: &str) -> Field {
    match Parser::whole(text, 0, Parser::member) {
        Some(member) => Field::Member(member),
        None if text == "*" => Field::All,
        None => Field::Foreign(text.to_owned()),
    }
}

/// `text` has matching parentheses.
fn read_expansion(text: &str, depth: usize) -> Expansion {
    let understood = || {
        let (path, options) = match text.split_once('(') {
            Some((path, rest)) => (path, rest.strip_suffix(')')?),
            None => (text, ""),
        };
        if depth >= MAX_DEPTH || !is_balanced(&tokens(options)) {
            return None;
        }
        let path = Parser::whole(path, depth, Parser::member)?;
        let options = read_options(split_options(options, ';'), depth + 1);
        Some(Expansion::Relation(path, options))
    };
    understood().unwrap_or_else(|| Expansion::Foreign(text.to_owned()))
}

/// The names in a resource's path, each with its id if it has one. An index is part of its name.
pub(super) fn read_segments(resource: &str) -> Option<Vec<(String, Option<EntityId>)>> {
    Parser::whole(resource, 0, |parser| {
        let mut segments = vec![parser.segment()?];
        while parser.take('/') {
            segments.push(parser.segment()?);
        }
        Some(segments)
    })
}

struct Parser<'t> {
    tokens: Vec<Token<'t>>,
    next: usize,
    depth: usize,
}

impl<'t> Parser<'t> {
    fn whole<T>(text: &'t str, depth: usize, rule: impl Fn(&mut Self) -> Option<T>) -> Option<T> {
        let mut parser = Self {
            tokens: tokens(text),
            next: 0,
            depth,
        };
        rule(&mut parser).filter(|_| parser.peek(0).is_none())
    }

    fn peek(&self, ahead: usize) -> Option<Token<'t>> {
        self.tokens.get(self.next + ahead).copied()
    }

    fn take_if(&mut self, fits: impl Fn(Token<'t>) -> bool) -> Option<&'t str> {
        let token = self.peek(0).filter(|token| fits(*token))?;
        self.next += 1;
        Some(token.text)
    }

    fn take(&mut self, mark: char) -> bool {
        self.expect(mark).is_some()
    }

    fn expect(&mut self, mark: char) -> Option<()> {
        self.take_if(|token| token.is(mark)).map(drop)
    }

    fn word(&mut self) -> Option<&'t str> {
        self.take_if(|token| token.kind == Kind::Word)
    }

    /// FROST knows its operators in lower case only.
    fn take_keyword(&mut self, keyword: &str) -> bool {
        self.take_if(|token| token.text == keyword).is_some()
    }

    fn take_operator(&mut self, precedence: Precedence) -> Option<Operator> {
        let mut operators = Operator::ALL.into_iter();
        operators.find(|it| it.precedence() == precedence && self.take_keyword(it.as_str()))
    }

    fn descend(&mut self) -> Option<()> {
        self.depth += 1;
        (self.depth <= MAX_DEPTH).then_some(())
    }

    /// Reads what follows an opening parenthesis, and the closing one.
    fn enclosed<T>(&mut self, rule: impl Fn(&mut Self) -> Option<T>) -> Option<T> {
        self.descend()?;
        let inner = rule(self)?;
        self.depth -= 1;
        self.expect(')').map(|()| inner)
    }

    fn separated<T>(&mut self, rule: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.take(',') {
            items.push(rule(self)?);
        }
        Some(items)
    }

    fn segment(&mut self) -> Option<(String, Option<EntityId>)> {
        let mut name = self.word()?.to_owned();
        if self.take('(') {
            let literal = self.take_if(|it| matches!(it.kind, Kind::Number | Kind::Text))?;
            self.expect(')')?;
            return Some((name, Some(EntityId::from_literal(literal)?)));
        }
        while self.take('[') {
            name.push_str(&format!("[{}]", self.index()?));
        }
        Some((name, None))
    }

    fn index(&mut self) -> Option<i64> {
        let digits = self.take_if(|token| token.kind == Kind::Number)?;
        self.expect(']')?;
        digits.parse().ok()
    }

    fn ordering(&mut self) -> Option<Ordering> {
        let by = self.sum()?;
        let direction = match self.word().map(str::to_lowercase).as_deref() {
            None | Some("asc") => Direction::Ascending,
            Some("desc") => Direction::Descending,
            Some(_) => return None,
        };
        Some(Ordering { by, direction })
    }

    fn disjunction(&mut self) -> Option<Expression> {
        let mut operands = vec![self.conjunction()?];
        while self.take_keyword("or") {
            operands.push(self.conjunction()?);
        }
        Expression::any(operands)
    }

    fn conjunction(&mut self) -> Option<Expression> {
        let mut operands = vec![self.negation()?];
        while self.take_keyword("and") {
            operands.push(self.negation()?);
        }
        Expression::all(operands)
    }

    fn negation(&mut self) -> Option<Expression> {
        if self.take_keyword("not") {
            return Some(Expression::Not(Box::new(self.comparison()?)));
        }
        self.comparison()
    }

    fn comparison(&mut self) -> Option<Expression> {
        let left = self.sum()?;
        let Some(operator) = self.take_operator(Precedence::Comparison) else {
            return Some(left);
        };
        let right = match operator {
            Operator::In if self.take('(') => {
                Expression::List(self.enclosed(|it| it.separated(Self::literal))?)
            }
            Operator::In => Expression::Member(self.member()?),
            _ => self.sum()?,
        };
        Some(Expression::Binary(left.into(), operator, right.into()))
    }

    fn sum(&mut self) -> Option<Expression> {
        self.chain(Precedence::Sum, |it| {
            it.chain(Precedence::Product, Self::operand)
        })
    }

    /// Each operator makes the tree one level deeper.
    fn chain(
        &mut self,
        precedence: Precedence,
        operand: impl Fn(&mut Self) -> Option<Expression>,
    ) -> Option<Expression> {
        let depth = self.depth;
        let mut left = operand(self)?;
        while let Some(operator) = self.take_operator(precedence) {
            self.descend()?;
            left = Expression::Binary(left.into(), operator, operand(self)?.into());
        }
        self.depth = depth;
        Some(left)
    }

    fn operand(&mut self) -> Option<Expression> {
        if self.take('(') {
            return Some(self.enclosed(Self::disjunction)?.grouped());
        }
        if let Some(literal) = self.literal() {
            return Some(Expression::Literal(literal));
        }
        let Member(mut steps) = self.member()?;
        if !self.take('(') {
            return Some(Expression::Member(Member(steps)));
        }
        match steps.pop()? {
            Step::Name(function) if steps.is_empty() => self.call(function),
            Step::Name(name) if name == "any" => self.enclosed(|it| it.any(Member(steps.clone()))),
            _ => None,
        }
    }

    fn call(&mut self, function: String) -> Option<Expression> {
        if self.take(')') {
            return Some(Expression::Call(function, Vec::new()));
        }
        let arguments = self.enclosed(|it| it.separated(Self::sum))?;
        Some(Expression::Call(function, arguments))
    }

    fn any(&mut self, collection: Member) -> Option<Expression> {
        let variable = self.word()?.to_owned();
        self.expect(':')?;
        Some(Expression::Any {
            collection,
            variable,
            condition: Box::new(self.disjunction()?),
        })
    }

    /// It takes nothing unless it finds one.
    fn literal(&mut self) -> Option<Literal> {
        let first = self.peek(0)?;
        let attached = self.peek(1).filter(|it| it.start == first.end());
        let quoted = attached.filter(|it| it.kind == Kind::Text).map(unquote);
        let word = first.text.to_ascii_lowercase();
        let (literal, length) = match (first.kind, word.as_str(), quoted) {
            (Kind::Number, ..) => (Literal::Number(first.text.to_owned()), 1),
            (Kind::Time, ..) => (Literal::Time(first.text.to_owned()), 1),
            (Kind::Text, ..) => (Literal::Text(unquote(first)), 1),
            (_, "null", _) => (Literal::Null, 1),
            (_, "true", _) => (Literal::Boolean(true), 1),
            (_, "false", _) => (Literal::Boolean(false), 1),
            // For FROST, any quote ends these two.
            (_, _, Some(text)) if text.contains('\'') => return None,
            (_, "duration", Some(text)) => (Literal::Duration(text), 2),
            (_, "geography", Some(text)) => (Literal::Geography(text), 2),
            _ => return None,
        };
        self.next += length;
        Some(literal)
    }

    fn member(&mut self) -> Option<Member> {
        let first = self.word()?;
        let lower_case = first.to_lowercase();
        let mut keywords = KEYWORDS_BEFORE_OPERANDS.iter();
        if first.starts_with(|it: char| !it.is_alphabetic() && !"@$_".contains(it))
            || keywords.any(|keyword| lower_case.starts_with(keyword))
        {
            return None;
        }
        let mut steps = vec![Step::Name(first.to_owned())];
        loop {
            if self.take('[') {
                steps.push(Step::Index(self.index()?));
            } else if self.take('/') {
                steps.push(Step::Name(self.word()?.to_owned()));
            } else {
                return Some(Member(steps));
            }
        }
    }
}

fn unquote(token: Token<'_>) -> String {
    token.text[1..token.text.len() - 1].replace("''", "'")
}
