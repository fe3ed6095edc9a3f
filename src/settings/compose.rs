//! What `docker/compose.yaml` leaves to the hub. Each of these gives way to a setting that is given.

use std::path::{Path, PathBuf};

use url::Url;

use super::error::SettingsError;
use super::parse;
use super::publisher::{Discovery, PublisherKind};
use super::raw::RawSettings;
use super::text::read_text;
use crate::model::sensorthings::Version;

/// What a container calls the machine that it runs on.
const DOCKER_HOST: &str = "host.docker.internal";
const BUNDLED_BROKER: &str = "mqtt://mosquitto:1883";
const ORIGIN: &str = "a default of Compose";
/// `docker/secrets.sh` writes a file for each.
const KEPT: [&str; 5] = [
    "HUB_OPS_TOKEN",
    "HUB_SUBSCRIBE_TOKEN",
    "HUB_SECRET_KEY",
    "POSTGRES_PASSWORD",
    "STA_ROOT_URL",
];

/// Where the publisher's events come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Given,
    BundledBroker,
    /// Only the server's URL is given, and it has not answered yet.
    ToBeFound,
    /// It has answered, though its broker may not have.
    Found,
}

pub fn add_defaults(
    raw: &mut RawSettings,
    findings: &[(&str, &str)],
) -> Result<Source, SettingsError> {
    let Some(folder) = raw.optional("HUB_COMPOSE_DIR", str::parse::<PathBuf>)? else {
        return Ok(Source::Given);
    };
    add_kept(raw, &folder)?;
    let source = source(raw, findings)?;
    match source {
        Source::Given => {}
        Source::BundledBroker => {
            raw.fall_back("STA_MQTT_URL", BUNDLED_BROKER, ORIGIN);
            if !raw.has("STA_ROOT_URL") && !raw.has("PUBLISHER_URL") {
                raw.fall_back("STA_DISCOVERY", "none", ORIGIN);
            }
        }
        Source::ToBeFound | Source::Found => add_findings(raw, findings)?,
    }
    Ok(source)
}

/// Where a container reaches a URL that names loopback. `None` for any other URL.
pub fn on_docker_host(url: &str) -> Option<String> {
    let mut url = Url::parse(url).ok().filter(names_this_machine)?;
    url.set_host(Some(DOCKER_HOST)).ok()?;
    Some(url.into())
}

pub fn names_this_machine(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    parse::address(host).is_ok_and(|it| it.is_loopback() || it.is_unspecified())
}

fn add_kept(raw: &mut RawSettings, folder: &Path) -> Result<(), SettingsError> {
    for name in KEPT {
        let path = folder.join(name);
        if !path.exists() {
            continue;
        }
        let origin = path.display().to_string();
        let text = read_text(&path).map_err(|error| SettingsError::Invalid {
            origin: origin.clone(),
            problem: error.to_string(),
        })?;
        let value = text.trim_end_matches('\n');
        // What the generated key has sealed must open when the operator brings another.
        if name == "HUB_SECRET_KEY" {
            raw.fall_back("HUB_SECRET_KEY_PREVIOUS", value, &origin);
        }
        raw.fall_back(name, value, &origin);
    }
    Ok(())
}

fn source(raw: &RawSettings, findings: &[(&str, &str)]) -> Result<Source, SettingsError> {
    let kind: Option<PublisherKind> = raw.optional("STA_KIND", str::parse)?;
    if raw.has("STA_MQTT_URL") || kind.is_some_and(|it| it != PublisherKind::Mqtt) {
        return Ok(Source::Given);
    }
    let profiles: String = raw.value_or("COMPOSE_PROFILES", "", str::parse)?;
    let is_asked_for = kind.is_some()
        || profiles.contains("mosquitto")
        || raw.optional("STA_DISCOVERY", str::parse)? == Some(Discovery::None);
    Ok(if is_asked_for || !raw.has("STA_ROOT_URL") {
        Source::BundledBroker
    } else if findings.is_empty() {
        Source::ToBeFound
    } else {
        Source::Found
    })
}

