//! Puts the follower's questions to the publisher's API.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;

use crate::core::Core;
use crate::model::received::Received;
use crate::model::sensorthings::{Digests, Entity, EntityId, Stream, StreamKind, Version};
use crate::model::time::Timestamp;
use crate::outbound::sensorthings::{Api, ApiError, ApiRequest, MAX_REPLY_BYTES, Purpose};
use crate::outbound::{Account, PublisherClient};
use crate::publisher::feed_queries::list_one;
use crate::sensorthings::follow::{
    Among, Answer, Depth, Fetched, Key, KeyRange, Keying, Listing, Page, Parent, Period, Placement,
    Query, Question, Routing, Row, Selection, Sizes, Standing, parent_by, set_of,
};
use crate::sensorthings::odata::{Direction, Expression, Operator, Options, id_batches};

const MOST_PARENTS: usize = 10_000;
/// Entities that have one key are read in one go.
const MOST_OF_ONE_KEY: usize = 200_000;
const PHENOMENON_TIME: &str = "phenomenonTime";
/// The years 1000 to 9999, in seconds. No other time can be written.
const WRITABLE: KeyRange = KeyRange::new(Timestamp::FIRST_IN_QUERIES.0 / 1000, 253_402_300_799);

pub struct Pager {
    core: Arc<Core>,
    client: Arc<PublisherClient>,
    /// They are an extension, and a server without it refuses every query that names them.
    has_multi_datastreams: HashMap<Version, OnceCell<bool>>,
}

/// One question to one query.
#[derive(Clone, Copy)]
struct Asking<'a> {
    api: Api<'a>,
    query: &'a Query,
    /// Those that give an entity its parents.
    relations: &'a [&'static str],
    period: Period,
}

impl Pager {
    pub fn new(core: &Arc<Core>, client: &Arc<PublisherClient>) -> Self {
        Self {
            core: Arc::clone(core),
            client: Arc::clone(client),
            has_multi_datastreams: Version::ALL.map(|it| (it, OnceCell::new())).into(),
        }
    }

    /// `placement` is that of any topic which the question is about. `period` limits a listing.
    pub async fn answer(
        &self,
        placement: &Placement,
        question: &Question,
        purpose: Purpose,
        period: Period,
    ) -> Result<Answer, ApiError> {
        let api = self.core.api(&self.client, purpose);
        let query = match question {
            Question::Fetch(..) => &placement.of_view,
            _ => &placement.of_collection,
        };
        let relations = match query.routing {
            Routing::ToAll | Routing::ByOwnId => Vec::new(),
            Routing::ByParent(relation) => vec![relation],
            // A view that is routed so expands them itself.
            Routing::ByStream if matches!(question, Question::List(..)) => {
                self.streams(api, query.version()).await?
            }
            Routing::ByStream => Vec::new(),
        };
        let asking = Asking {
            api,
            query,
            relations: &relations,
            period,
        };
        Ok(match question {
            Question::List(_, selection, listing) => {
                Answer::Listed(asking.list(selection, *listing).await?)
            }
            Question::Count(_, selection) => {
                let count = api
                    .count(asking.request(asking.conditions(selection)))
                    .await?;
                Answer::Counted(count.map(|count| count as usize))
            }
            Question::Fetch(_, selection) => {
                let mut page = asking.fetch(selection).await?;
                for row in &mut page.rows {
                    if let Received::Whole(payload) = &mut row.payload {
                        *payload = self.core.memory.attach(payload.clone(), payload.len());
                    }
                }
                Answer::Fetched(page)
            }
            Question::Newest(_) => Answer::Newest(asking.newest().await?),
            Question::Explain(_, parents, witness) => {
                Answer::Explained(asking.explain(parents, witness.as_ref()).await?)
            }
            Question::Account => Answer::Account(asking.standing().await?),
        })
    }

