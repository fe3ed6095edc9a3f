//! Why the settings cannot be used.

use std::io;

use super::dotenv;

/// One line that names the setting and says what is wrong with it.
///
/// An `origin` says where a setting was given, such as "`hub.port` in settings.toml".
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read .env: {0}")]
    UnreadableDotenv(io::Error),
    #[error(".env, {0}")]
    DotenvSyntax(dotenv::SyntaxError),
    #[error("HUB_CONFIG: cannot read {path}: {error}")]
    UnreadableFile { path: String, error: io::Error },
    #[error("{file}, {place}: {problem}")]
    TomlSyntax {
        file: String,
        /// The line, and the key on it.
        place: String,
        problem: String,
    },
    #[error("{origin} is not a table")]
    NotATable { origin: String },
    #[error("{origin} repeats {first_origin}")]
    Repeated {
        origin: String,
        first_origin: String,
    },
    #[error("{origin}: unknown setting")]
    Unknown { origin: String },
    #[error("{origin}: unknown setting; did you mean {suggestion}?")]
    Misspelled { origin: String, suggestion: String },
    #[error("{origin} is empty; give it a value, or remove it if the hub is to have no such token")]
    EmptyToken { origin: String },
    #[error(
        "{origin} lists nothing, and without it everything would be public; set HUB_SUBSCRIBE_TOKEN, \
         or remove it to open the hub"
    )]
    NoPublicTopics { origin: String },
    #[error("{origin}: {problem}")]
    Invalid { origin: String, problem: String },
}
