//! Reports what retention takes for good from subscriptions that are paused, disabled or expired. Their
//! workers read nothing, and so would find out only when they go on.

use std::collections::HashMap;

use crate::core::Core;
use crate::model::event::Gap;
use crate::model::incident::Incident;
use crate::publisher::history::overtaken::lost_through;
use crate::store::StoreError;

pub async fn note_losses(core: &Core) -> Result<(), StoreError> {
    let subscriptions = core.store.subscriptions();
    let mut by_topic: HashMap<_, Vec<_>> = HashMap::new();
    for halted in subscriptions.halted().await? {
        by_topic
            .entry(halted.topic.clone())
            .or_default()
            .push(halted);
    }
    for (topic, of_topic) in by_topic {
        let trimmed = lost_through(core, &topic).await?;
        for halted in of_topic {
            let Some(gap) = Gap::between(halted.accounted_through, trimmed) else {
                continue;
            };
            subscriptions.note_gap(halted.id, gap.last).await?;
            let lost = core.log.find_period_of(gap).await?;
            core.journal
                .record(Incident::of_trim(&topic, lost).about(halted.id));
        }
    }
    Ok(())
}
