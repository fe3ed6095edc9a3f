//! Settings as they were given: text, which is parsed when it is asked for by name.
//!
//! A setting has one name. `HUB_PORT` in the environment is `port` under `[hub]` in the file.
//!
//! There is no list of the known names. A name is known once it has been asked for, so a reader
//! must ask for each of its settings even when it will not use the value. Otherwise that setting
//! is refused as unknown.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use super::error::SettingsError;
use super::text::read_text;
use crate::model::incident::one_line;

/// An unknown name that is more edits than this from every setting gets no suggestion.
const MAX_TYPO_DISTANCE: usize = 3;

#[derive(Clone)]
struct Entry {
    /// One item, or those of a TOML array.
    items: Vec<String>,
    /// How an error names it, such as "`hub.port` in settings.toml".
    origin: String,
}

#[derive(Default)]
pub struct RawSettings {
    entries: BTreeMap<String, Entry>,
    /// The origin of each name that is given without a value, and so counts as unset.
    blanks: BTreeMap<String, String>,
    /// The origin of each name that the file sets. Every one of them has to be known.
    in_file: BTreeMap<String, String>,
    /// Arrays of tables, such as `[[publishers]]`.
    tables: BTreeMap<String, Vec<RawSettings>>,
    /// Says which table this is, when it is one of an array.
    table_origin: Option<String>,
    /// The names that have been asked for.
    known: RefCell<BTreeSet<String>>,
}

impl Entry {
    /// An empty file is an error, since an unset token could leave the hub open.
    fn read_named_file(&self, name: &str) -> Result<Self, SettingsError> {
        let invalid = |problem| SettingsError::Invalid {
            origin: self.origin.clone(),
            problem,
        };
        let path = self.items.concat();
        let path = unquote(&path);
        let text = read_text(Path::new(path))
            .map_err(|error| invalid(format!("cannot read {path}: {error}")))?;
        if is_blank(name, &text) {
            return Err(invalid(format!("{path} is empty")));
        }
        Ok(Self {
            items: vec![text.trim_end_matches(['\r', '\n']).to_owned()],
            origin: self.origin.clone(),
        })
    }
}

/// Putting values in.
impl RawSettings {
    /// One table of an array, such as "[[topics]] number 2 of settings.toml".
    pub fn for_table(origin: &str) -> Self {
        Self {
            table_origin: Some(origin.to_owned()),
            ..Self::default()
        }
    }

    /// An empty variable counts as unset, because Compose passes unset ones that way. So does the
    /// `NAME_PORT=tcp://…` that Kubernetes sets for each Service.
    pub fn set_variable(&mut self, name: &str, value: &str, origin: &str) {
        let is_service_link = name.ends_with("_PORT") && value.contains("://");
        if is_service_link {
            return;
        }
        if is_blank(name, value) {
            self.blanks.insert(name.to_owned(), origin.to_owned());
            return;
        }
        let entry = Entry {
            items: vec![value.to_owned()],
            origin: origin.to_owned(),
        };
        self.entries.insert(name.to_owned(), entry);
    }

    /// A key with only empty items counts as unset, but its name still has to be known.
    pub fn set_file_key(
        &mut self,
        name: String,
        items: Vec<String>,
        origin: String,
    ) -> Result<(), SettingsError> {
        if let Some(first_origin) = self.in_file.get(&name) {
            return Err(SettingsError::Repeated {
                origin,
                first_origin: first_origin.clone(),
            });
        }
        self.in_file.insert(name.clone(), origin.clone());
        if items.iter().all(|item| is_blank(&name, item)) {
            self.blanks.insert(name, origin);
        } else {
            self.entries.insert(name, Entry { items, origin });
        }
        Ok(())
    }

    pub fn add_table(&mut self, name: &str, table: Self) {
        self.tables.entry(name.to_owned()).or_default().push(table);
    }

    pub fn unset(&mut self, name: &str) {
        self.entries.remove(name);
        self.blanks.remove(name);
    }

    /// Sets it unless it is given, itself or as a file.
    pub fn fall_back(&mut self, name: &str, value: &str, origin: &str) {
        if !self.has(name) {
            self.set_variable(name, value, origin);
        }
    }

    pub fn override_with(&mut self, variables: Self) {
        self.entries.extend(variables.entries);
        self.blanks.extend(variables.blanks);
    }
}