    async fn streams(&self, api: Api<'_>, version: Version) -> Result<Vec<&'static str>, ApiError> {
        let ask = || async {
            match list_one(api, version, StreamKind::MultiDatastream).await {
                Err(error) if error.is_transient() => Err(error),
                // A FROST that is starting refuses everything.
                Err(_) => list_one(api, version, StreamKind::Datastream)
                    .await
                    .map(|_| false),
                Ok(_) => Ok(true),
            }
        };
        let has_multi = version != Version::V2_0
            && *self.has_multi_datastreams[&version]
                .get_or_try_init(ask)
                .await?;
        let kinds = &StreamKind::ALL[..1 + usize::from(has_multi)];
        Ok(kinds.iter().map(|kind| kind.relation()).collect())
    }
}

impl Asking<'_> {
    fn request(self, options: Options) -> ApiRequest {
        ApiRequest::new(self.query.resource.clone(), options)
    }

    fn time(self) -> &'static str {
        self.query.version().phenomenon_time()
    }

    /// Each lets the canary pass, so that a filter stays the same condition whatever goes with it.
    fn conditions(self, selection: &Selection) -> Options {
        let among = match &selection.among {
            Among::Keys(keying, keys) => {
                let ranges = keys
                    .ranges()
                    .iter()
                    .map(|range| self.within(*keying, *range));
                ranges.collect::<Option<Vec<_>>>().and_then(Expression::any)
            }
            Among::Ids(ids) => is_one_of("id", ids),
        };
        let parents = selection.parents.as_ref().and_then(|parents| {
            let path = match self.query.routing {
                Routing::ToAll => return None,
                Routing::ByOwnId => "id".to_owned(),
                Routing::ByParent(relation) => format!("{relation}/id"),
                Routing::ByStream => "Datastream/id".to_owned(),
            };
            is_one_of(&path, parents.iter().map(Parent::id))
        });
        let since = self
            .period
            .since
            .map(|it| Expression::compare(self.time(), Operator::Ge, it));
        let until = self.period.until.map(|it| self.starts_before(it));
        let conditions = [
            among,
            parents,
            since,
            until,
            self.query.options.filter.clone(),
        ];
        let canary = selection
            .canary
            .as_ref()
            .map(|id| Expression::compare("id", Operator::Eq, id));
        let or_canary = |condition| match (condition, canary.clone()) {
            (Expression::Or(mut operands), Some(canary)) => {
                operands.push(canary);
                Expression::Or(operands)
            }
            (condition, Some(canary)) => Expression::Or(vec![condition, canary]),
            (condition, None) => condition,
        };
        Options::default().filtered(conditions.into_iter().flatten().map(or_canary))
    }

    /// `None` if it holds for all.
    fn within(self, keying: Keying, KeyRange { first, last }: KeyRange) -> Option<Expression> {
        let bounds = match keying {
            Keying::Id if first == last => {
                return Some(Expression::compare("id", Operator::Eq, first));
            }
            Keying::Id => [
                (first > Key::MIN).then(|| Expression::compare("id", Operator::Ge, first)),
                (last < Key::MAX).then(|| Expression::compare("id", Operator::Le, last)),
            ],
            Keying::Time => {
                let time =
                    |second: Key| Timestamp(second.clamp(WRITABLE.first, WRITABLE.last) * 1000);
                let from = || Expression::compare(self.time(), Operator::Ge, time(first));
                let before = || self.starts_before(time(last).plus(Duration::from_secs(1)));
                [
                    (first > WRITABLE.first).then(from),
                    (last < WRITABLE.last).then(before),
                ]
            }
            Keying::Same => return None,
        };
        let condition = Expression::all(bounds.into_iter().flatten())?;
        Some(if matches!(condition, Expression::And(_)) {
            condition.grouped()
        } else {
            condition
        })
    }

    /// With "lt", an interval would be judged by its end.
    fn starts_before(self, time: Timestamp) -> Expression {
        Expression::compare(self.time(), Operator::Ge, time).negated()
    }

    fn outline(self) -> Options {
        Options::only_ids().selecting(self.query.is_observations().then_some(PHENOMENON_TIME))
    }

    /// What the hub needs of an entity, and the query's `$select` leaves out.
    fn added_properties(self) -> impl Iterator<Item = &'static str> {
        let time = self.query.is_observations().then_some(PHENOMENON_TIME);
        let needed = ["id"].into_iter().chain(time);
        needed.filter(move |name| !self.query.options.selects(name))
    }

    fn added_relations(self, depth: Depth) -> impl Iterator<Item = &'static str> {
        let is_own = move |relation| self.query.options.expansions_of(relation).next().is_some();
        let relations = self.relations.iter().copied();
        relations.filter(move |relation| depth == Depth::Ids || !is_own(relation))
    }

    fn shape(self, depth: Depth) -> Options {
        let shape = match depth {
            Depth::Ids => self.outline(),
            Depth::Content => self
                .query
                .options
                .clone()
                .selecting(self.added_properties()),
        };
        self.added_relations(depth).fold(shape, |shape, relation| {
            let mut ids = Options::only_ids();
            ids.top = relation.ends_with('s').then_some(MOST_PARENTS);
            shape.expanding(relation, ids)
        })
    }

    async fn list(self, selection: &Selection, listing: Listing) -> Result<Page<Row>, ApiError> {
        let read = |entity: Entity<'_>, depth| {
            let row = self.row(&entity)?;
            let digest = match depth {
                Depth::Content => {
                    Some(self.without_additions(entity).digests(self.query.set()).own)
                }
                // It is too large. Its digest never changes, so it is rejected once.
                Depth::Ids if listing.depth == Depth::Content => Some(0),
                Depth::Ids => None,
            };
            Some(Row { digest, ..row })
        };
        self.pages(selection, listing, read, |row| (&row.id, row.time))
            .await
    }

    async fn fetch(self, selection: &Selection) -> Result<Page<Fetched>, ApiError> {
        let listing = Listing {
            depth: Depth::Content,
            direction: Direction::Ascending,
            limit: Sizes::USUAL.fetch + 2,
        };
        let read = |entity: Entity<'_>, depth| {
            let Row {
                id, time, parents, ..
            } = self.row(&entity)?;
            let entity = self.without_additions(entity);
            let (digests, payload) = match depth {
                Depth::Content => (
                    entity.digests(self.query.set()),
                    Received::Whole(entity.to_json()),
                ),
                Depth::Ids => (
                    Digests { own: 0, whole: 0 },
                    Received::TooLarge {
                        size: MAX_REPLY_BYTES,
                    },
                ),
            };
            let is_routed = self.query.routing != Routing::ToAll
                && (depth == Depth::Content || !parents.is_empty());
            let parents = is_routed.then_some(parents);
            Some(Fetched {
                id,
                time,
                parents,
                digests,
                payload,
            })
        };
        self.pages(selection, listing, read, |row| (&row.id, row.time))
            .await
    }

    /// Reads until it has all entities of at least one key, which is mostly one page.
    async fn pages<T>(
        self,
        selection: &Selection,
        listing: Listing,
        read: impl Fn(Entity<'_>, Depth) -> Option<T>,
        identify: impl Fn(&T) -> (&EntityId, Option<Timestamp>),
    ) -> Result<Page<T>, ApiError> {
        let keying = match &selection.among {
            Among::Keys(Keying::Same, keys) if !keys.contains(0) => {
                return Ok(Page {
                    rows: Vec::new(),
                    reached: None,
                });
            }
            Among::Keys(keying, _) => *keying,
            Among::Ids(_) => Keying::Same,
        };
        let mut options = self.conditions(selection);
        if keying == Keying::Time {
            options = options.ordered_by(self.time(), listing.direction);
        }
        let options = options.ordered_by("id", listing.direction).counted(false);
        let limit = if keying == Keying::Same {
            Sizes::USUAL.page
        } else {
            listing.limit.max(2)
        };
        let key_of = |row: &T| {
            let (id, time) = identify(row);
            keying
                .key_of(id, time)
                .filter(|_| Some(id) != selection.canary.as_ref())
        };

        let mut rows: Vec<T> = Vec::new();
        loop {
            // FROST's own next links pass over Observations whose times overlap an interval.
            let skip = (!rows.is_empty()).then_some(rows.len());
            let options = Options {
                skip,
                ..options.clone()
            };
            let has_more = self
                .page(options, listing.depth, limit, &read, &mut rows)
                .await?;
            if keying == Keying::Id && rows.iter().any(|row| identify(row).0.number().is_none()) {
                return Ok(Page {
                    rows,
                    reached: None,
                });
            }
            let keys: Vec<_> = rows.iter().filter_map(key_of).collect();
            check_obedience(selection, listing.direction, &keys)?;
            let reached = match (keying, keys.first().zip(keys.last())) {
                _ if !has_more => None,
                (Keying::Id, Some((_, last))) => Some(*last),
                (Keying::Time, Some((first, last))) if first != last => {
                    rows.retain(|row| key_of(row) != Some(*last));
                    Some(if listing.direction == Direction::Ascending {
                        last - 1
                    } else {
                        last + 1
                    })
                }
                _ if rows.len() > MOST_OF_ONE_KEY => {
                    return Err(ApiError::TooMany(MOST_OF_ONE_KEY));
                }
                _ if skip.is_some_and(|it| identify(&rows[0]).0 == identify(&rows[it]).0) => {
                    return Err(ApiError::Disobedient);
                }
                _ => continue,
            };
            return Ok(Page { rows, reached });
        }
    }

    /// True if more may follow. An entity that does not fit into a reply comes alone, as an outline.
    async fn page<T>(
        self,
        options: Options,
        mut depth: Depth,
        mut limit: usize,
        read: impl Fn(Entity<'_>, Depth) -> Option<T>,
        rows: &mut Vec<T>,
    ) -> Result<bool, ApiError> {
        let request = |depth, limit| {
            let Options {
                select,
                expand,
                foreign,
                ..
            } = self.shape(depth);
            self.request(
                Options {
                    select,
                    expand,
                    foreign,
                    ..options.clone()
                }
                .limited_to(limit),
            )
        };
        let mut page = self.api.page(&request(depth, limit)).await;
        if matches!(page, Err(ApiError::TooLarge)) && depth == Depth::Content {
            (depth, limit) = (Depth::Ids, 1);
            page = self.api.page(&request(depth, limit)).await;
        }
        let page = page?;
        for json in page.entities {
            let entity = Entity::parse(self.query.version(), json.get().as_bytes());
            rows.push(
                entity
                    .and_then(|it| read(it, depth))
                    .ok_or(ApiError::NotSensorThings)?,
            );
            tokio::task::consume_budget().await;
        }
        Ok(page.may_go_on)
    }

    fn row(self, entity: &Entity<'_>) -> Option<Row> {
        let id = entity.id()?;
        let mut parents = match self.query.routing {
            Routing::ToAll => Vec::new(),
            Routing::ByOwnId => vec![Parent::Of(id.clone())],
            Routing::ByStream => Vec::from_iter(Stream::of(entity).map(Parent::from)),
            routing @ Routing::ByParent(relation) => {
                let ids = entity.related_ids(relation).into_iter();
                ids.map(|id| parent_by(routing, id)).collect()
            }
        };
        parents.sort();
        let time = entity
            .phenomenon_time()
            .filter(|_| self.query.is_observations());
        Some(Row {
            id,
            time,
            parents,
            digest: None,
        })
    }

    /// In the shape in which the broker would send it.
    fn without_additions(self, mut entity: Entity<'_>) -> Entity<'_> {
        for name in self
            .added_properties()
            .chain(self.added_relations(Depth::Content))
        {
            entity.remove(if name == "id" {
                self.query.version().id_member()
            } else {
                name
            });
        }
        entity
    }

    /// Of any set.
    async fn first(self, set: &str, options: Options) -> Result<Option<Row>, ApiError> {
        let shape = if set == self.query.set() {
            self.outline()
        } else {
            Options::only_ids()
        };
        let options = Options {
            select: shape.select,
            ..options
        }
        .counted(false)
        .limited_to(1);
        let version = self.query.version();
        let page = self
            .api
            .page(&ApiRequest::of_set(version, set, options))
            .await?;
        let entity = page
            .entities
            .first()
            .and_then(|it| Entity::parse(version, it.get().as_bytes()));
        Ok(entity.and_then(|entity| self.row(&entity)))
    }

    async fn newest(self) -> Result<Option<Row>, ApiError> {
        let last_by = |path| {
            self.first(
                self.query.set(),
                Options::default().ordered_by(path, Direction::Descending),
            )
        };
        match last_by("id").await? {
            Some(row) if row.id.number().is_none() && self.query.is_observations() => {
                last_by(self.time()).await
            }
            row => Ok(row),
        }
    }

    async fn explain(self, parents: &[Parent], witness: Option<&Row>) -> Result<bool, ApiError> {
        let among = |condition| Options::default().filtered([condition]);
        if let Some(witness) = witness {
            let by_id = among(Expression::compare("id", Operator::Eq, &witness.id));
            if self
                .first(self.query.set(), by_id)
                .await?
                .is_some_and(|it| it.time == witness.time)
            {
                return Ok(true);
            }
        }
        let set_of_parent = |parent: &Parent| match self.query.routing {
            Routing::ByParent(relation) => set_of(relation),
            Routing::ByStream => parent.to_stream().kind.set().to_owned(),
            Routing::ToAll | Routing::ByOwnId => self.query.set().to_owned(),
        };
        for alike in parents.chunk_by(|a, b| set_of_parent(a) == set_of_parent(b)) {
            let batches: Vec<_> = id_batches("id", alike.iter().map(Parent::id)).collect();
            for batch in batches {
                if self
                    .first(&set_of_parent(&alike[0]), among(batch.condition))
                    .await?
                    .is_some()
                {
                    return Ok(false);
                }
            }
        }
        // Deleting a Datastream leaves its Sensor, and deleting a Sensor its Thing.
        for set in ["Things", "Sensors"] {
            if !parents.is_empty() && self.first(set, Options::default()).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn standing(self) -> Result<Standing, ApiError> {
        let as_stranger = Api {
            account: Account::Stranger,
            ..self.api
        };
        for set in ["Datastreams", "Things"] {
            let all = || ApiRequest::of_set(self.query.version(), set, Options::default());
            let Some(own) = self.api.count(all()).await? else {
                return Ok(Standing::LikeStrangers);
            };
            match as_stranger.count(all()).await {
                Ok(Some(public)) if public < own => return Ok(Standing::SeesMore),
                Ok(Some(_)) => {}
                // As by a server that wants a certificate.
                Ok(None) | Err(ApiError::Unreachable(_)) => {
                    return Ok(Standing::StrangersAreRefused);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Standing::LikeStrangers)
    }
}

fn is_one_of<'i>(path: &str, ids: impl IntoIterator<Item = &'i EntityId>) -> Option<Expression> {
    Expression::any(
        ids.into_iter()
            .map(|id| Expression::compare(path, Operator::Eq, id)),
    )
}

/// A server that ignores conditions would have everything that it leaves out taken for deleted.
fn check_obedience(
    selection: &Selection,
    direction: Direction,
    keys: &[Key],
) -> Result<(), ApiError> {
    let is_in_order = match direction {
        Direction::Ascending => keys.is_sorted(),
        Direction::Descending => keys.iter().rev().is_sorted(),
    };
    let is_among = match &selection.among {
        Among::Keys(Keying::Id, asked) => keys.iter().all(|key| asked.contains(*key)),
        _ => true,
    };
    (is_in_order && is_among)
        .then_some(())
        .ok_or(ApiError::Disobedient)
}
