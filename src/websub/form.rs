//! A form body. Values stay bytes until their use is known, so that none is changed in silence.

use std::fmt::Display;
use std::str::FromStr;

use percent_encoding::percent_decode;

/// Why a request is refused at once. The text starts with the parameter's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadRequest {
    #[error("{0}")]
    Invalid(String),
    #[error("{name} must not be longer than {max_bytes} bytes")]
    TooLong { name: String, max_bytes: usize },
}

pub fn invalid(name: &str, problem: impl Display) -> BadRequest {
    BadRequest::Invalid(format!("{name} {problem}"))
}

struct Field {
    name: Vec<u8>,
    value: Vec<u8>,
}

pub struct Form {
    fields: Vec<Field>,
}

impl Form {
    pub fn parse(body: &[u8]) -> Self {
        let mut fields = Vec::new();
        for field in without_file_marks(body).split(|byte| *byte == b'&') {
            let mut parts = field.splitn(2, |byte| *byte == b'=');
            let name = decode(parts.next().unwrap_or_default());
            let value = decode(parts.next().unwrap_or_default());
            fields.push(Field { name, value });
        }
        Self { fields }
    }

    pub fn of_pairs(pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        let field = |(name, value): (String, String)| Field {
            name: name.into_bytes(),
            value: value.into_bytes(),
        };
        Self {
            fields: pairs.into_iter().map(field).collect(),
        }
    }

    /// Every name with its value.
    pub fn texts(&self) -> impl Iterator<Item = (String, String)> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        self.fields
            .iter()
            .map(move |field| (text(&field.name), text(&field.value)))
    }

    /// Every value of a parameter. An empty one counts as absent, as older libraries send those.
    pub fn all<'f>(&'f self, name: &str) -> impl Iterator<Item = &'f [u8]> {
        self.fields
            .iter()
            .filter(move |field| field.name == name.as_bytes() && !field.value.is_empty())
            .map(|field| field.value.as_slice())
    }

    /// A parameter may be repeated, but only with the same value.
    pub fn bytes(&self, name: &str) -> Result<Option<&[u8]>, BadRequest> {
        let mut values = self.all(name);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            return Err(invalid(name, "is given more than once"));
        }
        Ok(first)
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>, BadRequest> {
        let Some(value) = self.bytes(name)? else {
            return Ok(None);
        };
        let text = str::from_utf8(value).map_err(|_| invalid(name, "must be UTF-8"))?;
        Ok(Some(text))
    }

    /// The value, trimmed.
    pub fn required(&self, name: &str, max_bytes: usize) -> Result<&str, BadRequest> {
        let text = self.text(name)?.unwrap_or_default().trim();
        if text.is_empty() {
            return Err(invalid(name, "is required"));
        }
        if text.len() > max_bytes {
            let name = name.to_owned();
            return Err(BadRequest::TooLong { name, max_bytes });
        }
        Ok(text)
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, BadRequest> {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        match text.parse() {
            Ok(value) => Ok(Some(value)),
            Err(problem) => Err(invalid(name, format!("is not valid: {problem}"))),
        }
    }

    /// A number too large to hold becomes the largest, since every caller clamps it.
    pub fn number(&self, name: &str) -> Result<Option<u64>, BadRequest> {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        let digits = text.trim();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(invalid(name, "must be a whole number that is not negative"));
        }
        Ok(Some(digits.parse().unwrap_or(u64::MAX)))
    }
}

/// A body read from a file may bring that file's BOM and last line ending.
fn without_file_marks(body: &[u8]) -> &[u8] {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    body.strip_suffix(b"\r\n")
        .or_else(|| body.strip_suffix(b"\n"))
        .unwrap_or(body)
}

fn decode(encoded: &[u8]) -> Vec<u8> {
    let with_spaces: Vec<u8> = encoded
        .iter()
        .map(|&byte| if byte == b'+' { b' ' } else { byte })
        .collect();
    percent_decode(&with_spaces).collect()
}
