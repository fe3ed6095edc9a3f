//! The values of filters in a query. A form sends an empty one for "any".

use std::fmt::Display;
use std::str::FromStr;

use crate::adapters::http::problem::{Problem, Reply};
use crate::model::topic::TopicKey;
use crate::settings::Settings;

pub fn parse<T: FromStr<Err: Display>>(name: &str, value: Option<&str>) -> Reply<Option<T>> {
    let Some(value) = value.filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    match value.parse() {
        Ok(parsed) => Ok(Some(parsed)),
        Err(problem) => Err(Problem::bad(format!("{name}: {problem}"))),
    }
}

/// It need not be a topic that the hub still serves.
pub fn topic(url: Option<&str>, settings: &Settings) -> Reply<Option<TopicKey>> {
    let Some(url) = url.filter(|url| !url.is_empty()) else {
        return Ok(None);
    };
    match settings.key_of(url) {
        Ok(topic) => Ok(Some(topic)),
        Err(problem) => Err(Problem::bad(format!("topic {problem}"))),
    }
}
