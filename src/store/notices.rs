//! Postgres's NOTIFY, by which nodes hint that there is something to look at.

use sqlx::postgres::{PgListener, PgPoolOptions};

use super::Store;
use super::error::Result;
use super::lane::Dialect;
use super::pool::Target;
use super::sql::sql;

const CHANNEL: &str = "websub_hub";

pub struct NoticeListener(PgListener);

impl NoticeListener {
    /// `None` after a lost connection, when notices may have been missed.
    pub async fn next(&mut self) -> Result<Option<String>> {
        let notice = self.0.try_recv().await?;
        Ok(notice.map(|notice| notice.payload().to_owned()))
    }
}

#[derive(Clone, Copy)]
pub struct Notices<'s>(pub(super) &'s Store);

impl Notices<'_> {
    /// LISTEN needs a session of its own, which neither SQLite nor a pooler gives.
    pub fn are_available(self) -> bool {
        self.0.dialect == Dialect::Postgres
    }

    pub async fn listen(self) -> Result<NoticeListener> {
        let Target::Postgres(servers) = &self.0.target else {
            return Err(sqlx::Error::PoolClosed.into());
        };
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .max_lifetime(None)
            .idle_timeout(None)
            .connect_lazy_with(servers.likeliest().clone());
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.listen(CHANNEL).await?;
        Ok(NoticeListener(listener))
    }

    pub async fn send(self, payload: &str) -> Result<()> {
        let statement = sql("SELECT pg_notify($1, $2)").bind(CHANNEL).bind(payload);
        self.0.lanes.write.execute(statement).await
    }
}
