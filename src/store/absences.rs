//! The times in which an MQTT session is not connected, until what they cost has been recorded.
//!
//! A node can stop while its broker is away. The lease's next holder would then know only of the
//! handover, and would tell of too short a gap.

use super::error::Result;
use super::leases::{Fence, Leases};
use super::sql::{Rows, sql};
use crate::model::time::Timestamp;
use crate::model::word::word_enum;

word_enum! {
    AbsenceCause {
        /// No node held the lease, and the broker has queued the messages.
        Handover = "handover",
        /// The broker may itself have been away, and then took no messages.
        Disconnected = "disconnected",
        /// The broker has forgotten the session.
        SessionLost = "session_lost",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Absence {
    pub since: Timestamp,
    pub cause: AbsenceCause,
}

impl Leases<'_> {
    /// `session` says which of the publisher's sessions.
    pub async fn absence(self, fence: &Fence, session: usize) -> Result<Option<Absence>> {
        let statement = sql("SELECT * FROM hub_absences WHERE lease = $1 AND session = $2")
            .bind(&fence.name)
            .bind(session);
        self.0.lanes.control.run(statement).await?.optional(|row| {
            Ok(Absence {
                since: row.time("since")?,
                cause: row.word("cause").unwrap_or(AbsenceCause::SessionLost),
            })
        })
    }

    /// Does nothing once another node has taken over.
    pub async fn set_absence(
        self,
        fence: &Fence,
        session: usize,
        absence: Option<Absence>,
    ) -> Result<()> {
        let holds = "EXISTS (SELECT 1 FROM hub_leases WHERE name = $1 AND epoch = $2)";
        let for_session = |text| sql(text).bind(&fence.name).bind(fence.epoch).bind(session);
        let statement = match absence {
            Some(absence) => for_session(format!(
                "INSERT INTO hub_absences (lease, session, since, cause)
                 SELECT $1, $3, $4, $5 WHERE {holds}
                 ON CONFLICT (lease, session)
                 DO UPDATE SET since = excluded.since, cause = excluded.cause"
            ))
            .bind(absence.since)
            .bind(absence.cause.as_str()),
            None => for_session(format!(
                "DELETE FROM hub_absences WHERE lease = $1 AND session = $3 AND {holds}"
            )),
        };
        self.0.lanes.write.execute(statement).await
    }
}
