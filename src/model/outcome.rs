//! What can become of an event on its way in, and of an attempt on its way out.

use super::word::word_enum;

word_enum! {
    /// Why an event was not admitted to the log.
    Rejection {
        NotJson = "not_json",
        TooLarge = "too_large",
        BadTopic = "bad_topic",
        Schema = "schema",
        /// The database refuses this event, and takes others.
        Store = "store",
    }
}

word_enum! {
    /// How an attempt to deliver ended.
    Outcome {
        Success = "success",
        /// A 4xx that is about the request, and so perhaps about the event.
        Refused = "refused",
        /// A 410, by which a callback ends its subscription.
        Gone = "gone",
        /// Any other status, or a broken reply.
        Error = "error",
        Timeout = "timeout",
        Unreachable = "unreachable",
    }
}