/// Taking values out.
impl RawSettings {
    fn ask_for(&self, name: &str) -> Result<Option<Cow<'_, Entry>>, SettingsError> {
        self.known.borrow_mut().insert(name.to_owned());
        let given = self.entries.get(name);
        let Some(path) = self.file_for(name) else {
            return Ok(given.map(Cow::Borrowed));
        };
        if let Some(given) = given {
            return Err(SettingsError::Repeated {
                origin: path.origin.clone(),
                first_origin: given.origin.clone(),
            });
        }
        Ok(Some(Cow::Owned(path.read_named_file(name)?)))
    }

    /// `NAME_FILE`, for a setting that can be secret.
    fn file_for(&self, name: &str) -> Option<&Entry> {
        let entry = self.entries.get(&format!("{name}_FILE"));
        entry.filter(|_| can_come_from_file(name))
    }

    pub fn has(&self, name: &str) -> bool {
        !matches!(self.ask_for(name), Ok(None))
    }

    pub fn optional<T, E: Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, SettingsError> {
        let Some(entry) = self.ask_for(name)? else {
            return Ok(None);
        };
        let [text] = entry.items.as_slice() else {
            return Err(self.invalid(name, "expected one value, not a list"));
        };
        self.parse_item(name, text, parse).map(Some)
    }

    /// `default` is spelled as an operator would spell it.
    pub fn value_or<T, E: Display>(
        &self,
        name: &str,
        default: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T, SettingsError> {
        match self.optional(name, &parse)? {
            Some(value) => Ok(value),
            None => self.parse_item(name, default, &parse),
        }
    }

    /// A TOML array, or items with `separator` between them.
    pub fn list<T, E: Display>(
        &self,
        name: &str,
        separator: char,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, SettingsError> {
        let Some(entry) = self.ask_for(name)? else {
            return Ok(Vec::new());
        };
        let parse = |item: &str| {
            let may_be_several = item.contains([';', '|', ' ', '\t', '\n']);
            parse(item).map_err(|problem| match separator {
                ',' if may_be_several => format!("{problem}; commas separate a list"),
                _ => problem.to_string(),
            })
        };
        entry
            .items
            .iter()
            .flat_map(|item| item.split(separator))
            .filter(|item| !item.trim().is_empty())
            .map(|item| self.parse_item(name, item, parse))
            .collect()
    }

    /// The tables of an array, such as `[[publishers]]`.
    pub fn tables(&self, name: &str) -> Result<&[Self], SettingsError> {
        let has_plain_value = self.has(name);
        // A variable of that name may belong to some other program.
        if has_plain_value && self.in_file.contains_key(name) {
            let problem = format!("expected [[{}]] tables", name.to_lowercase());
            return Err(self.invalid(name, problem));
        }
        Ok(self.tables.get(name).map_or(&[], Vec::as_slice))
    }

    fn parse_item<T, E: Display>(
        &self,
        name: &str,
        text: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T, SettingsError> {
        let text = as_meant(name, text);
        match parse(text) {
            Ok(value) => Ok(value),
            Err(problem) if may_be_secret(name, text) => Err(self.invalid(name, problem)),
            Err(problem) => {
                let shown = one_line(text, 80);
                Err(self.invalid(name, format!("{problem} (got {shown:?})")))
            }
        }
    }

    /// An error that says where the setting came from, or else where it belongs.
    pub fn invalid(&self, name: &str, problem: impl Display) -> SettingsError {
        let origin = if let Some(entry) = self.entries.get(name).or(self.file_for(name)) {
            entry.origin.clone()
        } else if let Some(table) = &self.table_origin {
            format!("`{}` in {table}", name.to_lowercase())
        } else {
            name.to_owned()
        };
        SettingsError::Invalid {
            origin,
            problem: problem.to_string(),
        }
    }

    pub fn missing(&self, name: &str) -> SettingsError {
        self.invalid(name, "this setting is required")
    }
}

/// Finding mistakes in names, once every setting has been asked for.
impl RawSettings {
    fn is_known(&self, name: &str) -> bool {
        let stem = name
            .strip_suffix("_FILE")
            .filter(|stem| can_come_from_file(stem));
        let known = self.known.borrow();
        known.contains(name) || stem.is_some_and(|stem| known.contains(stem))
    }

    /// The names that nothing has asked for, each with its origin.
    pub fn unknown(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.entries.iter();
        let origins = entries.map(|(name, entry)| (name, &entry.origin));
        origins
            .chain(&self.blanks)
            .filter(|(name, _)| !self.is_known(name))
            .map(|(name, origin)| (name.as_str(), origin.as_str()))
    }

    /// Where a setting is given, even without a value, or the name of its file is given without one.
    pub fn origin_of(&self, name: &str) -> Option<&str> {
        let of_value = self.entries.get(name).map(|entry| &entry.origin);
        let of_file = || self.blanks.get(&format!("{name}_FILE"));
        let origin = of_value.or(self.blanks.get(name)).or_else(of_file);
        origin.map(String::as_str)
    }

    /// Fails on a key in the file that nothing has asked for.
    pub fn reject_unknown_keys(&self) -> Result<(), SettingsError> {
        for (name, origin) in &self.in_file {
            if self.is_known(name) {
                continue;
            }
            let origin = origin.clone();
            return Err(match self.suggestion(name) {
                Some(suggestion) => SettingsError::Misspelled { origin, suggestion },
                None => SettingsError::Unknown { origin },
            });
        }
        for table in self.tables.values().flatten() {
            table.reject_unknown_keys()?;
        }
        Ok(())
    }

    /// A warning for each variable that is nearly a setting's name. Other variables may belong to
    /// some other program.
    pub fn typo_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, entry) in &self.entries {
            if self.is_known(name) || !has_hub_prefix(name) {
                continue;
            }
            if let Some(suggestion) = self.suggestion(name) {
                warnings.push(format!(
                    "{} is not a setting and is ignored; did you mean {suggestion}?",
                    entry.origin
                ));
            } else if name.ends_with("_FILE") {
                warnings.push(format!("{} is not a setting and is ignored", entry.origin));
            }
        }
        warnings
    }

    /// The setting that `name` was probably meant to be, spelled for a message.
    fn suggestion(&self, name: &str) -> Option<String> {
        let known = self.known.borrow();
        let closest = known
            .iter()
            .min_by_key(|setting| typo_distance(setting, name))?;
        if typo_distance(closest, name) > MAX_TYPO_DISTANCE {
            return None;
        }
        if self.table_origin.is_some() {
            Some(format!("`{}`", closest.to_lowercase()))
        } else {
            Some(closest.clone())
        }
    }

    /// The settings that were asked for and are not in the file.
    #[cfg(test)]
    pub fn missing_from_file(&self) -> Vec<String> {
        self.known
            .borrow()
            .iter()
            .filter(|name| !self.in_file.contains_key(*name))
            .cloned()
            .collect()
    }
}

