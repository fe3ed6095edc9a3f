//! A `$filter`, and whether an entity passes it.

use super::entity::Entity;
use super::operand::{PropertyPath, Scalar};
use super::polygon::Polygon;
use super::tables::{IdRange, Tables};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Eq,
    Ne,
    Gt,
    Ge,
    Lt,
    Le,
}

impl Operator {
    /// The one that says the same with its operands swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Gt => Self::Lt,
            Self::Ge => Self::Le,
            Self::Lt => Self::Gt,
            Self::Le => Self::Ge,
            Self::Eq | Self::Ne => self,
        }
    }

    pub fn holds(self, value: &Scalar, literal: &Scalar) -> Option<bool> {
        if *literal == Scalar::Null {
            return match self {
                Self::Eq => Some(*value == Scalar::Null),
                Self::Ne => Some(*value != Scalar::Null),
                _ => None,
            };
        }
        // An interval is before or after a time only if the whole of it is.
        if let (Scalar::Time(value), Scalar::Time(literal)) = (value, literal) {
            return Some(match self {
                Self::Eq => value == literal,
                Self::Ne => value != literal,
                Self::Gt => value.start >= literal.end && value.start > literal.start,
                Self::Ge => value.start >= literal.end,
                Self::Lt => value.end <= literal.start && value.start < literal.start,
                Self::Le => value.end <= literal.start,
            });
        }
        let order = value.compare(literal)?;
        Some(match self {
            Self::Eq => order.is_eq(),
            Self::Ne => order.is_ne(),
            Self::Gt => order.is_gt(),
            Self::Ge => order.is_ge(),
            Self::Lt => order.is_lt(),
            Self::Le => order.is_le(),
        })
    }
}

#[derive(Clone, Debug)]
pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    Comparison {
        path: PropertyPath,
        operator: Operator,
        literal: Scalar,
    },
    Within {
        path: PropertyPath,
        polygon: Polygon,
    },
    LowerCaseContains {
        path: PropertyPath,
        part: String,
    },
}

impl Filter {
    pub fn passes(&self, entity: &Entity, tables: &Tables) -> bool {
        self.truth(entity, tables) == Some(true)
    }

    /// `None` is SQL's unknown, which `not` leaves unknown.
    fn truth(&self, entity: &Entity, tables: &Tables) -> Option<bool> {
        match self {
            Self::Any(parts) => any(parts.iter().map(|part| part.truth(entity, tables))),
            Self::All(parts) => {
                let failures = parts.iter().map(|part| not(part.truth(entity, tables)));
                not(any(failures))
            }
            Self::Not(inner) => not(inner.truth(entity, tables)),
            Self::Comparison {
                path,
                operator,
                literal,
            } => {
                let values = path.values(entity, tables);
                any(values.iter().map(|value| operator.holds(value, literal)))
            }
            Self::Within { path, polygon } => {
                let locations = path.values(entity, tables);
                any(locations.iter().map(|location| polygon.contains(location)))
            }
            Self::LowerCaseContains { path, part } => {
                any(path.values(entity, tables).iter().map(|value| match value {
                    Scalar::Text(text) => Some(text.to_lowercase().contains(part)),
                    _ => None,
                }))
            }
        }
    }

    /// No entity outside of it passes. It plays the part of the primary key's index.
    pub fn id_range(&self) -> IdRange {
        match self {
            Self::All(parts) => {
                let ranges: Vec<_> = parts.iter().map(Self::id_range).collect();
                IdRange {
                    lowest: ranges.iter().filter_map(|it| it.lowest.clone()).max(),
                    highest: ranges.iter().filter_map(|it| it.highest.clone()).min(),
                }
            }
            Self::Any(parts) => {
                let ranges: Vec<_> = parts.iter().map(Self::id_range).collect();
                let lowest: Option<Vec<_>> = ranges.iter().map(|it| it.lowest.clone()).collect();
                let highest: Option<Vec<_>> = ranges.iter().map(|it| it.highest.clone()).collect();
                IdRange {
                    lowest: lowest.and_then(|ids| ids.into_iter().min()),
                    highest: highest.and_then(|ids| ids.into_iter().max()),
                }
            }
            Self::Comparison {
                path,
                operator,
                literal,
            } if path.is_own_id() => {
                let mut range = IdRange::default();
                if matches!(operator, Operator::Eq | Operator::Gt | Operator::Ge) {
                    range.lowest = literal.as_id();
                }
                if matches!(operator, Operator::Eq | Operator::Lt | Operator::Le) {
                    range.highest = literal.as_id();
                }
                range
            }
            _ => IdRange::default(),
        }
    }
}

fn not(truth: Option<bool>) -> Option<bool> {
    truth.map(|holds| !holds)
}

fn any(truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut outcome = Some(false);
    for truth in truths {
        match truth {
            Some(true) => return truth,
            Some(false) => {}
            None => outcome = None,
        }
    }
    outcome
}
