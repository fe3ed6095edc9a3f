//! The tree of a query's options, and its printer.

use std::fmt;

use super::expression::{Expression, Member, join};

/// Those of a request, or of one of its expansions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub filter: Option<Expression>,
    /// Empty for all properties.
    pub select: Vec<Field>,
    pub expand: Vec<Expansion>,
    pub order_by: Vec<Ordering>,
    pub count: Option<bool>,
    pub skip: Option<usize>,
    pub top: Option<usize>,
    /// Those that are unknown, repeated or malformed.
    pub foreign: Vec<WrittenOption>,
}

/// An option as it was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WrittenOption {
    pub name: String,
    pub value: String,
}

impl WrittenOption {
    /// Servers ignore the case of letters.
    pub fn standard_name(&self) -> String {
        self.name.trim().to_lowercase()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    /// `*`
    All,
    Member(Member),
    Foreign(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expansion {
    /// The options are those of the path's last relation.
    Relation(Member, Options),
    Foreign(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ordering {
    pub by: Expression,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

/// These take the hub's own paths, which have only names.
impl Options {
    /// Adds conditions that must hold too.
    pub fn filtered(mut self, conditions: impl IntoIterator<Item = Expression>) -> Self {
        let mut all = match self.filter.take() {
            Some(Expression::And(operands)) => operands,
            other => Vec::from_iter(other),
        };
        all.extend(conditions.into_iter().map(Expression::grouped));
        self.filter = Expression::all(all);
        self
    }

    pub fn selecting<'p>(mut self, paths: impl IntoIterator<Item = &'p str>) -> Self {
        let fields = paths.into_iter().map(Member::named).map(Field::Member);
        self.select.extend(fields);
        self
    }

    pub fn expanding(mut self, relation: &str, options: Self) -> Self {
        let expansion = Expansion::Relation(Member::named(relation), options);
        self.expand.push(expansion);
        self
    }

    pub fn ordered_by(mut self, path: &str, direction: Direction) -> Self {
        let by = Expression::Member(Member::named(path));
        self.order_by.push(Ordering { by, direction });
        self
    }

    pub fn counted(mut self, count: bool) -> Self {
        self.count = Some(count);
        self
    }

    pub fn skipping(mut self, entities: usize) -> Self {
        self.skip = Some(entities);
        self
    }

    pub fn limited_to(mut self, entities: usize) -> Self {
        self.top = Some(entities);
        self
    }

    pub fn only_ids() -> Self {
        Self::default().selecting(["id"])
    }
}

impl Options {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether an entity comes with this property.
    pub fn selects(&self, property: &str) -> bool {
        let is_it = |field: &Field| match field {
            Field::All => true,
            Field::Member(member) => member.is(property) || member.is(&format!("@iot.{property}")),
            Field::Foreign(_) => false,
        };
        self.select.is_empty() || self.select.iter().any(is_it)
    }

    /// The expansions that begin with a relation, each with its whole path.
    pub fn expansions_of(&self, relation: &str) -> impl Iterator<Item = (&Member, &Self)> {
        self.expand.iter().filter_map(move |it| match it {
            Expansion::Relation(path, options) if path.names().next() == Some(relation) => {
                Some((path, options))
            }
            _ => None,
        })
    }

    /// The same for all spellings of one query.
    pub fn normalised(mut self) -> Self {
        self.filter.iter_mut().for_each(Expression::remove_groups);
        self.select.sort();
        self.foreign.sort();
        for expansion in &mut self.expand {
            if let Expansion::Relation(_, options) = expansion {
                *options = std::mem::take(options).normalised();
            }
        }
        self.expand.sort_by_cached_key(Expansion::to_string);
        self
    }

    /// In plain text, which is not yet escaped for a URL.
    pub fn written(&self) -> Vec<WrittenOption> {
        fn list(items: &[impl fmt::Display]) -> Option<String> {
            (!items.is_empty()).then(|| join(items.iter(), ",").to_string())
        }
        let known = [
            ("$filter", self.filter.as_ref().map(ToString::to_string)),
            ("$select", list(&self.select)),
            ("$expand", list(&self.expand)),
            ("$orderby", list(&self.order_by)),
            ("$count", self.count.map(|count| count.to_string())),
            ("$skip", self.skip.map(|skip| skip.to_string())),
            ("$top", self.top.map(|top| top.to_string())),
        ];
        let known = known.into_iter().filter_map(|(name, value)| {
            let name = name.to_owned();
            value.map(|value| WrittenOption { name, value })
        });
        known.chain(self.foreign.iter().cloned()).collect()
    }
}

/// As the query of an MQTT topic, in plain text.
impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        join(self.written().iter(), "&").fmt(f)
    }
}

impl fmt::Display for WrittenOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.value)
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("*"),
            Self::Member(member) => member.fmt(f),
            Self::Foreign(text) => f.write_str(text),
        }
    }
}

impl fmt::Display for Expansion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Relation(path, options) if options.is_empty() => path.fmt(f),
            Self::Relation(path, options) => {
                write!(f, "{path}({})", join(options.written().iter(), ";"))
            }
            Self::Foreign(text) => f.write_str(text),
        }
    }
}

impl fmt::Display for Ordering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.direction {
            Direction::Ascending => write!(f, "{} asc", self.by),
            Direction::Descending => write!(f, "{} desc", self.by),
        }
    }
}
