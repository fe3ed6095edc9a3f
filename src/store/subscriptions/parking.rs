//! Reading a subscription's row, and parking one that cannot be read.
//!
//! A parked subscription has no worker and keeps its cursor. It is shown as disabled. A renewal
//! writes the row anew, and a row that reads again, as with the right key, goes on by itself.
//! Parking and its end raise the generation, so that the shard's node stops or starts the worker.

use crate::model::callback::Callback;
use crate::model::credentials::Credentials;
use crate::model::event::Position;
use crate::model::key::Admission;
use crate::model::state::{Health, State};
use crate::model::subscription::{
    Options, Progress, Subscription, SubscriptionId, SubscriptionKey, SubscriptionKind, Terms,
};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::error::{Result, StoreError};
use crate::store::sql::{Row, sql};
use crate::store::terms::read_admission;
use crate::store::terms::read_terms;
use crate::store::{Store, incidents, unreadable};

pub struct Stored {
    /// If the row cannot be read, this is only good for showing and removing: it is disabled, and
    /// lacks its secrets and options.
    pub subscription: Subscription,
    /// Why the row cannot be read.
    pub unreadable: Option<String>,
}

/// Parks the row if it cannot be read, and takes it up again if it can.
pub async fn read_and_update(store: &Store, row: &Row) -> Result<Stored> {
    let is_parked = parked_for(row).is_some();
    match read(store, row) {
        Ok(subscription) => {
            if is_parked {
                unpark(store, &subscription).await?;
            }
            Ok(Stored {
                subscription,
                unreadable: None,
            })
        }
        Err(error) => {
            let subscription = salvage(row)?;
            if !is_parked {
                park(store, &subscription, &error).await?;
            }
            Ok(Stored {
                subscription,
                unreadable: Some(error.to_string()),
            })
        }
    }
}

/// Changes nothing. A row counts as parked until its shard's node has read it.
pub fn read_to_show(store: &Store, row: &Row) -> Result<Stored> {
    let mut unreadable = parked_for(row);
    if unreadable.is_none() {
        match read(store, row) {
            Ok(subscription) => {
                return Ok(Stored {
                    subscription,
                    unreadable,
                });
            }
            Err(error) => unreadable = Some(error.to_string()),
        }
    }
    Ok(Stored {
        subscription: salvage(row)?,
        unreadable,
    })
}

fn parked_for(row: &Row) -> Option<String> {
    row.get("unreadable").unwrap_or_default()
}

fn read(store: &Store, row: &Row) -> Result<Subscription> {
    let replays: i64 = row.get("replays_asked")?;
    let mut pending_replay = None;
    if row.get::<i64>("replays_started")? < replays {
        pending_replay = Some(row.position("replay_after")?);
    }
    Ok(Subscription {
        id: SubscriptionId(row.get("id")?),
        terms: read_terms(row, &store.keyring)?,
        generation: row.get("generation")?,
        replays,
        pending_replay,
        paused: row.get("paused")?,
        replay_through: row.position("replay_through")?,
        rejoins_after: row.position("rejoins_after")?,
        beyond_replay_through: row.position("beyond_replay_through")?,
        resync_asked_at: row.get("resync_asked_at")?,
        skipped_through: row.position("skipped_through")?,
        gap_noted_through: row.position("gap_noted_through")?,
        retry_set_aside: row.get("retry_set_aside")?,
        created_at: row.time("created_at")?,
        expires_at: row.optional_time("expires_at")?,
        shortfall: row.json("shortfall").unwrap_or_default(),
        progress: Progress {
            cursor: row.position("position")?,
            health: Health {
                state: row.word("state")?,
                failing_since: row.optional_time("failing_since")?,
            },
            last_delivery_at: row.optional_time("last_delivery_at")?,
            // Deliveries can do without past failures, and the next checkpoint replaces them.
            failures: row.json("failures").unwrap_or_default(),
            history: row.json("history")?,
            obstacle: row.get("obstacle")?,
        },
    })
}

/// Needs only the id, which as the primary key is always a number.
fn salvage(row: &Row) -> Result<Subscription> {
    let text = |column: &str| row.get::<String>(column).unwrap_or_default();
    let topic = TopicKey::from_stored(row.get("topic").unwrap_or_default());
    let callback = Callback::from_stored(row.get("callback").unwrap_or_default());
    let key = match row.array("pair") {
        Ok(digest) => SubscriptionKey(digest),
        Err(_) => SubscriptionKey::of(&topic, &callback),
    };
    let mut options = Options {
        is_pull: text("kind") == SubscriptionKind::Pull.as_str(),
        ..Options::default()
    };
    let mut admission = read_admission(row, "").unwrap_or(Admission::Stranger);
    if text("kind") == SubscriptionKind::Declared.as_str() {
        let stored: Options = row.json("options").unwrap_or_default();
        options.declared_in = Some(stored.declared_in.unwrap_or_else(|| "unknown".into()));
        admission = Admission::Declared;
    }
    Ok(Subscription {
        id: SubscriptionId(row.get("id")?),
        terms: Terms {
            key,
            topic_url: text("topic_url"),
            topic,
            callback,
            credentials: Credentials::default(),
            options,
            admission,
        },
        generation: row.get("generation").unwrap_or_default(),
        replays: 0,
        pending_replay: None,
        paused: false,
        replay_through: Position::START,
        rejoins_after: Position::START,
        beyond_replay_through: Position::START,
        resync_asked_at: 0,
        skipped_through: Position::START,
        gap_noted_through: Position::START,
        retry_set_aside: false,
        created_at: row.time("created_at").unwrap_or(Timestamp(0)),
        expires_at: row.optional_time("expires_at").unwrap_or_default(),
        shortfall: None,
        progress: Progress {
            cursor: row.position("position").unwrap_or_default(),
            health: Health {
                state: State::Disabled,
                failing_since: None,
            },
            last_delivery_at: row.optional_time("last_delivery_at").unwrap_or_default(),
            failures: Vec::new(),
            history: None,
            obstacle: None,
        },
    })
}

/// The generation spares a row that was renewed meanwhile, and leaves the incident to one node.
async fn park(store: &Store, subscription: &Subscription, error: &StoreError) -> Result<()> {
    let outcome = "the subscription is parked until it is renewed or removed";
    let incident = unreadable::incident(&subscription.terms.topic, outcome, error);
    let incident = incident.about(subscription.id);
    let mark = sql(
        "UPDATE hub_subscriptions SET unreadable = $3, generation = generation + 1
         WHERE id = $1 AND generation = $2 RETURNING id",
    )
    .bind(subscription.id)
    .bind(subscription.generation)
    .bind(error.to_string());

    let mut transaction = store.lanes.write.begin().await?;
    if transaction.run(mark).await?.is_empty() {
        return transaction.roll_back().await;
    }
    transaction
        .run(incidents::insert(std::slice::from_ref(&incident)))
        .await?;
    transaction.commit().await?;
    unreadable::log(&incident);
    Ok(())
}

async fn unpark(store: &Store, subscription: &Subscription) -> Result<()> {
    let statement = sql(
        "UPDATE hub_subscriptions SET unreadable = NULL, generation = generation + 1
         WHERE id = $1 AND unreadable IS NOT NULL",
    );
    store
        .lanes
        .write
        .execute(statement.bind(subscription.id))
        .await
}
