//! What keeps a reader that has been admitted from reading on once it would no longer be.

use std::sync::Arc;

use super::{Evidence, confirm};
use crate::access::{Condition, KeyTable, Refusal, Verdict, Withheld};
use crate::core::Core;
use crate::model::key::{Admission, Key};
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;
use crate::store::retry_transient;

pub struct Pass {
    admission: Admission,
    /// Where its reader reads the log.
    topic: TopicKey,
    judged: Option<Judgement>,
}

struct Judgement {
    /// As it was then.
    key: Option<Arc<Key>>,
    condition: Option<Condition>,
}

impl Pass {
    /// `None` if only new settings could take the access away. The node starts over for those.
    pub fn of(core: &Core, admission: Admission, topic: &TopicKey) -> Option<Box<Self>> {
        let is_lasting = || {
            let verdict = core
                .keys
                .table()
                .may_go_on(&core.settings, admission, topic);
            verdict == Ok(Verdict::Allowed)
        };
        if admission.key().is_none() && is_lasting() {
            return None;
        }
        Some(Box::new(Self {
            admission,
            topic: topic.clone(),
            judged: None,
        }))
    }

    /// Quick, for before each POST. If it is false, call `judge`.
    pub fn is_unchanged(&self, core: &Core) -> bool {
        match &self.judged {
            Some(Judgement { key: Some(key), .. }) => {
                let table = core.keys.table();
                let is_same = table.get(key.id).is_some_and(|it| Arc::ptr_eq(it, key));
                is_same && !key.is_expired(Timestamp::now())
            }
            Some(_) => self.admission.key().is_none(),
            None => false,
        }
    }

    /// By the settings and the keys alone.
    pub async fn judge(&mut self, core: &Core) -> Result<(), Refusal> {
        if self.is_unchanged(core) || self.judge_by(core, &core.keys.table()).is_ok() {
            return Ok(());
        }
        // This node may not have heard of the key yet.
        let table = retry_transient("reading the keys", || core.keys.refresh()).await;
        self.judge_by(core, &table)
    }

    fn judge_by(&mut self, core: &Core, table: &KeyTable) -> Result<(), Refusal> {
        let condition = match table.may_go_on(&core.settings, self.admission, &self.topic)? {
            Verdict::If(condition) => Some(condition),
            Verdict::Allowed | Verdict::Narrowed(_) => None,
        };
        let key = self.admission.key().and_then(|id| table.get(id)).cloned();
        self.judged = Some(Judgement { key, condition });
        Ok(())
    }

    /// Also by what the publisher says. Call it between reading events and passing them on.
    pub async fn check(&mut self, core: &Core, evidence: Evidence) -> Result<(), Withheld> {
        self.judge(core).await?;
        match &self.judged {
            Some(Judgement {
                key,
                condition: Some(condition),
            }) => confirm(core, key.as_ref(), &self.topic, condition, evidence).await,
            _ => Ok(()),
        }
    }
}
