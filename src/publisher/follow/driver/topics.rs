//! The driver's topics: how each is served, and its way to a start.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Damaged, Driver};
use crate::cluster::Signal;
use crate::model::sent::QueryId;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::publisher::follow::coverage::stored_start;
use crate::publisher::follow::incidents::possible_gap;
use crate::publisher::follow::records::Records;
use crate::publisher::follow::shown::{Shown, ShownTopic, ShownView};
use crate::sensorthings::follow::{Beginning, Input, ServedBy, Start, Topic};
use crate::store::following::{self, TopicStart};
use crate::store::retry_transient;
use crate::store::topics::{TopicRow, TopicStatus};

pub struct Unstarted {
    /// It has subscribers already.
    is_flowing: bool,
    /// Its start has failed, or it has lost the one that it had.
    is_late: bool,
}

fn topic_of(topic: &ShownTopic, view: &ShownView, start: Option<Start>) -> Option<Topic> {
    Some(Topic {
        hash: topic.hash,
        collection: view.placement.collection,
        view: view.placement.view,
        served_by: view.served_by.filter(|_| !view.is_opaque())?,
        parent: topic.parent.clone(),
        created_at: topic.created_at,
        start,
    })
}

impl Driver<'_> {
    pub(super) async fn load_topics(&mut self, records: &Records) -> Result<(), Damaged> {
        let (core, publisher) = (&self.shared.core, self.shared.publisher());
        *self.shared.shown.write() = Shown::default();
        if !publisher.backfill && self.saved.0.is_empty() {
            return Ok(());
        }
        let mut rows = retry_transient("reading topics", || core.store.topics().all()).await;
        rows.retain(|row| core.is_topic_of(&row.topic, publisher));
        rows.retain(|row| row.status == TopicStatus::Subscribed || row.start.is_some());
        if !publisher.backfill {
            // Were the starts kept, all since then would come as new once it is turned on again.
            let topics: Vec<_> = rows.drain(..).map(|row| row.topic).collect();
            self.unwritten
                .progress
                .push(following::clear_starts(&topics));
        }
        self.adopt(rows, Some(records)).await
    }

    /// Does nothing for a topic that it has.
    pub(super) async fn adopt(
        &mut self,
        rows: Vec<TopicRow>,
        records: Option<&Records>,
    ) -> Result<(), Damaged> {
        let mut topics = Vec::new();
        for row in rows {
            let known = self
                .shared
                .shown
                .read()
                .topics
                .get(&row.topic)
                .map(|it| it.created_at);
            match known {
                Some(created_at) if created_at >= row.created_at => continue,
                // The drop of its old row went unnoticed. With that start, old entities would come as new.
                Some(_) => self.forget(&row.topic).await?,
                None => {}
            }
            topics.extend(self.show(row, records));
            tokio::task::consume_budget().await;
        }
        if topics.is_empty() && records.is_none() {
            return Ok(());
        }
        self.tell(Input::Follow(topics)).await
    }

    /// `None` for one that the follower is not to have, or not yet.
    fn show(&mut self, row: TopicRow, records: Option<&Records>) -> Option<Topic> {
        let publisher = self.shared.publisher();
        let Ok((placement, parent)) = publisher.place(&row.topic) else {
            self.unfollowable.insert(row.topic);
            return None;
        };
        // So that the landing page is read before a message has to wait for it.
        self.shared
            .landings
            .of_senders(publisher, placement.of_view.version());
        let start = stored_start(&row);
        let mut shown = self.shared.shown.write();
        let view = shown.views.entry(placement.view.id).or_insert_with(|| {
            let stored = records.and_then(|it| it.of_view(placement.view.id.0));
            let so_far = stored.map(|record| record.served_by);
            let path = publisher.path_of(&row.topic).filter(|_| publisher.backfill);
            let served_by = path.and_then(|it| {
                self.shared
                    .landings
                    .served_by(publisher, &it, &placement, so_far)
            });
            let placement = Arc::new(placement);
            self.collections
                .entry(placement.collection.id)
                .or_insert_with(|| Arc::clone(&placement));
            ShownView {
                placement,
                topics: 0,
                served_by,
                knowledge: None,
                checked_through: None,
                problem: None,
            }
        });
        view.topics += 1;
        let topic = ShownTopic {
            view: view.placement.view.id,
            hash: row.topic.hash64(),
            parent,
            created_at: row.created_at,
            beginning: Beginning::Pending,
            started: None,
        };
        let is_flowing = row.status == TopicStatus::Subscribed;
        let unstarted = Unstarted {
            is_flowing,
            is_late: start.is_some(),
        };
        let for_follower = topic_of(&topic, view, start);
        if publisher.backfill {
            self.unstarted.insert(row.topic.clone(), unstarted);
        }
        self.topics_by_hash.insert(topic.hash, row.topic.clone());
        shown.topics.insert(row.topic, topic);
        for_follower
    }

    pub(super) async fn forget(&mut self, key: &TopicKey) -> Result<(), Damaged> {
        self.unfollowable.remove(key);
        self.unstarted.remove(key);
        let topic = self
            .shared
            .shown
            .read()
            .topics
            .get(key)
            .map(|it| (it.view, it.hash));
        let Some((view, topic)) = topic else {
            return Ok(());
        };
        self.tell(Input::Unfollow { view, topic }).await?;
        self.topics_by_hash.remove(&topic);
        let mut shown = self.shared.shown.write();
        shown.topics.remove(key);
        if let Some(its_view) = shown.views.get_mut(&view) {
            its_view.topics -= 1;
            if its_view.topics == 0 {
                shown.views.remove(&view);
                self.collections.retain(|id, _| {
                    shown
                        .views
                        .values()
                        .any(|it| it.placement.collection.id == *id)
                });
            }
        }
        Ok(())
    }

    /// For when the landing page has been read.
    pub(super) async fn reconsider_serving(&mut self) -> Result<(), Damaged> {
        let publisher = self.shared.publisher();
        if !publisher.backfill {
            return Ok(());
        }
        let mut is_changed: HashMap<QueryId, bool> = HashMap::new();
        let (mut followed, mut unfollowed) = (Vec::new(), Vec::new());
        {
            let Shown { topics, views } = &mut *self.shared.shown.write();
            for (key, topic) in topics {
                let Some(view) = views.get_mut(&topic.view) else {
                    continue;
                };
                let is_changed = *is_changed.entry(topic.view).or_insert_with(|| {
                    let path = publisher.path_of(key);
                    let serve = |path| {
                        self.shared.landings.served_by(
                            publisher,
                            &path,
                            &view.placement,
                            view.served_by,
                        )
                    };
                    let served_by = path.and_then(serve);
                    std::mem::replace(&mut view.served_by, served_by) != served_by
                });
                match topic_of(topic, view, None) {
                    _ if !is_changed => {}
                    Some(topic) => followed.push(topic),
                    None => {
                        (topic.beginning, topic.started) = (Beginning::Pending, None);
                        unfollowed.push((key.clone(), topic.view, topic.hash));
                    }
                }
            }
        }
        for (key, view, topic) in unfollowed {
            self.unwritten
                .progress
                .push(following::clear_starts(std::slice::from_ref(&key)));
            self.unstarted.insert(
                key,
                Unstarted {
                    is_flowing: true,
                    is_late: false,
                },
            );
            self.tell(Input::Unfollow { view, topic }).await?;
            self.announce();
        }
        if followed.is_empty() {
            return Ok(());
        }
        self.tell(Input::Follow(followed)).await
    }

    /// Returns their topics.
    pub(super) fn store_starts(&mut self, starts: Vec<(i64, Start)>) -> Vec<TopicKey> {
        let topics: Vec<_> = starts
            .iter()
            .map(|(hash, _)| self.topics_by_hash[hash].clone())
            .collect();
        let shown = self.shared.shown.read();
        let starts = topics
            .iter()
            .zip(starts)
            .map(|(key, (topic_hash, start))| TopicStart {
                topic_hash,
                created_at: shown.topics[key].created_at,
                start: following::to_json(&start),
            });
        self.unwritten
            .progress
            .push(following::set_starts(&starts.collect::<Vec<_>>()));
        topics
    }

    /// `newly` are those whose starts have just been stored.
    pub(super) async fn show_beginnings(&mut self, newly: &[TopicKey]) {
        let changes = self.follower.changes_of_beginnings();
        if std::mem::replace(&mut self.shown_beginnings, changes) == changes {
            return;
        }
        let has_broker = self.shared.publisher().broker.is_some();
        let mut late = Vec::new();
        {
            let Shown { topics, views } = &mut *self.shared.shown.write();
            for key in newly.iter().filter(|key| {
                self.unstarted
                    .get(*key)
                    .is_some_and(|it| it.is_late && it.is_flowing)
            }) {
                let topic = &topics[key];
                late.push((key.clone(), topic.created_at, views[&topic.view].served_by));
            }
            self.unstarted.retain(|key, unstarted| {
                let Some(topic) = topics.get_mut(key) else {
                    return false;
                };
                topic.beginning = self.follower.beginning(topic.view, topic.hash);
                topic.started = self.follower.started(topic.view, topic.hash);
                if let Beginning::Failed(problem) = &topic.beginning {
                    unstarted.is_late = true;
                    unstarted.is_flowing |= has_broker;
                    views
                        .get_mut(&topic.view)
                        .into_iter()
                        .for_each(|it| it.problem = Some(problem.clone()));
                }
                topic.started.is_none()
            });
        }
        self.announce();

        let core = &self.shared.core;
        for (topic, since, _) in &late {
            core.journal
                .record(possible_gap(topic, *since, "it could not start until now"));
        }
        late.retain(|(_, _, served_by)| *served_by == Some(ServedBy::Polling));
        if let Some(since) = late.iter().map(|(_, since, _)| *since).min() {
            let topics: Vec<_> = late.into_iter().map(|(topic, ..)| topic).collect();
            core.log.note_missed(&topics, since, Timestamp::now()).await;
        }
    }

    /// The source may have stopped waiting, and comes back for the topics that are still wanted.
    fn announce(&self) {
        self.shared.begun.send_replace(());
        self.shared.core.signals.raise_here(Signal::TopicsWanted);
    }
}
