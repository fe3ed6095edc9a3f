//! What a SensorThings server's landing page says of its broker, and of the topics that it offers.
//!
//! A broker grants a topic before the server has parsed it, so a SUBACK does not show whether
//! anything will ever be published there. Only the landing page does.

use serde_json::Value;

use crate::model::sensorthings::Version;
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest};
use crate::sensorthings::odata::{Options, Path, Resource};

/// Every FROST lists some of these. It lists those for MQTT only while they are turned on.
const FROST_EXTENSIONS: &str = "https://fraunhoferiosb.github.io/FROST-Server/extensions/";
/// SensorThings 1.1 makes `$select` a part of this requirement.
const UPDATES_IN_1_1: &str = "/req/receive-updates-via-mqtt/receive-updates";
/// SensorThings 2.0 has a requirement below this one for each option.
const UPDATES_IN_2_0: &str = "/req/binding/mqtt/pub_sub";
const CREATION_IN_1_1: &str = "/req/create-observations-via-mqtt/observations-creation";
const MQTT_IN_2_0: &str = "/req-class/binding/mqtt";
/// They mean nothing for one entity at a time, and no version allows them in a topic.
const PAGING_OPTIONS: [&str; 4] = ["$top", "$skip", "$orderby", "$count"];
const MAX_ENDPOINTS: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Support {
    Yes,
    /// The server would have listed it.
    No,
    #[default]
    Unknown,
}

/// Which options the server honours in an MQTT topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BrokerAbilities {
    pub filter: Support,
    pub expand: Support,
    pub select: Support,
}

#[derive(Debug, Default)]
pub struct LandingPage {
    pub is_frost: bool,
    pub abilities: BrokerAbilities,
    /// Whether clients can create Observations by publishing them at the broker.
    pub creates_over_mqtt: bool,
    /// Such as `v1.1/Observations`. The server does not offer them by WebSub, with any query.
    pub topics_denied: Vec<String>,
    /// Options that it does not offer by WebSub, in lower case and with their `$`.
    pub odata_denied: Vec<String>,
    /// Where it says that its broker is. Only `init` connects to them.
    pub broker_endpoints: Vec<String>,
}