/// Until a broker is found, the hub polls.
fn add_findings(raw: &mut RawSettings, findings: &[(&str, &str)]) -> Result<(), SettingsError> {
    let mut url: String = raw.value_or("STA_ROOT_URL", "", str::parse)?;
    for (name, value) in findings {
        match *name {
            // Where the search is looking, after a redirect.
            "STA_ROOT_URL" => url = value.to_string(),
            _ => raw.fall_back(name, value, name),
        }
    }
    let root = Version::root_in(&url).unwrap_or(&url);
    raw.unset("STA_ROOT_URL_FILE");
    raw.set_variable("STA_ROOT_URL", root, "STA_ROOT_URL");
    if let Some(url) = on_docker_host(root) {
        raw.fall_back("PUBLISHER_URL", &url, ORIGIN);
    }
    if !raw.has("STA_MQTT_URL") {
        raw.fall_back("STA_KIND", "poll", ORIGIN);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::Settings;
    use super::*;

    const ROOT: (&str, &str) = ("STA_ROOT_URL", "https://sensors.example/sta");

    fn settings(kept: &[(&str, &str)], given: &[(&str, &str)], found: &[(&str, &str)]) -> Settings {
        let folder = tempfile::tempdir().unwrap();
        for (name, value) in kept {
            std::fs::write(folder.path().join(name), format!("{value}\n")).unwrap();
        }
        let mut raw = RawSettings::default();
        let path = folder.path().to_str().unwrap();
        for (name, value) in [("HUB_COMPOSE_DIR", path)].iter().chain(given) {
            raw.set_variable(name, value, name);
        }
        Settings::complete(raw, found).unwrap()
    }

    /// Its broker or its kind, its discovery, and how the hub has come by them.
    fn publisher(given: &[(&str, &str)], found: &[(&str, &str)]) -> String {
        let settings = settings(&[], given, found);
        let publisher = settings.publishers.iter().next().unwrap();
        let broker = publisher.broker.as_ref().map(|it| it.address.to_string());
        let source = broker.unwrap_or(publisher.kind.to_string());
        format!("{source} {} {:?}", publisher.discovery, settings.source)
    }

    #[test]
    fn only_a_root_alone_is_explored() {
        let own_broker = ("STA_MQTT_URL", "mqtt://b:1");
        for (given, expected) in [
            (&[][..], "mqtt://mosquitto:1883 none BundledBroker"),
            (&[ROOT], "poll exists ToBeFound"),
            (&[ROOT, ("STA_MQTT_URL", "")], "poll exists ToBeFound"),
            (&[ROOT, own_broker], "mqtt://b:1 links Given"),
            (&[ROOT, ("STA_KIND", "poll")], "poll exists Given"),
            (
                &[ROOT, ("STA_DISCOVERY", "none")],
                "mqtt://mosquitto:1883 none BundledBroker",
            ),
            (
                &[ROOT, ("COMPOSE_PROFILES", "mosquitto")],
                "mqtt://mosquitto:1883 links BundledBroker",
            ),
        ] {
            assert_eq!(publisher(given, &[]), expected, "{given:?}");
        }
        let found = [own_broker, ("STA_DISCOVERY", "exists")];
        assert_eq!(publisher(&[ROOT], &found), "mqtt://b:1 exists Found");
        let given = [ROOT, ("STA_DISCOVERY", "links")];
        assert_eq!(publisher(&given, &found), "mqtt://b:1 links Found");
    }

    #[test]
    fn a_server_on_loopback_is_reached_at_the_docker_host() {
        let settings = settings(
            &[("STA_ROOT_URL", "http://localhost:8080/F/v1.1/")],
            &[],
            &[],
        );
        let publisher = settings.publishers.iter().next().unwrap();
        assert_eq!(publisher.public_root.as_str(), "http://localhost:8080/F");
        assert_eq!(
            publisher.http_root.as_str(),
            "http://host.docker.internal:8080/F"
        );
    }

    #[test]
    fn a_given_secret_beats_a_generated_one_whose_key_still_opens() {
        let [generated, own] = ["01", "02"].map(|byte| byte.repeat(32));
        let kept = [
            ("HUB_OPS_TOKEN", "a"),
            ("HUB_SUBSCRIBE_TOKEN", "b"),
            ("HUB_SECRET_KEY", &generated),
        ];
        let given = [
            ("HUB_OPS_TOKEN", ""),
            ("HUB_SUBSCRIBE_TOKEN", "c"),
            ("HUB_SECRET_KEY", &own),
        ];
        let settings = settings(&kept, &given, &[]);
        assert!(settings.ops_token.unwrap().matches(b"a"));
        assert!(settings.subscribe_token.unwrap().matches(b"c"));
        assert_eq!(settings.store.secret_key.unwrap().expose(), &[2; 32]);
        assert_eq!(settings.store.previous_keys[0].expose(), &[1; 32]);
    }
}
