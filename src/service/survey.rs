//! Who is in alarm, for a feed's preview.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::obstacle::Obstacle;
use crate::core::Core;
use crate::model::topic::TopicKey;
use crate::outbound::sensorthings::{Api, ApiError};
use crate::publisher::feed_queries::{
    FeedAccess, Header, MetadataCache, Selection, Watch, standing_notices,
};
use crate::sensorthings::feed::{Feed, Layout};

const MOST_LISTED: usize = 1000;
/// Each hundred take two requests.
const MOST_JUDGED: usize = 2000;

pub struct Survey<'s> {
    pub core: &'s Arc<Core>,
    pub api: Api<'s>,
    pub topic: &'s TopicKey,
    pub feed: &'s Feed,
    pub layout: Layout,
    pub watch: &'s Watch,
}

fn failed(error: ApiError) -> Obstacle {
    Obstacle::transient(error)
}

impl Survey<'_> {
    /// What the feed has told, or would tell at its start; and whether there may be more.
    pub async fn alarms(&self) -> Result<(Vec<Box<RawValue>>, bool), Obstacle> {
        let Self {
            core,
            api,
            feed,
            layout,
            ..
        } = *self;
        let access = FeedAccess::of(core, feed.viewer).map_err(failed)?;
        let filter = access.filter(&api.client.publisher.root, feed);
        let members = Selection::list(core, access.api(api), layout, &filter)
            .await
            .map_err(failed)?;
        let cache = MetadataCache::new(core, layout, feed.viewer, &core.memory.for_more_metadata);
        let is_running = Header::load(core, self.topic).await?.is_some();
        let mut standing = BTreeMap::new();
        if is_running {
            standing = standing_notices(core, self.topic).await?;
            standing.retain(|stream, _| members.streams.contains(stream));
        } else {
            let mut streams = Vec::from_iter(members.streams.iter().cloned());
            streams.sort();
            streams.truncate(MOST_JUDGED);
            let metadata = cache.get(api, streams).await.map_err(failed)?;
            for (stream, beginning) in self.watch.begin(api, &metadata).await.map_err(failed)? {
                standing.extend(
                    beginning
                        .watched
                        .standing
                        .map(|notice| (stream, vec![*notice])),
                );
            }
        }
        let is_capped =
            standing.len() > MOST_LISTED || (!is_running && members.streams.len() > MOST_JUDGED);
        let metadata = cache
            .get(api, standing.keys().take(MOST_LISTED).cloned().collect())
            .await
            .map_err(failed)?;
        let notices = standing
            .iter()
            .flat_map(|(stream, notices)| notices.iter().map(move |it| (stream, it)));
        let written = notices.filter_map(|(stream, notice)| {
            serde_json::from_slice(&notice.to_json(&metadata.get(stream)?.member)?).ok()
        });
        Ok((written.collect(), is_capped))
    }
}
