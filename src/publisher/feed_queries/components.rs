//! Which component of a MultiDatastream a feed's `datastreams` has selected.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;

use super::Metadata;
use super::selection::{is_refusal, list_ids};
use crate::model::sensorthings::{EntityId, Version};
use crate::outbound::sensorthings::{Api, ApiError};
use crate::sensorthings::odata::{Expression, Resource, Step, id_batches};
use crate::view::measured::Component;

/// Beyond this many versions of metadata, it starts anew.
const MOST_KEPT: usize = 20_000;

pub struct Components {
    version: Version,
    /// What the filter says of an ObservedProperty.
    condition: Option<Expression>,
    /// By the digest of the metadata.
    known: Mutex<HashMap<i64, Component>>,
    /// By its JSON, so that one which is renamed is asked about again.
    is_selected: Mutex<HashMap<String, bool>>,
}

impl Components {
    pub fn new(version: Version, filter: Option<&Expression>) -> Self {
        Self {
            version,
            condition: filter.and_then(on_property),
            known: Mutex::default(),
            is_selected: Mutex::default(),
        }
    }

    pub async fn of(&self, api: Api<'_>, metadata: &Metadata) -> Result<Component, ApiError> {
        if let Some(known) = self.known.lock().get(&metadata.digest) {
            return Ok(*known);
        }
        let described = metadata.parse();
        let properties = described["MultiDatastream"]["ObservedProperties"].as_array();
        let properties = properties.map_or(&[][..], Vec::as_slice);
        let component = match self.selected(api, properties).await?[..] {
            [only] => Component::Index(only),
            _ => Component::Unknown,
        };
        let mut known = self.known.lock();
        if known.len() >= MOST_KEPT {
            known.clear();
            self.is_selected.lock().clear();
        }
        known.insert(metadata.digest, component);
        Ok(component)
    }

    /// The publisher judges the filter, as it does for the feed's members.
    async fn selected(&self, api: Api<'_>, properties: &[Value]) -> Result<Vec<usize>, ApiError> {
        let Some(condition) = self.condition.as_ref().filter(|_| properties.len() > 1) else {
            return Ok((0..properties.len()).collect());
        };
        let id_of =
            |property: &Value| EntityId::from_json(&property[self.version.id_member()].to_string());
        let is_new = |it: &&Value| !self.is_selected.lock().contains_key(&it.to_string());
        let new: Vec<_> = properties.iter().filter(is_new).collect();
        let ids: Vec<_> = new.iter().filter_map(|it| id_of(it)).collect();
        let batches: Vec<_> = id_batches("id", &ids)
            .map(|batch| batch.condition)
            .collect();
        let set = Resource::set(self.version, "ObservedProperties");
        let mut selected = Vec::new();
        for among in batches {
            match list_ids(api, &set, [among, condition.clone()]).await {
                Ok(listed) => selected.extend(listed.ids),
                Err(error) if is_refusal(&error) => {}
                Err(error) => return Err(error),
            }
        }
        let mut is_selected = self.is_selected.lock();
        let answer = |it: &&Value| {
            (
                it.to_string(),
                id_of(it).is_some_and(|id| selected.contains(&id)),
            )
        };
        is_selected.extend(new.iter().map(answer));
        let indexes = 0..properties.len();
        Ok(indexes
            .filter(|it| is_selected.get(&properties[*it].to_string()) == Some(&true))
            .collect())
    }
}

/// What must hold for the ObservedProperty through which a filter selects. `None` if it may select
/// by something else.
fn on_property(filter: &Expression) -> Option<Expression> {
    match filter.without_group() {
        Expression::And(parts) => Expression::all(parts.iter().filter_map(on_property)),
        Expression::Or(parts) => {
            let each: Option<Vec<_>> = parts.iter().map(on_property).collect();
            Some(Expression::any(each?)?.grouped())
        }
        Expression::Any {
            collection,
            variable,
            condition,
        } if collection.is("ObservedProperties") => {
            below(condition, &[variable]).map(Expression::grouped)
        }
        other => below(other, &["ObservedProperty", "ObservedProperties"]),
    }
}

/// `None` unless it names something, and only what lies below one of the roots.
fn below(condition: &Expression, roots: &[&str]) -> Option<Expression> {
    let mut condition = condition.clone();
    let (mut inside, mut outside) = (0, 0);
    condition.rewrite(&mut |part| match part {
        Expression::Member(member) => match &member.0[..] {
            [Step::Name(first), _, ..] if roots.contains(&first.as_str()) => {
                member.0.remove(0);
                inside += 1;
            }
            _ => outside += 1,
        },
        Expression::Any { .. } | Expression::Foreign(_) => outside += 1,
        _ => {}
    });
    (inside > 0 && outside == 0).then_some(condition)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_filter_says_of_the_property_selects_a_component() {
        for (filter, expected) in [
            (
                "ObservedProperty/name eq 'a' and Thing/name eq 'b'",
                Some("name eq 'a'"),
            ),
            ("ObservedProperties/any(it:it/id eq 3)", Some("(id eq 3)")),
            ("ObservedProperty/name eq 'a' or name eq 'b'", None),
            ("Thing/name eq 'b'", None),
        ] {
            let mut condition = on_property(&Expression::of_tidy(filter));
            let mut expected = expected.map(Expression::of_tidy);
            condition
                .iter_mut()
                .chain(&mut expected)
                .for_each(Expression::remove_groups);
            assert_eq!(condition, expected, "{filter}");
        }
    }
}
