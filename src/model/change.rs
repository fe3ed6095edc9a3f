//! What an event says has happened to an entity.

use super::word::word_enum;

word_enum! {
    Change {
        Create = "create",
        Update = "update",
        /// The entity was deleted, or no longer belongs to the topic.
        Delete = "delete",
    }
}
