//! The SensorThings data model: the kinds of entity, their properties and their relations.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Datastream,
    FeatureOfInterest,
    HistoricalLocation,
    Location,
    MultiDatastream,
    Observation,
    ObservedProperty,
    Sensor,
    Thing,
}

/// The way from one kind to another. There is at most one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    One(Kind),
    Many(Kind),
}

impl Relation {
    pub fn target(self) -> Kind {
        match self {
            Self::One(kind) | Self::Many(kind) => kind,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::One(kind) => kind.singular(),
            Self::Many(kind) => kind.plural(),
        }
    }
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Datastream,
        Self::FeatureOfInterest,
        Self::HistoricalLocation,
        Self::Location,
        Self::MultiDatastream,
        Self::Observation,
        Self::ObservedProperty,
        Self::Sensor,
        Self::Thing,
    ];

    pub fn singular(self) -> &'static str {
        match self {
            Self::FeatureOfInterest => "FeatureOfInterest",
            Self::ObservedProperty => "ObservedProperty",
            _ => self.plural().trim_end_matches('s'),
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Datastream => "Datastreams",
            Self::FeatureOfInterest => "FeaturesOfInterest",
            Self::HistoricalLocation => "HistoricalLocations",
            Self::Location => "Locations",
            Self::MultiDatastream => "MultiDatastreams",
            Self::Observation => "Observations",
            Self::ObservedProperty => "ObservedProperties",
            Self::Sensor => "Sensors",
            Self::Thing => "Things",
        }
    }

    /// In the order in which FROST writes them.
    pub fn properties(self) -> impl Iterator<Item = &'static str> {
        let names = match self {
            Self::Datastream => {
                "name description observationType unitOfMeasurement observedArea phenomenonTime \
                 properties resultTime"
            }
            Self::FeatureOfInterest => "name description encodingType feature properties",
            Self::HistoricalLocation => "time",
            Self::Location => "name description encodingType location properties",
            Self::MultiDatastream => {
                "name description observationType multiObservationDataTypes unitOfMeasurements \
                 observedArea phenomenonTime properties resultTime"
            }
            Self::Observation => {
                "phenomenonTime resultTime result resultQuality validTime parameters"
            }
            Self::ObservedProperty => "name definition description properties",
            Self::Sensor => "name description encodingType metadata properties",
            Self::Thing => "name description properties",
        };
        names.split(' ')
    }

    pub fn relations(self) -> &'static [Relation] {
        use Relation::{Many, One};
        match self {
            Self::Datastream => &[
                One(Self::ObservedProperty),
                One(Self::Sensor),
                One(Self::Thing),
                Many(Self::Observation),
            ],
            Self::FeatureOfInterest => &[Many(Self::Observation)],
            Self::HistoricalLocation => &[One(Self::Thing), Many(Self::Location)],
            Self::Location => &[Many(Self::HistoricalLocation), Many(Self::Thing)],
            Self::MultiDatastream => &[
                One(Self::Sensor),
                One(Self::Thing),
                Many(Self::ObservedProperty),
                Many(Self::Observation),
            ],
            Self::Observation => &[
                One(Self::Datastream),
                One(Self::MultiDatastream),
                One(Self::FeatureOfInterest),
            ],
            Self::ObservedProperty | Self::Sensor => {
                &[Many(Self::Datastream), Many(Self::MultiDatastream)]
            }
            Self::Thing => &[
                Many(Self::HistoricalLocation),
                Many(Self::Location),
                Many(Self::Datastream),
                Many(Self::MultiDatastream),
            ],
        }
    }

    /// Whether an entity of this kind is deleted with the `other` that it is linked to.
    pub fn depends_on(self, other: Self) -> bool {
        self.relations().contains(&Relation::One(other))
    }
}

pub fn is_time(property: &str) -> bool {
    matches!(
        property,
        "phenomenonTime" | "resultTime" | "validTime" | "time"
    )
}
