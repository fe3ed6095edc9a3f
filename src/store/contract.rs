//! What every store must do with subscriptions and leases.

use std::time::Duration;

use super::Store;
use super::leases::Fence;
use super::progress::Checkpoint;
use super::subscriptions::ReplayState;
use super::testing::{LONG, join, on_both_stores, subscribe_to, take_lease, takeover};
use crate::model::event::Position;
use crate::model::state::{Health, State};
use crate::model::subscription::{Progress, Subscription};
use crate::model::time::Timestamp;

on_both_stores! {
    a_checkpoint_after_a_renewal_moves_the_cursor_but_not_the_state,
    a_replay_waits_for_a_checkpoint_that_knows_of_it,
    two_waiting_replays_start_at_the_earlier_position,
    a_replaced_node_can_neither_checkpoint_nor_clear_changes,
    a_lease_is_taken_only_when_it_is_free_or_has_run_out,
    a_restarted_node_takes_its_leases_back_at_once,
}

async fn subscribe(store: &Store, cursor: i64) -> Subscription {
    subscribe_to(store, "a", cursor).await
}

async fn reload(store: &Store, known: &Subscription) -> Subscription {
    store.subscriptions().get(known.id).await.unwrap().unwrap()
}

/// Checkpoints a failing worker that knows this much. Returns the cursor and state then stored.
async fn checkpoint(
    store: &Store,
    known: &Subscription,
    cursor: i64,
    fence: &Fence,
) -> (i64, State) {
    let checkpoint = Checkpoint {
        id: known.id,
        generation: known.generation,
        replays: known.replays,
        replayed_after: known.pending_replay,
        progress: Progress {
            cursor: Position(cursor),
            health: Health {
                state: State::Inactive,
                failing_since: Some(Timestamp::now()),
            },
            ..known.progress.clone()
        },
    };
    store
        .progress()
        .checkpoint(&[(checkpoint, fence)])
        .await
        .unwrap();
    let stored = reload(store, known).await;
    (stored.cursor().0, stored.progress.health.state)
}

async fn a_checkpoint_after_a_renewal_moves_the_cursor_but_not_the_state(store: &Store) {
    let fence = takeover(store).await.current;
    let first = subscribe(store, 1).await;
    assert_eq!(
        checkpoint(store, &first, 3, &fence).await,
        (3, State::Inactive)
    );
    assert_eq!(
        checkpoint(store, &first, 2, &fence).await.0,
        3,
        "a cursor never goes back"
    );
    let renewed = subscribe(store, 100).await;
    assert_eq!(
        (renewed.id, renewed.progress.cursor),
        (first.id, Position(3))
    );
    assert_eq!(
        checkpoint(store, &first, 5, &fence).await,
        (5, State::Updated)
    );
    assert!(!store.progress().remove(&first, None).await.unwrap());
    assert!(store.progress().remove(&renewed, None).await.unwrap());
}

async fn a_replay_waits_for_a_checkpoint_that_knows_of_it(store: &Store) {
    let fence = takeover(store).await.current;
    let before = subscribe(store, 10).await;
    let subscriptions = store.subscriptions();
    let state = async || {
        subscriptions
            .replay_state(before.id)
            .await
            .unwrap()
            .unwrap()
    };
    let after = Position(2);
    subscriptions
        .request_replay(before.id, after, Position::END, Position::START)
        .await
        .unwrap();
    assert_eq!(
        checkpoint(store, &before, 11, &fence).await,
        (2, State::Active)
    );
    assert_eq!(state().await, ReplayState::Asked { at_earliest: after });

    let informed = reload(store, &before).await;
    assert_eq!(
        checkpoint(store, &informed, 3, &fence).await,
        (3, State::Inactive)
    );
    assert_eq!(state().await, ReplayState::Started { after });
    assert_eq!(
        checkpoint(store, &before, 11, &fence).await.0,
        3,
        "a late one is ignored"
    );
    assert_eq!(
        checkpoint(store, &informed, 2, &fence).await.0,
        3,
        "it goes back only once"
    );
}

async fn two_waiting_replays_start_at_the_earlier_position(store: &Store) {
    let subscription = subscribe(store, 10).await;
    for after in [4, 7] {
        let replay = store.subscriptions().request_replay(
            subscription.id,
            Position(after),
            Position::END,
            Position::START,
        );
        replay.await.unwrap();
    }
    assert_eq!(reload(store, &subscription).await.cursor(), Position(4));
}

async fn a_replaced_node_can_neither_checkpoint_nor_clear_changes(store: &Store) {
    let fences = takeover(store).await;
    let subscription = subscribe(store, 1).await;
    assert_eq!(
        checkpoint(store, &subscription, 5, &fences.stale).await,
        (1, State::Active)
    );
    assert_eq!(
        checkpoint(store, &subscription, 5, &fences.current).await,
        (5, State::Inactive)
    );

    let shards = [subscription.terms.key.shard()];
    let changes = async || store.progress().changes(&shards, 9).await.unwrap();
    for (fence, left) in [(fences.stale, 1), (fences.current, 0)] {
        let change = changes().await[0];
        store
            .progress()
            .clear_changes(&[(&change, &fence)])
            .await
            .unwrap();
        assert_eq!(changes().await.len(), left);
    }
}

async fn a_lease_is_taken_only_when_it_is_free_or_has_run_out(store: &Store) {
    let leases = store.leases();
    let one = join(store, "one").await;
    let other = join(store, "other").await;
    let first = take_lease(store, &one, Duration::ZERO).await.unwrap();
    // Until somebody takes it, a lease that has run out can still be renewed.
    assert_eq!(leases.heartbeat(&one, LONG).await.unwrap()[0].fence, first);
    assert_eq!(take_lease(store, &other, LONG).await, None);

    leases.heartbeat(&one, Duration::ZERO).await.unwrap();
    assert_eq!(leases.census().await.unwrap().leases[0].holder, None);
    let second = take_lease(store, &other, LONG).await.unwrap();
    assert!(!leases.holds(&first).await.unwrap());
    assert!(leases.holds(&second).await.unwrap());
    assert!(leases.heartbeat(&one, LONG).await.unwrap().is_empty());

    leases.release(&[first]).await.unwrap();
    assert_eq!(take_lease(store, &one, LONG).await, None);
    leases.release(std::slice::from_ref(&second)).await.unwrap();
    let third = take_lease(store, &one, LONG).await.unwrap();
    assert_eq!(third.epoch, second.epoch + 1);
}

async fn a_restarted_node_takes_its_leases_back_at_once(store: &Store) {
    let before = take_lease(store, &join(store, "one").await, LONG)
        .await
        .unwrap();
    let after = take_lease(store, &join(store, "one").await, LONG)
        .await
        .unwrap();
    assert!(after.epoch > before.epoch);
    assert_eq!(store.leases().census().await.unwrap().nodes.len(), 1);
}
