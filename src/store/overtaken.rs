//! Which entities have changed where retention has overtaken a subscription.

use bytes::Bytes;

use super::Store;
use super::error::Result;
use super::sql::{Row, Rows, sql, values};
use crate::model::change::Change;
use crate::model::event::Position;
use crate::model::sensorthings::EntityId;
use crate::model::topic::TopicKey;

const PRUNED_AT_ONCE: usize = 5000;

/// The positions of a topic whose events are all noted.
#[derive(Clone, Copy, Debug)]
pub struct Noted {
    pub after: Position,
    pub through: Position,
    /// The last at which Datastreams joined a feed.
    pub joined: Position,
}

pub struct ChangedEntity {
    pub id: EntityId,
    /// These four are its latest events, or the start: any, one that is not only for mirrors, its creation,
    /// and one of an unknown kind.
    pub last: Position,
    pub changed: Position,
    pub created: Position,
    pub unknown: Position,
    /// The last event's payload, if that was a delete.
    pub deletion: Option<Bytes>,
}

impl ChangedEntity {
    /// For a reader that is no mirror, to which the departure of its Datastream is no delete.
    pub fn forget_departure(&mut self) {
        if self.changed < self.last {
            self.deletion = None;
        }
    }

    /// What all its events come to for a reader at this position.
    pub fn change_after(&self, cursor: Position) -> Option<Change> {
        match self.deletion {
            Some(_) => Some(Change::Delete),
            None if self.unknown > cursor => None,
            None if self.created > cursor => Some(Change::Create),
            None => Some(Change::Update),
        }
    }
}

fn read_noted(row: &Row) -> Result<Noted> {
    Ok(Noted {
        after: row.position("after_position")?,
        through: row.position("through_position")?,
        joined: row.position("joined_position")?,
    })
}

#[derive(Clone, Copy)]
pub struct Overtaken<'s>(pub(super) &'s Store);

impl Overtaken<'_> {
    pub async fn noted(self, topic: &TopicKey) -> Result<Option<Noted>> {
        let statement = sql("SELECT * FROM hub_overtaken_topics WHERE topic_hash = $1");
        let rows = self
            .0
            .lanes
            .catch_up
            .run(statement.bind(topic.hash64()))
            .await?;
        rows.optional(read_noted)
    }

    pub async fn all_noted(self) -> Result<Vec<(TopicKey, Noted)>> {
        let rows = self
            .0
            .lanes
            .report
            .run(sql("SELECT * FROM hub_overtaken_topics"))
            .await?;
        rows.each(|row| Ok((row.topic()?, read_noted(row)?)))
    }

    /// The entities must differ.
    pub async fn note(
        self,
        topic: &TopicKey,
        noted: Noted,
        entities: &[ChangedEntity],
    ) -> Result<()> {
        let hash = topic.hash64();
        let rows = entities.iter().map(|it| {
            let deletion = it.deletion.clone();
            values![
                hash,
                it.id.to_string(),
                it.last,
                it.changed,
                it.created,
                it.unknown,
                deletion
            ]
        });
        let add = sql(
            "INSERT INTO hub_overtaken (topic_hash, entity, last_position, changed_position,
                 created_position, unknown_position, deletion)
             {rows} ON CONFLICT (topic_hash, entity) DO UPDATE SET
                 last_position = excluded.last_position,
                 changed_position = COALESCE(NULLIF(excluded.changed_position, 0),
                                             hub_overtaken.changed_position),
                 created_position = COALESCE(NULLIF(excluded.created_position, 0),
                                             hub_overtaken.created_position),
                 unknown_position = COALESCE(NULLIF(excluded.unknown_position, 0),
                                             hub_overtaken.unknown_position),
                 deletion = excluded.deletion
             WHERE excluded.last_position > hub_overtaken.last_position",
        );
        let extend = sql(
            "INSERT INTO hub_overtaken_topics VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (topic_hash) DO UPDATE SET after_position = excluded.after_position,
                 through_position = excluded.through_position,
                 joined_position = excluded.joined_position",
        )
        .bind(hash)
        .bind(topic)
        .bind(noted.after)
        .bind(noted.through)
        .bind(noted.joined);
        let mut transaction = self.0.lanes.upkeep.begin().await?;
        transaction.run(add.rows(rows)).await?;
        transaction.run(extend).await?;
        transaction.commit().await
    }

    /// In the order of their last events.
    pub async fn changed_after(
        self,
        topic: &TopicKey,
        after: Position,
        limit: usize,
    ) -> Result<Vec<ChangedEntity>> {
        let statement = sql("SELECT * FROM hub_overtaken
             WHERE topic_hash = $1 AND last_position > $2 ORDER BY last_position LIMIT $3");
        let statement = statement.bind(topic.hash64()).bind(after).bind(limit);
        self.0.lanes.catch_up.run(statement).await?.each(|row| {
            let id = EntityId::from_literal(row.get("entity")?);
            Ok(ChangedEntity {
                id: id.ok_or(super::StoreError::Unreadable("entity"))?,
                last: row.position("last_position")?,
                changed: row.position("changed_position")?,
                created: row.position("created_position")?,
                unknown: row.position("unknown_position")?,
                deletion: row.get::<Option<Vec<u8>>>("deletion")?.map(Bytes::from),
            })
        })
    }

    /// It stops counting at `limit`.
    pub async fn count_after(
        self,
        topic: &TopicKey,
        after: Position,
        limit: usize,
    ) -> Result<usize> {
        let statement = sql("SELECT count(*) AS entities FROM (
             SELECT 1 FROM hub_overtaken WHERE topic_hash = $1 AND last_position > $2 LIMIT $3) AS later");
        let statement = statement.bind(topic.hash64()).bind(after).bind(limit);
        self.0
            .lanes
            .report
            .run(statement)
            .await?
            .one()?
            .count("entities")
    }

    /// Forgets what lies up to a position. Readers before that then have a gap.
    pub async fn forget_through(self, topic: &TopicKey, through: Position) -> Result<()> {
        let lane = &self.0.lanes.upkeep;
        let of_topic = |text| sql(text).bind(topic.hash64()).bind(through);
        let narrow = "UPDATE hub_overtaken_topics SET after_position = $2
             WHERE topic_hash = $1 AND after_position < $2";
        lane.execute(of_topic(narrow)).await?;
        let delete = "DELETE FROM hub_overtaken WHERE topic_hash = $1 AND entity IN (
             SELECT entity FROM hub_overtaken WHERE topic_hash = $1 AND last_position <= $2 LIMIT $3)
             RETURNING last_position";
        while lane.run(of_topic(delete).bind(PRUNED_AT_ONCE)).await?.len() == PRUNED_AT_ONCE {}
        let drop =
            "DELETE FROM hub_overtaken_topics WHERE topic_hash = $1 AND through_position <= $2";
        lane.execute(of_topic(drop)).await
    }
}
