//! Finds out whether a `since` lies before what the hub holds of a topic.

use crate::core::Core;
use crate::log::Selector;
use crate::model::event::{Gap, Position, Since};
use crate::model::shortfall::Shortfall;
use crate::model::topic::TopicKey;
use crate::store;

/// `cursor` is the position that `since` leads to.
pub async fn shortfall(
    core: &Core,
    topic: &TopicKey,
    since: Since,
    cursor: Position,
) -> store::Result<Option<Shortfall>> {
    if let Some(shortfall) = not_collected(core, topic, since, cursor).await? {
        return Ok(Some(shortfall));
    }
    let trimmed = core.log.trimmed(&Selector::of(topic)).await?;
    Ok(Gap::between(cursor, trimmed).map(Shortfall::Trimmed))
}

/// The part of [`shortfall`] that reading the log would not show. The topic must be open.
///
/// A topic's row is dropped when its last reader has gone, so its age says how long the topic has
/// been collected without a break.
pub async fn not_collected(
    core: &Core,
    topic: &TopicKey,
    since: Since,
    cursor: Position,
) -> store::Result<Option<Shortfall>> {
    if topic.is_hosted() {
        return Ok(None);
    }
    let Some(row) = core.store.topics().get(topic).await? else {
        return Ok(None);
    };
    let before = row.created_at;

    let mut is_known_to_be_before = false;
    match since {
        Since::Time(time) if time >= before => return Ok(None),
        Since::Time(_) => is_known_to_be_before = true,
        Since::Position(_) => {
            let reader = core.log.reader(Selector::of(topic));
            if let Some(last) = reader.last_until(cursor).await? {
                // As it is for nearly every stream that reconnects.
                if last.received_at >= before {
                    return Ok(None);
                }
                is_known_to_be_before = last.position == cursor;
            }
        }
    }
    let collected_after = core.log.cursor_at(Some(Since::Time(before))).await?;
    let gap = Gap::between(cursor, collected_after);
    if gap.is_none() && !is_known_to_be_before {
        return Ok(None);
    }
    Ok(Some(Shortfall::NotCollected { before, gap }))
}
