//! The tree of a `$filter` or an `$orderby`, and its printer.

use std::fmt;

use crate::model::sensorthings::EntityId;
use crate::model::time::{ExactTime, Timestamp};

/// Tomcat takes 8 KiB for a request's line and headers, and escaping can triple this.
pub const MAX_ID_CONDITION_BYTES: usize = 1600;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expression {
    Literal(Literal),
    Member(Member),
    /// Parentheses as they were written. Servers differ in where they need them, so they stay.
    Group(Box<Expression>),
    Not(Box<Expression>),
    /// These two have at least two operands.
    And(Vec<Expression>),
    Or(Vec<Expression>),
    Binary(Box<Expression>, Operator, Box<Expression>),
    /// What follows `in`.
    List(Vec<Literal>),
    Call(String, Vec<Expression>),
    /// `collection/any(variable:condition)`
    Any {
        collection: Member,
        variable: String,
        condition: Box<Expression>,
    },
    Foreign(String),
}

/// Numbers and times keep their digits as they were written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Literal {
    Null,
    Boolean(bool),
    Number(String),
    Time(String),
    Text(String),
    /// As in `P1D`.
    Duration(String),
    /// As in `POINT(8 49)`.
    Geography(String),
}

/// A path such as `Thing/properties/floors[0]`. It starts with a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Member(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Step {
    Name(String),
    Index(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Eq,
    Ne,
    Gt,
    Ge,
    Lt,
    Le,
    In,
    Add,
    Sub,
    Mul,
    Div,
    Mod,
}

/// From the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    Or,
    And,
    Not,
    Comparison,
    Sum,
    Product,
    Operand,
}

impl Operator {
    pub(super) const ALL: [Self; 12] = [
        Self::Eq,
        Self::Ne,
        Self::Gt,
        Self::Ge,
        Self::Lt,
        Self::Le,
        Self::In,
        Self::Add,
        Self::Sub,
        Self::Mul,
        Self::Div,
        Self::Mod,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Eq => "eq",
            Self::Ne => "ne",
            Self::Gt => "gt",
            Self::Ge => "ge",
            Self::Lt => "lt",
            Self::Le => "le",
            Self::In => "in",
            Self::Add => "add",
            Self::Sub => "sub",
            Self::Mul => "mul",
            Self::Div => "div",
            Self::Mod => "mod",
        }
    }

    pub fn is_arithmetic(self) -> bool {
        self.precedence() > Precedence::Comparison
    }

    pub(super) fn precedence(self) -> Precedence {
        match self {
            Self::Add | Self::Sub => Precedence::Sum,
            Self::Mul | Self::Div | Self::Mod => Precedence::Product,
            _ => Precedence::Comparison,
        }
    }
}

impl Member {
    /// For the hub's own paths, which have only names.
    pub fn named(path: &str) -> Self {
        Self(path.split('/').map(|it| Step::Name(it.into())).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|step| match step {
            Step::Name(name) => Some(name.as_str()),
            Step::Index(_) => None,
        })
    }

    /// Whether it is this one name.
    pub fn is(&self, name: &str) -> bool {
        matches!(self.0.as_slice(), [Step::Name(only)] if only == name)
    }
}

impl Expression {
    /// Compares one of the hub's own paths, as in `Datastream/id`, with a value.
    pub fn compare(path: &str, operator: Operator, value: impl Into<Literal>) -> Self {
        let member = Self::Member(Member::named(path));
        let value = Self::Literal(value.into());
        Self::Binary(Box::new(member), operator, Box::new(value))
    }

    /// `None` if there are none.
    pub fn all(conditions: impl IntoIterator<Item = Self>) -> Option<Self> {
        Self::joined(conditions.into_iter().collect(), Self::And)
    }

    /// `None` if there are none.
    pub fn any(conditions: impl IntoIterator<Item = Self>) -> Option<Self> {
        Self::joined(conditions.into_iter().collect(), Self::Or)
    }

    fn joined(mut operands: Vec<Self>, join: fn(Vec<Self>) -> Self) -> Option<Self> {
        if operands.len() < 2 {
            return operands.pop();
        }
        Some(join(operands))
    }

    pub fn grouped(self) -> Self {
        Self::Group(Box::new(self))
    }

    /// With parentheses, since FROST and OData disagree on how tightly `not` binds.
    pub fn negated(self) -> Self {
        Self::Not(Box::new(self.grouped()))
    }

    pub fn without_group(&self) -> &Self {
        match self {
            Self::Group(inner) => inner.without_group(),
            other => other,
        }
    }

    /// The conditions that must all hold, in their order. A comparison comes without its parentheses.
    pub fn conjuncts(&self) -> Vec<&Self> {
        match self.without_group() {
            Self::And(operands) => operands.iter().flat_map(Self::conjuncts).collect(),
            comparison @ Self::Binary(..) => vec![comparison],
            _ => vec![self],
        }
    }

    /// Itself and all that is in it, the outermost first.
    pub fn parts(&self) -> Vec<&Self> {
        let mut parts = vec![self];
        let mut next = 0;
        while let Some(&part) = parts.get(next) {
            match part {
                Self::Literal(_) | Self::Member(_) | Self::List(_) | Self::Foreign(_) => {}
                Self::Group(inner) | Self::Not(inner) => parts.push(inner),
                Self::Any { condition, .. } => parts.push(condition),
                Self::And(operands) | Self::Or(operands) | Self::Call(_, operands) => {
                    parts.extend(operands);
                }
                Self::Binary(left, _, right) => parts.extend([&**left, right]),
            }
            next += 1;
        }
        parts
    }

