//! Topics. The URL as sent, its canonical key and its MQTT topic are three different values.

mod canonical;
mod error;
mod key;
mod root;
#[cfg(test)]
mod tests;
mod url_text;

pub use error::TopicError;
pub use key::{FEED_PREFIX, TopicKey, TopicKind};
pub use root::{Root, check_mqtt_topic};
pub use url_text::{escape, link_header, split_origin};