/// Why nothing is published on a topic.
#[derive(Debug, PartialEq, Eq)]
pub enum Silence {
    PagingOption(String),
    QueryOnEntity,
    /// Such as `Datastreams(1)/Thing` or `Things(1)/name`.
    QueryOnRelationOrProperty,
    /// Such as `Things(1)/properties/owner`.
    PartOfProperty,
    UnsupportedOption(&'static str),
}

/// Whether the server is known to publish nothing on the topic.
pub fn stays_silent(abilities: BrokerAbilities, path: &Path) -> bool {
    silence(abilities, path).is_some()
}

pub fn silence(abilities: BrokerAbilities, path: &Path) -> Option<Silence> {
    let mut paging = PAGING_OPTIONS.into_iter();
    if let Some(option) = paging.find(|name| path.written_value(name).is_some()) {
        return Some(Silence::PagingOption(option.to_owned()));
    }
    if let [.., parent, last] = path.segments()
        && path.version() != Version::V2_0
        && parent.name.starts_with(char::is_lowercase)
        && last.name != "$value"
    {
        return Some(Silence::PartOfProperty);
    }
    if !path.written.is_empty() && !path.is_collection() {
        let last = path.last();
        let is_entity = last.id.is_some() || last.name.starts_with(char::is_uppercase);
        let allows_query = is_entity && path.version() == Version::V2_0;
        if !allows_query {
            return Some(match last.id {
                Some(_) => Silence::QueryOnEntity,
                None => Silence::QueryOnRelationOrProperty,
            });
        }
    }
    for (name, support) in [
        ("$filter", abilities.filter),
        ("$expand", abilities.expand),
        ("$select", abilities.select),
    ] {
        if path.written_value(name).is_some() && support == Support::No {
            return Some(Silence::UnsupportedOption(name));
        }
    }
    None
}

impl LandingPage {
    pub async fn read(api: Api<'_>, version: Version) -> Result<Self, ApiError> {
        let get = async |version| {
            let request = ApiRequest::new(Resource::landing_page(version), Options::default());
            api.get::<Value>(&request).await
        };
        let mut page = get(version).await?;
        // Version 1.0 has no settings, but a server that also has 1.1 uses one broker for both.
        if version == Version::V1_0 && page.get("serverSettings").is_none() {
            match get(Version::V1_1).await {
                Ok(later_page) => page = later_page,
                Err(error) if error.is_transient() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(Self::of(&page))
    }

    /// A server that also has 1.1 uses one broker for both, and only that page says who can publish there.
    pub async fn read_with_senders(api: Api<'_>, version: Version) -> Result<Self, ApiError> {
        let mut page = Self::read(api, version).await?;
        if version == Version::V2_0 && !page.creates_over_mqtt {
            match Self::read(api, Version::V1_1).await {
                Ok(earlier) => page.creates_over_mqtt = earlier.creates_over_mqtt,
                Err(error) if error.is_transient() => return Err(error),
                // FROST's broker passes on whatever a client publishes.
                Err(_) => page.creates_over_mqtt = page.is_frost,
            }
        }
        Ok(page)
    }

    /// Whatever is missing, or has another shape, says nothing.
    pub fn of(page: &Value) -> Self {
        let settings = &page["serverSettings"];
        let conformance: Vec<_> = texts(&settings["conformance"]).collect();
        let mut page = Self {
            is_frost: is_frost(&conformance),
            abilities: BrokerAbilities::of(&conformance),
            creates_over_mqtt: conformance.iter().any(|uri| uri.ends_with(CREATION_IN_1_1)),
            ..Self::default()
        };
        // The lists stand under the URI of WebSub's requirement, which differs between drafts.
        let sections = settings.as_object().into_iter().flat_map(|it| it.values());
        for section in sections.chain([settings]) {
            for topic in texts(&section["topics_denied"]) {
                let topic = topic.trim().trim_matches('/');
                page.topics_denied.push(topic.to_owned());
            }
            for option in texts(&section["odata_denied"]) {
                let name = option.trim().trim_start_matches('$').to_lowercase();
                page.odata_denied.push(format!("${name}"));
            }
            for url in texts(&section["endpoints"]) {
                let is_known = page.broker_endpoints.iter().any(|known| known == url);
                let is_full = page.broker_endpoints.len() == MAX_ENDPOINTS;
                if !url.starts_with("http") && !is_known && !is_full {
                    page.broker_endpoints.push(url.to_owned());
                }
            }
        }
        page
    }
}

impl BrokerAbilities {
    fn of(conformance: &[&str]) -> Self {
        let lists = |end: &str| conformance.iter().any(|uri| uri.ends_with(end));
        let is_frost = is_frost(conformance);
        let is_2_0 = lists(UPDATES_IN_2_0) || lists(MQTT_IN_2_0);
        let support = |option: &str, is_listed_by_1_1: bool, would_be_listed: bool| {
            if is_listed_by_1_1 || lists(&format!("{UPDATES_IN_2_0}/{option}")) {
                Support::Yes
            } else if would_be_listed {
                Support::No
            } else {
                Support::Unknown
            }
        };
        Self {
            filter: support("filter", lists("/MqttFilter.html"), is_frost || is_2_0),
            expand: support("expand", lists("/MqttExpand.html"), is_frost || is_2_0),
            select: support("select", lists(UPDATES_IN_1_1), is_2_0),
        }
    }
}

fn is_frost(conformance: &[&str]) -> bool {
    conformance
        .iter()
        .any(|uri| uri.starts_with(FROST_EXTENSIONS))
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Support::{No, Unknown, Yes};
    use super::*;
    use crate::model::topic::{Root, TopicKey};

    fn abilities(conformance: &[&str]) -> [Support; 3] {
        let page = json!({"serverSettings": {"conformance": conformance}});
        let abilities = LandingPage::of(&page).abilities;
        [abilities.filter, abilities.expand, abilities.select]
    }

    fn path(below_root: &str) -> Path {
        let root: Root = "http://a.example/sta".parse().unwrap();
        let topic = TopicKey::of_url(&format!("{root}/{below_root}")).unwrap();
        Path::of(&root, &topic).unwrap()
    }

    #[test]
    fn an_option_is_ruled_out_only_by_a_server_that_would_list_it() {
        let updates = format!("http://www.opengis.net/spec/iot_sensing/1.1{UPDATES_IN_1_1}");
        let expand = format!("{FROST_EXTENSIONS}MqttExpand.html");
        assert_eq!(abilities(&[]), [Unknown, Unknown, Unknown]);
        assert_eq!(abilities(&[&updates]), [Unknown, Unknown, Yes]);
        assert_eq!(abilities(&[&updates, &expand]), [No, Yes, Yes]);

        let updates = format!("http://www.opengis.net/spec/sensorthings/2.0{UPDATES_IN_2_0}");
        let filter = format!("{updates}/filter");
        assert_eq!(abilities(&[&updates, &filter]), [Yes, No, No]);
    }

    #[test]
    fn a_page_of_another_shape_says_nothing() {
        for page in [json!([]), json!({"serverSettings": {"conformance": 7}})] {
            assert_eq!(LandingPage::of(&page).abilities, BrokerAbilities::default());
        }
    }

    #[test]
    fn only_version_2_takes_a_query_on_one_entity() {
        let is_silent = |topic| stays_silent(BrokerAbilities::default(), &path(topic));
        for silent in [
            "v1.1/Things(1)?$select=name",
            "v1.1/Datastreams(1)/Thing?$select=name",
            "v2.0/Things(1)/name?$select=name",
            "v1.1/Things(1)/properties/owner",
            "v2.0/Things?$top=1",
        ] {
            assert!(is_silent(silent), "{silent}");
        }
        for heard in [
            "v1.1/Things(1)/name",
            "v1.1/Things?$filter=id gt 1",
            "v2.0/Things(1)?$select=name",
            "v2.0/Datastreams(1)/Thing?$select=name",
        ] {
            assert!(!is_silent(heard), "{heard}");
        }
    }
}
