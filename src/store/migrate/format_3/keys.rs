//! Gives each subscription the key that a request for it would get now.
//!
//! Format 1 made the key from the callback as it was spelled, so `/%7Eme` and `/~me` had two. Format
//! 2 kept those keys. With the key change the shard, the sealed secrets, the pending requests and
//! the note of an import.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use super::{Conversion, ROWS_AT_ONCE};
use crate::model::callback::Callback;
use crate::model::incident::{Incident, IncidentKind};
use crate::model::subscription::{SubscriptionId, SubscriptionKey};
use crate::settings::Settings;
use crate::store::error::Result;
use crate::store::import::marker;
use crate::store::keyring::{Keyring, Sealed};
use crate::store::sql::{Row, Rows, Value, sql, values};

const COLUMNS: &str = "id, pair, topic, topic_url, callback, credentials, key_id";

/// A row that has yet to get its new key.
struct Rekeying {
    row: Row,
    old: SubscriptionKey,
    new: SubscriptionKey,
}

pub async fn make_canonical(conversion: &mut Conversion<'_, '_>) -> Result<()> {
    let mut after = 0;
    while let Some(page) = next_page(conversion, "hub_subscriptions", "TRUE", &mut after).await? {
        rekey_their_requests(conversion, &page).await?;
        rekey_import_notes(conversion, &page).await?;
        rekey_subscriptions(conversion, page).await?;
    }
    let is_pending = "status = 'pending'";
    let mut after = 0;
    while let Some(page) = next_page(conversion, "hub_requests", is_pending, &mut after).await? {
        store(conversion, "hub_requests", &page).await?;
    }
    Ok(())
}

/// Those with an old key, among the next rows whose callback has an escape. `None` at the end.
async fn next_page(
    conversion: &mut Conversion<'_, '_>,
    table: &str,
    condition: &str,
    after: &mut i64,
) -> Result<Option<Vec<Rekeying>>> {
    let statement = sql(format!(
        "SELECT {COLUMNS} FROM {table}
         WHERE id > $1 AND {condition} AND callback LIKE '%!%%' ESCAPE '!' ORDER BY id LIMIT $2"
    ));
    let statement = statement.bind(*after).bind(ROWS_AT_ONCE);
    let rows = conversion.run(statement).await?;
    let Some(last) = rows.last() else {
        return Ok(None);
    };
    *after = last.get("id")?;
    let rows = rows.into_iter();
    let page = rows.filter_map(|row| Rekeying::of(row, conversion.settings));
    Ok(Some(page.collect()))
}

impl Rekeying {
    /// `None` unless its key is that of format 1, and differs from today's.
    fn of(row: Row, settings: &Settings) -> Option<Self> {
        let old = SubscriptionKey(row.array("pair").ok()?);
        let callback = Callback::from_stored(row.get("callback").ok()?);
        // For a custom event the stored topic is its source, and the key was made from its own URL.
        let topic_of_url = || settings.key_of(row.get("topic_url").ok()?).ok();
        let made_the_key = |topic: &_| Sha256::digest(format!("{topic}\n{callback}")) == old.0;
        let topic = row.topic().ok().filter(made_the_key);
        let topic = topic.or_else(|| topic_of_url().filter(made_the_key))?;
        let new = SubscriptionKey::of(&topic, &callback);
        (new != old).then_some(Self { row, old, new })
    }

    /// Secrets that do not open stay as they are. A renewal replaces them.
    fn secrets(&self, keyring: &Keyring) -> Result<Sealed> {
        match keyring.open(&self.row) {
            Ok(credentials) => Ok(keyring.seal(&credentials, self.new)),
            Err(_) => Ok(Sealed {
                bytes: self.row.get("credentials")?,
                key_id: self.row.get("key_id")?,
            }),
        }
    }

    fn values(&self, conversion: &Conversion<'_, '_>) -> Result<Vec<Value>> {
        let secrets = self.secrets(conversion.keyring)?;
        Ok(values![
            self.row.get::<i64>("id")?,
            self.new,
            self.new.shard(),
            secrets.bytes,
            secrets.key_id,
        ])
    }
}

async fn store(conversion: &mut Conversion<'_, '_>, table: &str, page: &[Rekeying]) -> Result<()> {
    let rows = page.iter().map(|it| it.values(conversion));
    let rows = rows.collect::<Result<Vec<_>>>()?;
    let statement = sql(format!(
        "WITH given (id, pair, shard, credentials, key_id) AS ({{rows}})
         UPDATE {table} SET pair = given.pair, shard = given.shard,
             credentials = given.credentials, key_id = given.key_id
         FROM given WHERE {table}.id = given.id"
    ));
    conversion.run(statement.rows(rows)).await?;
    Ok(())
}

