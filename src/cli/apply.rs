//! `apply`: reads a directory of declared subscriptions, and has the hub match it.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use http::Method;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::{Value, json};

use super::output;
use super::remote::Remote;
use crate::service::declared::{Change, Declaration, Declarations, Parameter, Plan};
use crate::settings::text::read_text;
use crate::settings::{Settings, dotenv};

const MAX_FOLDER_DEPTH: usize = 32;
/// A file with another ending is looked into only if it is smaller than this.
const MAX_STRAY_FILE_BYTES: u64 = 64 * 1024;
/// Keys that are for people and editors.
const NOTE_KEYS: [&str; 4] = ["description", "comment", "$comment", "$schema"];

#[derive(clap::Args)]
#[command(
    after_help = r#"Each *.json file is one subscription, and its folder is the source path:
  {"notifyUrl": "https://…", "match": {"key": 7}, "secretEnv": "NAME", "topic": "https://…"}
Only notifyUrl is required. Parameters of a WebSub request are keys too, such as "batchSize".
A declared subscription that has no file is removed."#
)]
pub struct Options {
    directory: PathBuf,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(options: Options, settings: &Settings, as_json: bool) -> anyhow::Result<()> {
    let subscriptions = read_folder(&options.directory, "").context("nothing was changed")?;
    let body = json!(Declarations {
        subscriptions,
        dry_run: options.dry_run
    });
    let hub = options.remote.connect(settings)?;
    let plan: Plan = hub.json(Method::PUT, "/ops/declared", Some(&body)).await?;
    if as_json {
        output::json(&plan)?;
    } else {
        print_plan(&plan)?;
    }
    Ok(())
}

fn print_plan(plan: &Plan) -> std::io::Result<()> {
    let mut rows = Vec::new();
    for step in &plan.steps {
        rows.push([
            step.change.to_string(),
            step.file.clone(),
            step.topic.clone(),
            step.callback.clone(),
        ]);
    }
    output::table(&rows)?;

    let mut totals = Vec::new();
    for change in Change::ALL {
        let steps = plan.steps.iter().filter(|step| step.change == *change);
        totals.push(format!("{} to {change}", steps.count()));
    }
    let outcome = if plan.applied {
        "Applied"
    } else {
        "A dry run, so nothing was changed"
    };
    output::line(format!("{outcome}: {}.", totals.join(", ")))
}

/// The declarations in and below a folder. `prefix` is its path within the directory, with a slash
/// after each name.
///
/// Leaves out hidden entries, such as `.git`, and files that are not JSON, such as a README.
fn read_folder(folder: &Path, prefix: &str) -> anyhow::Result<Vec<Declaration>> {
    let entries = sorted_entries(folder)
        .with_context(|| format!("cannot read the directory {}", folder.display()))?;
    let mut declarations = Vec::new();
    for entry in entries {
        let path = entry.path();
        let shown_path = path.display();
        let Ok(name) = entry.file_name().into_string() else {
            bail!("{shown_path}: its name is not UTF-8");
        };
        if name.starts_with('.') {
            continue;
        }
        if path.is_dir() {
            if prefix.matches('/').count() >= MAX_FOLDER_DEPTH {
                bail!("{shown_path}: folders nest too deeply, or a link leads in a circle");
            }
            declarations.extend(read_folder(&path, &format!("{prefix}{name}/"))?);
        } else if name.trim_end().to_lowercase().ends_with(".json") {
            let declaration = read_declaration(&path, format!("{prefix}{name}"))
                .with_context(|| shown_path.to_string())?;
            declarations.push(declaration);
        } else if looks_like_declaration(&path) {
            eprintln!("{shown_path} is left out, because its name does not end in .json.");
        }
    }
    Ok(declarations)
}

fn sorted_entries(folder: &Path) -> std::io::Result<Vec<DirEntry>> {
    let mut entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(DirEntry::file_name);
    Ok(entries)
}

fn looks_like_declaration(path: &Path) -> bool {
    let Ok(metadata) = path.metadata() else {
        return false;
    };
    if !metadata.is_file() || metadata.len() >= MAX_STRAY_FILE_BYTES {
        return false;
    }
    let text = read_text(path).unwrap_or_default();
    text.trim_start().starts_with('{') && text.contains("notifyUrl")
}

/// `file` is its path within the directory.
fn read_declaration(path: &Path, file: String) -> anyhow::Result<Declaration> {
    let text = read_text(path)?;
    let members = parse_members(&text).context("it is not a JSON object")?;
    let mut declaration = Declaration {
        file,
        notify_url: String::new(),
        topic: None,
        matching: None,
        secret: None,
        changes: None,
        history: None,
        parameters: BTreeMap::new(),
    };
    let mut seen = HashSet::new();
    for (key, value) in members {
        let name = plain_name(&key);
        if value.is_null() || NOTE_KEYS.contains(&name.as_str()) {
            continue;
        }
        // `secretEnv` and `secret` are two ways to give the same thing.
        let subject = name.strip_suffix("env").unwrap_or(&name);
        ensure!(seen.insert(subject.to_owned()), "{key} is given twice");
        if let Some((parameter, text)) = read_parameter(&key, &value)? {
            declaration.parameters.insert(parameter, text);
            continue;
        }
        match name.as_str() {
            "notifyurl" => declaration.notify_url = text_of(&key, &value)?,
            "topic" => declaration.topic = Some(text_of(&key, &value)?),
            "match" if value.is_object() => declaration.matching = Some(value),
            "match" => bail!("match must be a JSON object, which an event has to contain"),
            "changes" => declaration.changes = Some(list_of(&key, &value)?),
            "history" => declaration.history = Some(text_of(&key, &value)?),
            "secretenv" => declaration.secret = Some(read_secret(&text_of(&key, &value)?)?),
            "secret" => declaration.secret = Some(read_secret(secret_variable("secret", &value)?)?),
            // A misspelled `match` would otherwise send the subscriber everything.
            _ => {
                let parameters = Vec::from_iter(Parameter::ALL.iter().map(|it| it.file_key()));
                bail!(
                    "{key:?} is not one of notifyUrl, match, secretEnv, topic, changes, history, {} and description",
                    parameters.join(", ")
                )
            }
        }
    }
    ensure!(!declaration.notify_url.is_empty(), "notifyUrl is required");
    Ok(declaration)
}

/// `batchSize`, `Batch-Size` and `hub.batch_size` are one key.
fn plain_name(key: &str) -> String {
    let name = key.trim().to_lowercase().replace(['_', '-'], "");
    name.trim_start_matches("hub.").to_owned()
}

/// `None` if the key names no parameter.
fn read_parameter(key: &str, value: &Value) -> anyhow::Result<Option<(Parameter, String)>> {
    let given = plain_name(key);
    for &parameter in Parameter::ALL {
        let name = plain_name(parameter.as_str());
        let text = if parameter.is_secret() && given == format!("{name}env") {
            read_secret(&text_of(key, value)?)?
        } else if given != name {
            continue;
        } else if parameter.is_secret() {
            read_secret(secret_variable(key, value)?)?
        } else if value.is_number() {
            value.to_string()
        } else {
            text_of(key, value)?
        };
        return Ok(Some((parameter, text)));
    }
    Ok(None)
}

fn text_of(key: &str, value: &Value) -> anyhow::Result<String> {
    let Some(text) = value.as_str() else {
        bail!("{key} must be text");
    };
    Ok(text.trim().to_owned())
}

/// An array of words, or the same as text with commas.
fn list_of(key: &str, value: &Value) -> anyhow::Result<String> {
    let Some(items) = value.as_array() else {
        return text_of(key, value);
    };
    let mut words = Vec::new();
    for item in items {
        words.push(text_of(key, item)?);
    }
    Ok(words.join(","))
}

/// The name in `"secret": {"env": "NAME"}`.
fn secret_variable<'v>(key: &str, secret: &'v Value) -> anyhow::Result<&'v str> {
    secret["env"].as_str().with_context(|| {
        format!(
            "a secret does not belong in this file; name its variable, \
             as in \"{key}Env\": \"ORDERS_SECRET\""
        )
    })
}

