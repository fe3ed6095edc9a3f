//! Replacing the declared subscriptions, all at once.

use std::collections::{HashMap, HashSet};

use super::Store;
use super::error::Result;
use super::lane::Transaction;
use super::sql::{Rows, sql};
use super::subscriptions::Upsert;
use crate::model::event::Position;
use crate::model::subscription::{Beginning, Subscription, SubscriptionId, SubscriptionKey, Terms};

/// A declared subscription to add or update.
pub struct Write<'w> {
    pub terms: &'w Terms,
    /// The one whose cursor, history, pause and set-aside events it takes over.
    pub predecessor: Option<&'w Subscription>,
}

/// Where the writes that have no predecessor begin.
pub struct Additions {
    pub head: Position,
    /// For those that do not begin at the head.
    pub beginnings: HashMap<SubscriptionKey, Beginning>,
}

#[derive(Clone, Copy)]
pub struct Declared<'s>(pub(super) &'s Store);

impl Declared<'_> {
    /// Removes those that are not `kept` and makes the writes, in one commit.
    ///
    /// False, and nothing changes, if the declared subscriptions are not the `expected` ones.
    pub async fn replace(
        self,
        expected: &[Subscription],
        kept: &HashSet<SubscriptionKey>,
        writes: &[Write<'_>],
        additions: &Additions,
    ) -> Result<bool> {
        let mut transaction = self.0.lanes.upkeep.begin().await?;
        let take_turns = sql("UPDATE hub_meta SET value = value WHERE name = 'hub_id'");
        transaction.run(take_turns).await?;

        let find = sql("SELECT id FROM hub_subscriptions WHERE kind = 'declared' ORDER BY id");
        let rows = transaction.run(find).await?;
        let stored = rows.each(|row| row.get("id").map(SubscriptionId))?;
        if !expected.iter().map(|old| old.id).eq(stored) {
            transaction.roll_back().await?;
            return Ok(false);
        }

        for write in writes {
            self.write(&mut transaction, write, additions).await?;
        }
        let gone = expected.iter().filter(|old| !kept.contains(&old.terms.key));
        let delete = sql("DELETE FROM hub_subscriptions WHERE id IN ({rows})");
        transaction
            .run(delete.column(gone.map(|old| old.id)))
            .await?;
        transaction.commit().await?;
        Ok(true)
    }

    async fn write(
        self,
        transaction: &mut Transaction<'_>,
        write: &Write<'_>,
        additions: &Additions,
    ) -> Result<()> {
        let mut beginning = Beginning::after(additions.head);
        if let Some(old) = write.predecessor {
            beginning.cursor = old.cursor();
            beginning.history.clone_from(&old.progress.history);
        } else if let Some(asked) = additions.beginnings.get(&write.terms.key) {
            beginning.clone_from(asked);
        }
        let upsert = Upsert {
            terms: write.terms,
            cursor: beginning.cursor,
            expires_at: None,
            request: None,
        };
        let subscriptions = self.0.subscriptions();
        let new = subscriptions.upsert(transaction, upsert).await?;
        if !new.renewed {
            subscriptions.begin(transaction, new.id, &beginning).await?;
        }
        let Some(old) = write.predecessor.filter(|old| old.id != new.id) else {
            return Ok(());
        };
        let take_set_aside =
            sql("UPDATE hub_set_aside SET subscription_id = $1 WHERE subscription_id = $2");
        let take_pause = sql("UPDATE hub_subscriptions
             SET paused = (SELECT paused FROM hub_subscriptions WHERE id = $2) WHERE id = $1");
        for statement in [take_set_aside, take_pause] {
            transaction.run(statement.bind(new.id).bind(old.id)).await?;
        }
        Ok(())
    }
}
