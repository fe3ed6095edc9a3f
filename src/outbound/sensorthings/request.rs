//! A GET below a publisher's root. It is printed from a tree, and does its own escaping.

use std::collections::BTreeSet;
use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::sensorthings::Version;
use crate::sensorthings::odata::{Expansion, Expression, Options, Resource};

/// Punctuation that means nothing to a URL stays, since servers limit a request's length.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'$')
    .remove(b'(')
    .remove(b')')
    .remove(b',')
    .remove(b'-')
    .remove(b'.')
    .remove(b'/')
    .remove(b':')
    .remove(b'_');

#[derive(Clone, Debug)]
pub struct ApiRequest {
    resource: Resource,
    pub options: Options,
    /// The options of a next link. They are the publisher's own, so they go back as they came,
    /// unless `options` has one of the same name.
    continuation: Vec<String>,
    /// The foreign conditions of the request that it continues.
    inherited: Option<String>,
}

impl ApiRequest {
    pub fn new(resource: Resource, options: Options) -> Self {
        Self {
            resource,
            options,
            continuation: Vec::new(),
            inherited: None,
        }
    }

    /// For an entity set, such as `Observations`.
    pub fn of_set(version: Version, set: &str, options: Options) -> Self {
        Self::new(Resource::set(version, set), options)
    }

    /// Its set with those of its conditions that the hub would not write, and whose cost it cannot know.
    pub(super) fn foreign_conditions(&self) -> Option<String> {
        let mut conditions = BTreeSet::new();
        collect_foreign(&self.options, &mut conditions);
        if conditions.is_empty() {
            return self.inherited.clone();
        }
        let set = &self.resource.segments.last()?.name;
        Some(format!(
            "{set}: {}",
            Vec::from_iter(conditions).join(" and ")
        ))
    }

    /// Empty for the landing page.
    pub(super) fn set(&self) -> &str {
        self.resource.segments.last().map_or("", |last| &last.name)
    }

    /// The least that can be asked of the same collection.
    pub(super) fn without_options(&self) -> Self {
        let options = Options::only_ids().counted(false).limited_to(1);
        Self::new(self.resource.clone(), options)
    }

    pub(super) fn wants_none(&self) -> bool {
        self.options.top == Some(0)
    }

    /// `None` if it cannot ask for fewer.
    pub(super) fn for_fewer(mut self) -> Option<Self> {
        let top = self.options.top.filter(|top| *top > 1)?;
        self.options.top = Some(top.div_ceil(10));
        Some(self)
    }

    /// Only the link's query is used, so that it cannot lead anywhere else.
    pub(super) fn continued_by(&self, next_link: &str) -> Self {
        let (_, query) = next_link.split_once('?').unwrap_or_default();
        let mut next = Self::new(self.resource.clone(), Options::default());
        next.inherited = self.foreign_conditions();
        next.continuation = query.split('&').map(str::to_owned).collect();
        let mut options = next.continuation.iter();
        next.options.top = options.find_map(|it| it.strip_prefix("$top=")?.parse().ok());
        next
    }
}

fn collect_foreign(options: &Options, conditions: &mut BTreeSet<String>) {
    let all = options.filter.iter().flat_map(Expression::conjuncts);
    let all = all.chain(options.order_by.iter().map(|ordering| &ordering.by));
    let foreign = all
        .flat_map(alternatives)
        .filter(|condition| !is_by_index(condition));
    conditions.extend(foreign.map(|condition| condition.without_group().to_string()));
    let unread = options.foreign.iter();
    conditions.extend(unread.map(|it| format!("{}={}", it.name, it.value)));
    for expansion in &options.expand {
        match expansion {
            Expansion::Relation(_, options) => collect_foreign(options, conditions),
            Expansion::Foreign(text) => conditions.extend([text.clone()]),
        }
    }
}

fn alternatives(condition: &Expression) -> Vec<&Expression> {
    match condition.without_group() {
        Expression::Or(operands) => operands
            .iter()
            .flat_map(Expression::conjuncts)
            .flat_map(alternatives)
            .collect(),
        _ => vec![condition],
    }
}

/// Whether it only compares ids and phenomenon times with values.
fn is_by_index(condition: &Expression) -> bool {
    condition.parts().into_iter().all(|part| match part {
        Expression::Member(member) => {
            let names = Vec::from_iter(member.names());
            matches!(names[..], ["id"] | [_, "id"] | ["phenomenonTime", ..])
        }
        Expression::Binary(_, operator, _) => !operator.is_arithmetic(),
        Expression::Call(..) | Expression::Any { .. } | Expression::Foreign(_) => false,
        _ => true,
    })
}

impl fmt::Display for ApiRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        utf8_percent_encode(&self.resource.to_string(), ESCAPED).fmt(f)?;
        let own = self.options.written();
        let is_replaced = |option: &str| {
            let name = option.split('=').next();
            own.iter().any(|it| name == Some(&it.name))
        };
        let continued = self.continuation.iter().filter(|it| !is_replaced(it));
        let escaped = own.iter().map(|option| {
            let name = utf8_percent_encode(&option.name, ESCAPED);
            format!("{name}={}", utf8_percent_encode(&option.value, ESCAPED))
        });
        for (index, option) in continued.cloned().chain(escaped).enumerate() {
            let separator = if index == 0 { '?' } else { '&' };
            write!(f, "{separator}{option}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::topic::TopicKey;
    use crate::sensorthings::odata::Path;

    #[test]
    fn a_filter_is_the_same_whatever_the_hub_adds_and_on_every_page() {
        let request = |conditions: &[&str]| {
            let options =
                Options::default().filtered(conditions.iter().copied().map(Expression::of_tidy));
            ApiRequest::of_set(Version::V1_1, "Observations", options)
        };
        let own =
            "(id gt 1 or Datastream/id eq 2) and not (phenomenonTime ge 2026-01-01T00:00:00Z)";
        assert_eq!(request(&[own]).foreign_conditions(), None);
        for foreign in ["result gt 1", "id mod 2 eq 0", "Datastream/Thing/id eq 1"] {
            let later_page = request(&[own, foreign]).continued_by("x?$skip=5");
            let expected = format!("Observations: {foreign}");
            assert_eq!(later_page.foreign_conditions(), Some(expected));
        }
    }

    #[test]
    fn a_value_cannot_add_an_option_and_a_link_cannot_change_the_path() {
        let topic = TopicKey::from_stored("http://a/v1.1/Things('a%23b')/Locations");
        let resource = Path::of(&"http://a".parse().unwrap(), &topic)
            .unwrap()
            .resource;
        let conditions = ["id gt 1", "name eq 'x&$top=9+#'"].map(Expression::of_tidy);
        let options = Options::default().filtered(conditions).limited_to(5);
        let request = ApiRequest::new(resource, options);
        let path = "v1.1/Things(%27a%23b%27)/Locations";
        let filter = "(id%20gt%201)%20and%20(name%20eq%20%27x%26$top%3D9%2B%23%27)";
        assert_eq!(
            request.to_string(),
            format!("{path}?$filter={filter}&$top=5")
        );

        let next = request.continued_by("http://elsewhere.invalid/x?$top=50&$skip=5");
        let fewer = next.for_fewer().unwrap();
        assert_eq!(fewer.to_string(), format!("{path}?$skip=5&$top=5"));
    }
}
