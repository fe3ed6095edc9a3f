//! Finds out which version and which kinds of Datastream a publisher has.

use crate::model::sensorthings::{StreamKind, Version};
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest};
use crate::sensorthings::feed::Layout;
use crate::sensorthings::odata::Options;

pub async fn find_layout(api: Api<'_>) -> Result<Layout, ApiError> {
    let [newer, older] = Layout::VERSIONS;
    let version = match list_one(api, newer, StreamKind::Datastream).await {
        Ok(_) => newer,
        Err(error) if error.is_transient() => return Err(error),
        Err(error) => match list_one(api, older, StreamKind::Datastream).await {
            Ok(_) => older,
            Err(_) => return Err(error),
        },
    };
    let has_multi_datastreams = match list_one(api, version, StreamKind::MultiDatastream).await {
        Ok(_) => true,
        Err(error) if error.is_transient() => return Err(error),
        Err(_) => false,
    };
    let mut layout = Layout {
        version,
        has_multi_datastreams,
        has_features: true,
    };
    let any = ApiRequest::of_set(
        version,
        "Observations",
        layout.options().counted(false).limited_to(1),
    );
    match api.page(&any).await {
        Err(error) if error.is_transient() => return Err(error),
        answer => layout.has_features = answer.is_ok(),
    }
    Ok(layout)
}

/// Whether there is any.
pub async fn list_one(api: Api<'_>, version: Version, kind: StreamKind) -> Result<bool, ApiError> {
    let request = ApiRequest::of_set(version, kind.set(), Options::only_ids().limited_to(1));
    let page = api.page(&request).await?;
    Ok(!page.entities.is_empty())
}
