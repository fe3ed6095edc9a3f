//! The parameters that a declaration shares with a WebSub request, and that are read by its code.

use std::collections::BTreeMap;

use crate::model::word::word_enum;
use crate::websub::form::Form;

word_enum! {
    Parameter {
        BatchSize = "batch_size",
        MaxInFlight = "max_in_flight",
        MinInterval = "min_interval",
        Format = "format",
        SignatureAlgorithm = "signature_algorithm",
        ApiKey = "api_key",
        XApiKey = "x_api_key",
        Authorization = "authorization",
        OAuth2TokenUrl = "oauth2_token_url",
        OAuth2ClientId = "oauth2_client_id",
        OAuth2ClientSecret = "oauth2_client_secret",
        OAuth2Scope = "oauth2_scope",
        OAuth2Audience = "oauth2_audience",
        OAuth2Resource = "oauth2_resource",
        Since = "since",
        Accepts = "accepts",
    }
}

impl Parameter {
    /// Such as `batchSize`. That of a secret names its variable, as `apiKeyEnv` does.
    pub fn file_key(self) -> String {
        let mut words = self.as_str().split('_');
        let mut key = words.next().unwrap_or_default().to_owned();
        for word in words.chain(self.is_secret().then_some("env")) {
            let (initial, rest) = word.split_at(1);
            key += &(initial.to_uppercase() + rest);
        }
        key
    }

    pub fn is_secret(self) -> bool {
        matches!(
            self,
            Self::ApiKey | Self::XApiKey | Self::Authorization | Self::OAuth2ClientSecret
        )
    }
}

/// Rewrites the parameters that a message names, such as `hub.batch_size`, as a file's keys.
pub fn with_file_keys(message: &str) -> String {
    let mut message = message
        .replace("hub.history", "history")
        .replace("hub.secret", "its secret");
    for parameter in Parameter::ALL {
        message = message.replace(&format!("hub.{parameter}"), &parameter.file_key());
    }
    message
}

pub fn as_form(parameters: &BTreeMap<Parameter, String>) -> Form {
    let pairs = parameters.iter();
    Form::of_pairs(pairs.map(|(name, value)| (format!("hub.{name}"), value.clone())))
}
