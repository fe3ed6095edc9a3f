//! Why a URL is not a topic.

/// Mosquitto drops the connection at 200 levels, which would hurt every other topic on it.
pub const MAX_LEVELS: usize = 100;

/// Each message follows the name of the parameter or setting that held the URL.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("must be an absolute http or https URL")]
    NotHttp,
    #[error("must not hold a user name or password")]
    UserInfo,
    #[error("must not have a fragment; write %23 for a # that belongs to the topic")]
    Fragment,
    #[error("must be UTF-8 once its % escapes are decoded")]
    Encoding,
    #[error("must not hold control characters")]
    Control,
    #[error("must not have . or .. as a path segment, nor a backslash in its path")]
    Traversal,
    #[error("must not have more than {MAX_LEVELS} levels")]
    TooDeep,
    #[error("must name something below the publisher's root")]
    Empty,
    #[error("must not start with $ after the publisher's root: brokers reserve those topics")]
    Reserved,
    #[error("must not have a query")]
    Query,
    /// What is wrong with it as a feed.
    #[error("{0}")]
    Feed(String),
}