/// From the environment or else from `.env`, like a setting. An empty variable counts as unset.
fn read_secret(variable: &str) -> anyhow::Result<String> {
    let mut secret = std::env::var(variable).unwrap_or_default();
    if secret.is_empty() {
        secret = read_from_dotenv(variable).unwrap_or_default();
    }
    if secret.is_empty() {
        bail!("the variable {variable}, which is to hold its secret, is not set");
    }
    Ok(secret)
}

/// The last assignment counts.
fn read_from_dotenv(variable: &str) -> Option<String> {
    let text = read_text(Path::new(".env")).ok()?;
    let assignments = dotenv::parse(&text).ok()?;
    let (_name, value) = assignments
        .into_iter()
        .rfind(|(name, _)| name.eq_ignore_ascii_case(variable))?;
    Some(value)
}

/// An object's members with their repeats, of which a map would silently keep the last.
fn parse_members(text: &str) -> serde_json::Result<Vec<(String, Value)>> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let members = parser.deserialize_map(MembersVisitor)?;
    parser.end()?;
    Ok(members)
}

struct MembersVisitor;

impl<'de> Visitor<'de> for MembersVisitor {
    type Value = Vec<(String, Value)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("one object with a notifyUrl")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = map.next_entry()? {
            members.push(member);
        }
        Ok(members)
    }
}
