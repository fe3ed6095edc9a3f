//! Spares many readers that resume at once a query each.
//!
//! A quiet topic's cursor stays where its last event was, however far the log has gone on. Its
//! reader would have to ask the store to learn that nothing has come since. Here one statement finds
//! the last positions of many topics, and their channels' floors are lowered to those.

use std::collections::HashMap;
use std::sync::Arc;

use super::selector::Selector;
use super::shared::Shared;
use super::tail::Channel;
use crate::model::event::Position;
use crate::store;

const SELECTORS_AT_ONCE: usize = 1000;

/// Keep it until the readers have been made.
pub struct Resumption {
    _channels: Vec<Arc<Channel>>,
}

pub async fn prepare(
    shared: &Shared,
    readers: Vec<(Selector, Position)>,
) -> store::Result<Resumption> {
    let mut all = Vec::new();
    let mut behind = HashMap::new();
    for (selector, cursor) in readers {
        let channel = shared.tail.channel(selector);
        if cursor < channel.recent.borrow().floor() {
            behind.insert(channel.id, Arc::clone(&channel));
        }
        all.push(channel);
    }
    let channels: Vec<_> = behind.into_values().collect();
    for some in channels.chunks(SELECTORS_AT_ONCE) {
        let _turn = shared.quiet_turns.acquire().await;
        let floors: Vec<_> = some.iter().map(|it| it.recent.borrow().floor()).collect();
        let selectors: Vec<_> = some.iter().map(|it| &it.selector).collect();
        let last_positions = shared.tables().last_positions(&selectors).await?;
        for ((channel, floor), last) in some.iter().zip(floors).zip(last_positions) {
            channel.lower_floor(floor, last.max(shared.losses.end()).min(floor));
        }
    }
    Ok(Resumption { _channels: all })
}
