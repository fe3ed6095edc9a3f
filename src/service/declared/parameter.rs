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
        Since = "since",
        Accepts = "accepts",
    }
}

impl Parameter {
    pub fn is_secret(self) -> bool {
        matches!(
            self,
            Self::ApiKey | Self::XApiKey | Self::Authorization | Self::OAuth2ClientSecret
        )
    }
}

pub fn as_form(parameters: &BTreeMap<Parameter, String>) -> Form {
    let pairs = parameters.iter();
    Form::of_pairs(pairs.map(|(name, value)| (format!("hub.{name}"), value.clone())))
}
