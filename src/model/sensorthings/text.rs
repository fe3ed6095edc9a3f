//! A JSON string, which is copied only if it has escapes.

use std::borrow::Cow;

#[derive(serde::Deserialize)]
pub struct Text<'j>(#[serde(borrow)] pub Cow<'j, str>);
