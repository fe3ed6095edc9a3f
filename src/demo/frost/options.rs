//! How the stand-in is set up.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ids {
    Numbers,
    /// Random, so that their order says nothing of their age.
    Uuids,
    /// Random too, and with characters that a URL and a filter must escape.
    Text,
}

/// The defaults are FROST's.
#[derive(Clone, Debug)]
pub struct Options {
    pub ids: Ids,
    /// Without them, a request that names one is refused.
    pub multi_datastreams: bool,
    /// Whether the broker applies a topic's `$filter`. If not, such a topic stays silent.
    pub mqtt_filter: bool,
    /// Whether the landing page shows that sensors can create Observations over MQTT.
    pub mqtt_creation: bool,
    /// The size of a page when the request has no `$top`.
    pub default_top: usize,
    /// No page is longer, whatever its `$top`.
    pub max_top: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            ids: Ids::Numbers,
            multi_datastreams: false,
            mqtt_filter: false,
            mqtt_creation: true,
            default_top: 100,
            max_top: 10_000,
        }
    }
}

impl Options {
    /// The hub then takes every message for the server's own.
    pub fn without_mqtt_creation() -> Self {
        Self {
            mqtt_creation: false,
            ..Self::default()
        }
    }

    pub fn with_pages_of(entities: usize) -> Self {
        Self {
            default_top: entities,
            max_top: entities,
            ..Self::default()
        }
    }
}
