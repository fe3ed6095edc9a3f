//! A place in an event, written like a JSON pointer whose leading slash is optional.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Path(Vec<String>);

impl Path {
    pub fn parse(text: &str) -> Self {
        let segments = text.trim().split('/').filter(|segment| !segment.is_empty());
        Self(segments.map(|segment| segment.replace("~1", "/").replace("~0", "~")).collect())
    }

    /// The most paths that lead to or through any one place.
    pub fn overlap(texts: &[String]) -> usize {
        let paths = Vec::from_iter(texts.iter().map(|text| Self::parse(text)));
        paths.iter().map(|inner| paths.iter().filter(|outer| inner.0.starts_with(&outer.0)).count()).max().unwrap_or(0)
    }

    /// Whether `test` holds for some value at the path.
    ///
    /// In an array a segment is an index, or else the `class` of an element as S3I has it, or else
    /// applies to each element.
    pub fn any<'v>(&self, event: &'v Value, test: &mut impl FnMut(&'v Value) -> bool) -> bool {
        walk(&self.0, event, test)
    }

    /// The value at the path, or an array of them if it leads to several.
    pub fn pick(&self, event: &Value) -> Option<Value> {
        let mut found = Vec::new();
        self.any(event, &mut |value| {
            found.push(value.clone());
            false
        });
        if found.len() > 1 { Some(Value::Array(found)) } else { found.pop() }
    }
}

fn walk<'v>(segments: &[String], value: &'v Value, test: &mut impl FnMut(&'v Value) -> bool) -> bool {
    let Some((segment, rest)) = segments.split_first() else { return test(value) };
    let index = || segment.parse::<usize>().ok().filter(|index| index.to_string() == *segment);
    match value {
        Value::Object(members) => members.get(segment).is_some_and(|member| walk(rest, member, test)),
        Value::Array(items) => match index() {
            Some(index) => items.get(index).is_some_and(|item| walk(rest, item, test)),
            None => items.iter().any(|item| walk(if item["class"] == *segment { rest } else { segments }, item, test)),
        },
        _ => false,
    }
}