/// Format 2 gave a request the key of the subscription that it is for, however it spelled the
/// callback.
async fn rekey_their_requests(
    conversion: &mut Conversion<'_, '_>,
    subscriptions: &[Rekeying],
) -> Result<()> {
    let new_keys: HashMap<_, _> = subscriptions.iter().map(|it| (it.old, it.new)).collect();
    let find = sql(format!(
        "SELECT {COLUMNS} FROM hub_requests WHERE status = 'pending' AND pair IN ({{rows}})"
    ));
    let find = find.column(new_keys.keys().copied());
    let mut requests = Vec::new();
    for row in conversion.run(find).await? {
        let old = SubscriptionKey(row.array("pair")?);
        let new = new_keys[&old];
        requests.push(Rekeying { row, old, new });
    }
    store(conversion, "hub_requests", &requests).await
}

/// Without its note, the next import would take a subscription over again.
async fn rekey_import_notes(
    conversion: &mut Conversion<'_, '_>,
    subscriptions: &[Rekeying],
) -> Result<()> {
    let names = subscriptions.iter();
    let names = names.map(|it| values![marker(it.old), marker(it.new)]);
    let copy = sql("WITH given (old_name, new_name) AS ({rows})
         INSERT INTO hub_meta SELECT new_name, value FROM given, hub_meta WHERE name = old_name
         ON CONFLICT DO NOTHING");
    conversion.run(copy.rows(names)).await?;
    let delete = sql("DELETE FROM hub_meta WHERE name IN ({rows})");
    let old_names = subscriptions.iter().map(|it| marker(it.old));
    conversion.run(delete.column(old_names)).await?;
    Ok(())
}

async fn rekey_subscriptions(
    conversion: &mut Conversion<'_, '_>,
    page: Vec<Rekeying>,
) -> Result<()> {
    let find = sql("SELECT id, pair FROM hub_subscriptions WHERE pair IN ({rows})");
    let find = find.column(page.iter().map(|it| it.new));
    let mut holders = HashMap::new();
    for row in conversion.run(find).await? {
        let key = SubscriptionKey(row.array("pair")?);
        holders.insert(key, SubscriptionId(row.get("id")?));
    }
    let mut to_store = HashMap::new();
    for subscription in page {
        let id = SubscriptionId(subscription.row.get("id")?);
        if let Some(holder) = holders.get(&subscription.new)
            && merge(conversion, [*holder, id]).await? != id
        {
            continue;
        }
        holders.insert(subscription.new, id);
        to_store.insert(subscription.new, subscription);
    }
    let to_store: Vec<_> = to_store.into_values().collect();
    store(conversion, "hub_subscriptions", &to_store).await
}

/// Makes one subscription of two spellings, as if the later request had renewed the earlier one.
/// It goes on from the earlier cursor, so that neither loses an event. Returns the one that stays.
async fn merge(
    conversion: &mut Conversion<'_, '_>,
    both: [SubscriptionId; 2],
) -> Result<SubscriptionId> {
    let find = sql(
        "SELECT id, topic FROM hub_subscriptions WHERE id IN ($1, $2)
         ORDER BY COALESCE(request_id, 0) DESC, id DESC",
    );
    let rows = conversion.run(find.bind(both[0]).bind(both[1])).await?;
    let topic = rows.one()?.topic()?;
    let stays = SubscriptionId(rows.one()?.get("id")?);
    let goes = if stays == both[0] { both[1] } else { both[0] };

    // As a replay, since a format-2 node may yet store a checkpoint that would move the cursor on.
    let combine = "UPDATE hub_subscriptions SET
             replays_asked = replays_asked + 1, replay_after = merged.first_cursor,
             replay_through = (SELECT head FROM hub_log),
             skipped_through = merged.skipped, expires_at = merged.last_expiry,
             paused = merged.running = 0, state = 'updated', failing_since = NULL,
             generation = generation + 1
         FROM (SELECT min(CASE WHEN replays_started < replays_asked AND replay_after < position
                               THEN replay_after ELSE position END) AS first_cursor,
                      min(skipped_through) AS skipped, max(expires_at) AS last_expiry,
                      count(*) FILTER (WHERE NOT paused) AS running
               FROM hub_subscriptions WHERE id IN ($1, $2)) AS merged
         WHERE id = $1";
    let move_set_aside = "UPDATE hub_set_aside SET subscription_id = $1
         WHERE subscription_id = $2
           AND position NOT IN (SELECT position FROM hub_set_aside WHERE subscription_id = $1)";
    let move_status_url = "UPDATE hub_requests SET subscription_id = $1
         WHERE id = (SELECT request_id FROM hub_subscriptions WHERE id = $2)";
    for text in [combine, move_set_aside, move_status_url] {
        conversion.run(sql(text).bind(stays).bind(goes)).await?;
    }
    let delete = sql("DELETE FROM hub_subscriptions WHERE id = $1");
    conversion.run(delete.bind(goes)).await?;

    let detail =
        format!("subscription {goes} was merged into {stays}: their callbacks are one URL");
    let incident = Incident::new(IncidentKind::History, &topic, &detail);
    let incidents = both.map(|id| incident.clone().about(id));
    conversion.record(&incidents).await?;
    Ok(stays)
}