/// `docker run --env-file` leaves quotes in place. A password may have them for real.
fn as_meant<'t>(name: &str, text: &'t str) -> &'t str {
    if name.contains("PASSWORD") {
        text
    } else {
        unquote(text)
    }
}

fn is_blank(name: &str, text: &str) -> bool {
    as_meant(name, text).trim().is_empty()
}

/// Removes one pair of quotes, and the blanks outside and inside them.
fn unquote(text: &str) -> &str {
    let text = text.trim();
    for quote in ['"', '\''] {
        if let Some(rest) = text.strip_prefix(quote)
            && let Some(inside) = rest.strip_suffix(quote)
        {
            return inside.trim();
        }
    }
    text
}

fn is_secret(name: &str) -> bool {
    let secret_words = ["PASSWORD", "TOKEN", "SECRET", "HEADERS"];
    secret_words.iter().any(|word| name.contains(word)) || name == "DATABASE_URL"
}

/// Whether an error must leave the value out. An `@` may follow a password in a URL.
fn may_be_secret(name: &str, value: &str) -> bool {
    is_secret(name) || value.contains('@')
}

/// These can hold a login, or are often kept with one.
fn can_come_from_file(name: &str) -> bool {
    let endings = ["_URL", "_USER", "_CLIENT_ID", "POSTGRES_DB"];
    is_secret(name) || endings.iter().any(|ending| name.ends_with(ending))
}

fn has_hub_prefix(name: &str) -> bool {
    let prefixes = ["HUB_", "STA_", "CALLBACK_"];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// A name that only lacks its section, as `PORT` does for `HUB_PORT`, is as close as can be.
fn typo_distance(setting: &str, name: &str) -> usize {
    match setting.split_once('_') {
        Some((_section, key)) if key == name => 0,
        _ => strsim::damerau_levenshtein(setting, name),
    }
}
