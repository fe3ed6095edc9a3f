//! The background of the front page's map.

use super::error::SettingsError;
use super::parse;
use super::raw::RawSettings;

#[derive(Clone, Debug)]
pub struct MapTiles {
    /// With `{z}`, `{x}` and `{y}`.
    pub template: String,
    /// The page may load images from here.
    pub origin: String,
    pub attribution: String,
    /// Unless the operator has chosen them, nothing is loaded before a visitor asks for it.
    pub is_on_request: bool,
}

impl MapTiles {
    pub(super) fn read(raw: &RawSettings) -> Result<Self, SettingsError> {
        let attribution = raw.optional("HUB_MAP_ATTRIBUTION", str::parse::<String>)?;
        let chosen = raw.optional("HUB_MAP_TILES", |template| {
            let origin = parse::http_url(template).map(|url| url.origin().ascii_serialization());
            let has_all = ["{z}", "{x}", "{y}"].iter().all(|it| template.contains(it));
            match origin {
                Ok(origin) if has_all && !origin.contains(['{', ';', ',']) => Ok(Self {
                    template: template.to_owned(),
                    origin,
                    attribution: attribution.clone().unwrap_or_default(),
                    is_on_request: false,
                }),
                _ => Err("expected a URL such as https://tiles.example.org/{z}/{x}/{y}.png"),
            }
        })?;
        Ok(chosen.unwrap_or_else(Self::of_open_street_map))
    }

    fn of_open_street_map() -> Self {
        let origin = "https://tile.openstreetmap.org".to_owned();
        Self {
            template: format!("{origin}/{{z}}/{{x}}/{{y}}.png"),
            origin,
            attribution: "© OpenStreetMap contributors".to_owned(),
            is_on_request: true,
        }
    }
}