    /// Calls `change` on each part of it, the innermost first.
    pub fn rewrite(&mut self, change: &mut impl FnMut(&mut Self)) {
        match self {
            Self::Literal(_) | Self::Member(_) | Self::List(_) | Self::Foreign(_) => {}
            Self::Group(inner) | Self::Not(inner) => inner.rewrite(change),
            Self::Any { condition, .. } => condition.rewrite(change),
            Self::And(operands) | Self::Or(operands) | Self::Call(_, operands) => {
                operands.iter_mut().for_each(|it| it.rewrite(change));
            }
            Self::Binary(left, _, right) => {
                left.rewrite(change);
                right.rewrite(change);
            }
        }
        change(self);
    }

    /// It then prints only the parentheses that its meaning needs.
    pub fn remove_groups(&mut self) {
        self.rewrite(&mut |part| {
            if let Self::Group(inner) = part {
                *part = std::mem::replace(inner, Self::Literal(Literal::Null));
            }
        });
    }

    fn precedence(&self) -> Precedence {
        match self {
            Self::Or(_) | Self::Foreign(_) => Precedence::Or,
            Self::And(_) => Precedence::And,
            Self::Not(_) => Precedence::Not,
            Self::Binary(_, operator, _) => operator.precedence(),
            _ => Precedence::Operand,
        }
    }

    /// For a place in which whatever binds as loosely as `outer`, or more so, needs parentheses.
    fn inside(&self, outer: Precedence) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            if self.precedence() <= outer {
                return write!(f, "({self})");
            }
            write!(f, "{self}")
        })
    }
}

/// Plain text, which is not yet escaped for a URL.
impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let own = self.precedence();
        match self {
            Self::Literal(literal) => literal.fmt(f),
            Self::Member(member) => member.fmt(f),
            Self::Group(inner) => write!(f, "({inner})"),
            Self::Not(inner) => write!(f, "not {}", inner.inside(own)),
            Self::And(operands) => join(operands.iter().map(|it| it.inside(own)), " and ").fmt(f),
            Self::Or(operands) => join(operands.iter().map(|it| it.inside(own)), " or ").fmt(f),
            Self::Binary(left, operator, right) => {
                // Arithmetic goes from left to right, and comparisons cannot be chained.
                if left.precedence() == own && own != Precedence::Comparison {
                    left.fmt(f)?;
                } else {
                    left.inside(own).fmt(f)?;
                }
                write!(f, " {} {}", operator.as_str(), right.inside(own))
            }
            Self::List(literals) => write!(f, "({})", join(literals.iter(), ",")),
            Self::Call(name, arguments) => {
                let arguments = arguments.iter().map(|it| it.inside(Precedence::Comparison));
                write!(f, "{name}({})", join(arguments, ","))
            }
            Self::Any {
                collection,
                variable,
                condition,
            } => write!(f, "{collection}/any({variable}: {condition})"),
            Self::Foreign(text) => f.write_str(text),
        }
    }
}

pub(super) fn join<T: fmt::Display>(
    items: impl Iterator<Item = T> + Clone,
    separator: &str,
) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        for (index, item) in items.clone().enumerate() {
            let separator = if index == 0 { "" } else { separator };
            write!(f, "{separator}{item}")?;
        }
        Ok(())
    })
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefix, text) = match self {
            Self::Null => return f.write_str("null"),
            Self::Boolean(value) => return value.fmt(f),
            Self::Number(digits) | Self::Time(digits) => return f.write_str(digits),
            Self::Text(text) => ("", text),
            Self::Duration(text) => ("duration", text),
            Self::Geography(text) => ("geography", text),
        };
        write!(f, "{prefix}'{}'", text.replace('\'', "''"))
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.0.iter().enumerate() {
            match step {
                Step::Name(name) if index == 0 => f.write_str(name)?,
                Step::Name(name) => write!(f, "/{name}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

impl From<i64> for Literal {
    fn from(number: i64) -> Self {
        Self::Number(number.to_string())
    }
}

impl From<&EntityId> for Literal {
    fn from(id: &EntityId) -> Self {
        match id {
            EntityId::Number(number) => Self::from(*number),
            EntityId::Text(text) => Self::Text(text.to_string()),
        }
    }
}

impl From<Timestamp> for Literal {
    fn from(time: Timestamp) -> Self {
        Self::Time(time.to_string())
    }
}

impl From<ExactTime> for Literal {
    fn from(time: ExactTime) -> Self {
        Self::Time(time.to_string())
    }
}

/// As many ids as one request can name.
pub struct IdBatch {
    /// How many.
    pub ids: usize,
    pub condition: Expression,
}

/// Conditions that a path, such as `id`, has one of the ids, in their order. They are joined by `or`,
/// since not every server has `in`.
pub fn id_batches<'i>(
    path: &str,
    ids: impl IntoIterator<Item = &'i EntityId>,
) -> impl Iterator<Item = IdBatch> {
    let comparisons = ids.into_iter();
    let comparisons = comparisons.map(|id| Expression::compare(path, Operator::Eq, id));
    let mut comparisons = comparisons.peekable();
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let mut has_room = |comparison: &Expression| {
            let is_first = bytes == 0;
            bytes += comparison.to_string().len() + " or ".len();
            is_first || bytes <= MAX_ID_CONDITION_BYTES
        };
        let batch: Vec<_> = std::iter::from_fn(|| comparisons.next_if(&mut has_room)).collect();
        Some(IdBatch {
            ids: batch.len(),
            condition: Expression::any(batch)?,
        })
    })
}
