//! Fetches a topic that has been pinged.

use std::time::Duration;

use http::header::CONTENT_ENCODING;
use http::{Method, StatusCode};
use tokio::time::{Instant, sleep};

use crate::model::time::Backoff;
use crate::model::topic::TopicKey;
use crate::outbound::{Fetched, PublisherClient, Unreachable, status_text};

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("it is not under the publisher's root")]
    OutsideRoot,
    #[error("the publisher answered {}", status_text(*.0))]
    Status(StatusCode),
    #[error("the publisher compresses it with something other than gzip or deflate, unasked")]
    Compressed,
    #[error(transparent)]
    Unreachable(Unreachable),
}

pub async fn fetch(
    client: &PublisherClient,
    topic: &TopicKey,
    retry_for: Duration,
) -> Result<Fetched, FetchError> {
    let url = client.locate(&client.publisher.url_of(topic));
    let url = url.ok_or(FetchError::OutsideRoot)?;
    let give_up_at = Instant::now() + retry_for;
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
    loop {
        let limit = client.publisher.max_content_size;
        let transient = match client.fetch(Method::GET, &url, limit).await {
            Ok(fetched) if fetched.status.is_success() => return refuse_if_compressed(fetched),
            Ok(fetched) if fetched.is_transient_failure() => FetchError::Status(fetched.status),
            Ok(fetched) => return Err(FetchError::Status(fetched.status)),
            Err(error) => FetchError::Unreachable(error),
        };
        if Instant::now() >= give_up_at {
            return Err(transient);
        }
        sleep(backoff.next_wait()).await;
    }
}

/// The client removes the header of a compression that it has undone.
fn refuse_if_compressed(fetched: Fetched) -> Result<Fetched, FetchError> {
    let compressions = ["br", "zstd", "compress", "gzip", "deflate"];
    let header = fetched.headers.get(CONTENT_ENCODING);
    let codings = header
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
        .to_lowercase();
    if compressions.iter().any(|name| codings.contains(name)) {
        return Err(FetchError::Compressed);
    }
    Ok(fetched)
}
