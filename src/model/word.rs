//! Enums that are spelled as one word in settings, requests, the store and the API.

/// Declares such an enum with `as_str`, `ALL`, `Display`, `FromStr` (in any letter case) and serde.
///
/// ```text
/// word_enum! {
///     LogFormat {
///         Text = "text",
///         Json = "json",
///     }
/// }
/// ```
macro_rules! word_enum {
    // As a `literal`, the word would be hidden from utoipa, which would list the variants' names.
    (
        $(#[$meta:meta])*
        $name:ident {
            $($(#[$doc:meta])* $variant:ident = $word:tt),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::model::word::UnknownWord;

            fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
                for variant in Self::ALL {
                    if variant.as_str().eq_ignore_ascii_case(text.trim()) {
                        return Ok(*variant);
                    }
                }
                Err($crate::model::word::UnknownWord { expected: &[$($word),+] })
            }
        }
    };
}
pub(crate) use word_enum;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected one of {}", .expected.join(", "))]
pub struct UnknownWord {
    pub expected: &'static [&'static str],
}
