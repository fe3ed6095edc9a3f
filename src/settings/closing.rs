//! Stops a start at which a mistake in the settings would leave the hub open.
//!
//! Other variables may be empty or unknown, since Compose passes unset ones as empty and the
//! environment has other programs' too. Here that would give every event to strangers.

use super::Settings;
use super::error::SettingsError;
use super::raw::RawSettings;

const SUBSCRIBE_TOKEN: &str = "HUB_SUBSCRIBE_TOKEN";
const PUBLIC_TOPICS: &str = "HUB_PUBLIC_TOPICS";
/// The other settings that can keep strangers out. The file may hold any of them.
const OTHERS: [&str; 3] = [PUBLIC_TOPICS, "HUB_CONFIG", "HUB_BIND"];
const MAX_EDITS: usize = 3;

/// Call it once every setting has been asked for.
pub fn reject_mistakes(raw: &RawSettings, settings: &Settings) -> Result<(), SettingsError> {
    if settings.subscribe_token.is_none() {
        if let Some(origin) = raw.origin_of(SUBSCRIBE_TOKEN) {
            let origin = origin.to_owned();
            return Err(SettingsError::EmptyToken { origin });
        }
        reject_misspelled(raw, SUBSCRIBE_TOKEN)?;
    }
    if settings.is_open() {
        if let Some(origin) = raw.origin_of(PUBLIC_TOPICS) {
            let origin = origin.to_owned();
            return Err(SettingsError::NoPublicTopics { origin });
        }
        for setting in OTHERS {
            reject_misspelled(raw, setting)?;
        }
    }
    Ok(())
}

fn reject_misspelled(raw: &RawSettings, setting: &str) -> Result<(), SettingsError> {
    match raw.unknown().find(|(name, _)| is_meant_as(name, setting)) {
        Some((_, origin)) => Err(SettingsError::Misspelled {
            origin: origin.to_owned(),
            suggestion: setting.to_owned(),
        }),
        None => Ok(()),
    }
}

/// Letter case and separators do not count, nor does an ending that names a file.
fn is_meant_as(name: &str, setting: &str) -> bool {
    let name = letters(name);
    let name = name.trim_end_matches("FILE").trim_end_matches("PATH");
    if has_other_words_for(name, setting) {
        return true;
    }
    // Without the prefix, a few edits would reach other programs' variables, such as KUBECONFIG.
    let Some(key) = name.strip_prefix("HUB") else {
        return false;
    };
    let right_key = letters(setting.trim_start_matches("HUB_"));
    strsim::damerau_levenshtein(key, &right_key) <= MAX_EDITS.min(right_key.len() / 3)
}

/// `name` has only capital letters and digits.
fn has_other_words_for(name: &str, setting: &str) -> bool {
    match setting {
        SUBSCRIBE_TOKEN => {
            let endings = ["TOKEN", "KEY", "SECRET", "PASSWORD"];
            name.ends_with("SUBSCRIBETOKEN")
                || name.starts_with("HUBSUBSCRIBETOKEN")
                || matches!(name, "HUBTOKEN" | "HUBTOKENSUBSCRIBE")
                || (name.starts_with("HUBSUB") && endings.iter().any(|it| name.ends_with(it)))
        }
        PUBLIC_TOPICS => {
            name.ends_with("PUBLICTOPICS") || matches!(name, "HUBPUBLICPREFIXES" | "HUBOPENTOPICS")
        }
        _ => false,
    }
}

fn letters(name: &str) -> String {
    let letters = name.chars().filter(char::is_ascii_alphanumeric);
    letters.map(|letter| letter.to_ascii_uppercase()).collect()
}
