//! The versions of the API, which differ in their names for things.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Version {
    V1_0,
    V1_1,
    V2_0,
}

impl Version {
    pub const ALL: [Self; 3] = [Self::V1_0, Self::V1_1, Self::V2_0];

    /// From the first segment of a path.
    pub fn parse(segment: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|version| version.as_str() == segment)
    }

    /// What precedes a version in a URL, if it has one.
    pub fn root_in(url: &str) -> Option<&str> {
        let mut end = 0;
        for segment in url.split(['/', '?']) {
            if Self::parse(segment).is_some() && end > 0 {
                return Some(&url[..end - 1]);
            }
            end += segment.len() + 1;
        }
        None
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::V1_0 => "v1.0",
            Self::V1_1 => "v1.1",
            Self::V2_0 => "v2.0",
        }
    }

    /// The member that holds an entity's id. In a query it is always `id`.
    pub fn id_member(self) -> &'static str {
        match self {
            Self::V1_0 | Self::V1_1 => "@iot.id",
            Self::V2_0 => "id",
        }
    }

    pub fn self_link_member(self) -> &'static str {
        match self {
            Self::V1_0 | Self::V1_1 => "@iot.selfLink",
            Self::V2_0 => "@id",
        }
    }

    /// How a query names the start of an Observation's phenomenon time.
    pub fn phenomenon_time(self) -> &'static str {
        match self {
            Self::V1_0 | Self::V1_1 => "phenomenonTime",
            Self::V2_0 => "phenomenonTime/start",
        }
    }
}
