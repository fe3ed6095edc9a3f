//! Takes over the live subscriptions in the Node hub's database.
//!
//! It opens the store itself and needs no running hub, so that it can come before the first start.

use std::collections::HashSet;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use percent_encoding::percent_decode_str;
use serde::Serialize;

use crate::delivery::confidential_in_deliveries;
use crate::log::stored_head;
use crate::model::callback::Callback;
use crate::model::credentials::Secret;
use crate::model::key::Admission;
use crate::model::subscription::{Options, SubscriptionKey, Terms};
use crate::model::time::Timestamp;
use crate::model::word::word_enum;
use crate::outbound::guard::Guard;
use crate::settings::{Database, SecretKey, Settings, StoreSettings};
use crate::store::import::{NodeSubscription, Takeover};
use crate::store::migrate::FORMAT;
use crate::store::{OpenError, SQLITE_FILE, Store, StoreError};
use crate::websub::terms::{
    self, CheckedCallback, CheckedSecrets, CheckedTopic, FieldNames, TermsError,
};

const FIELD_NAMES: FieldNames = FieldNames {
    topic: "the topic",
    callback: "the callback",
    secret: "its secret",
};

word_enum! {
    RowOutcome {
        Imported = "imported",
        /// It was imported before, and has been renewed at the Node hub since.
        Renewed = "renewed",
        /// It was imported before, or its subscriber has subscribed here.
        AlreadyHere = "already_here",
        Expired = "expired",
        /// A row that lasts longer has the same topic and callback.
        Duplicate = "duplicate",
        Failed = "failed",
    }
}

/// What became of one of the Node hub's subscriptions.
#[derive(Serialize)]
pub struct RowReport {
    /// In the Node hub's table.
    pub id: i64,
    pub topic: String,
    /// Without its path and query.
    pub callback: String,
    pub outcome: RowOutcome,
    pub problem: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read the Node hub's tables in {database}")]
    Source {
        database: String,
        source: StoreError,
    },
    #[error("cannot open {database}")]
    Destination { database: String, source: OpenError },
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Debug, thiserror::Error)]
enum RowProblem {
    #[error("{}", .0.describe(&FIELD_NAMES))]
    Terms(#[from] TermsError),
    #[error(
        "its secret is encrypted; give the Node hub's key as HUB_SECRET_KEY or \
         HUB_SECRET_KEY_PREVIOUS"
    )]
    UnknownKey,
}

/// Returns a report on each row, in the order of their ids.
pub async fn import(
    settings: &Settings,
    from: Database,
    dry_run: bool,
) -> Result<Vec<RowReport>, ImportError> {
    let node_hub = StoreSettings {
        database: from,
        ..settings.store.clone()
    };
    let rows = read_rows(&node_hub).await.map_err(|source| {
        let database = node_hub.database.to_string();
        ImportError::Source { database, source }
    })?;
    let store = open_destination(settings, dry_run)
        .await
        .map_err(|source| {
            let database = settings.store.database.to_string();
            ImportError::Destination { database, source }
        })?;
    let settings = &match &store {
        Some(store) => store.with_known_publishers(settings).await?,
        None => settings.clone(),
    };

    let mut importer = Importer {
        settings,
        guard: Guard::new(&settings.callbacks),
        store,
        dry_run,
        seen: HashSet::new(),
    };
    let mut reports = Vec::new();
    for row in &rows {
        reports.push(importer.import_row(row).await?);
    }
    reports.sort_by_key(|report| report.id);
    Ok(reports)
}

async fn read_rows(node_hub: &StoreSettings) -> Result<Vec<NodeSubscription>, StoreError> {
    let store = Store::connect(node_hub).await?;
    store.import().node_subscriptions().await
}

/// Only connects to a store that is up to date, so that a hub may be running on it. `None` in a dry
/// run against a store that no hub has used yet.
async fn open_destination(settings: &Settings, dry_run: bool) -> Result<Option<Store>, OpenError> {
    let exists = match &settings.store.database {
        Database::Sqlite(folder) => folder.join(SQLITE_FILE).exists(),
        Database::Postgres(_) => true,
    };
    if exists {
        let store = Store::connect(&settings.store).await?;
        let format = store.schema().format().await?;
        if format >= FORMAT || (dry_run && format > 0) {
            store.schema().check().await?;
            store.check_key().await?;
            return Ok(Some(store));
        }
    }
    if dry_run {
        return Ok(None);
    }
    Ok(Some(Store::open(settings).await?))
}

struct Importer<'a> {
    settings: &'a Settings,
    guard: Guard,
    store: Option<Store>,
    dry_run: bool,
    /// Rows come with the latest expiry first, so the first of each key is the one to keep.
    seen: HashSet<SubscriptionKey>,
}

impl Importer<'_> {
    async fn import_row(&mut self, row: &NodeSubscription) -> Result<RowReport, StoreError> {
        let topic_url = percent_decode_str(&row.topic_url).decode_utf8_lossy();
        let mut problem = None;
        let outcome = match self.terms(row, &topic_url) {
            _ if row.expires_at <= Timestamp::now() => RowOutcome::Expired,
            Err(row_problem) => {
                problem = Some(row_problem.to_string());
                RowOutcome::Failed
            }
            Ok(terms) if self.seen.contains(&terms.key) => RowOutcome::Duplicate,
            Ok(terms) => {
                self.seen.insert(terms.key);
                self.take_over(row, &terms).await?
            }
        };
        let callback = match Callback::parse(&row.callback) {
            Ok((callback, _)) => callback.origin().to_owned(),
            Err(_) => String::new(),
        };
        Ok(RowReport {
            id: row.id,
            topic: topic_url.into_owned(),
            callback,
            outcome,
            problem,
        })
    }

    fn terms(&self, row: &NodeSubscription, topic_url: &str) -> Result<Terms, RowProblem> {
        let topic = CheckedTopic::parse(topic_url, self.settings)?;
        let callback = CheckedCallback::parse(&row.callback)?;
        let secret = match &row.secret {
            Some(stored) => Some(self.open_secret(stored)?),
            None => None,
        };
        let secrets = CheckedSecrets::imported(secret);
        let mut terms = terms::build(topic, callback, secrets, Options::default());
        if let Some(mark) = self.settings.presumed_token_mark(&terms.topic) {
            terms.admission = Admission::Token(mark);
        }
        let carried = confidential_in_deliveries(self.settings, &terms);
        terms::check_addresses(&terms, carried, &self.guard)?;
        Ok(terms)
    }

    fn open_secret(&self, stored: &str) -> Result<Secret, RowProblem> {
        let Some(sealed) = stored.strip_prefix("enc:v1:") else {
            return Ok(Secret::from(stored.to_owned()));
        };
        let store = &self.settings.store;
        let mut keys = store.secret_key.iter().chain(&store.previous_keys);
        let secret = keys.find_map(|key| decrypt(sealed, key));
        secret.ok_or(RowProblem::UnknownKey)
    }

    async fn take_over(
        &self,
        row: &NodeSubscription,
        terms: &Terms,
    ) -> Result<RowOutcome, StoreError> {
        let Some(store) = &self.store else {
            return Ok(RowOutcome::Imported);
        };
        let outcome = match store.import().plan(terms.key, row.expires_at).await? {
            Takeover::Known => return Ok(RowOutcome::AlreadyHere),
            Takeover::New => RowOutcome::Imported,
            Takeover::Renewed => RowOutcome::Renewed,
        };
        if !self.dry_run {
            let head = stored_head(store).await?;
            store.import().take_over(row, terms, head).await?;
        }
        Ok(outcome)
    }
}

/// The Node hub writes `nonce:tag:ciphertext` in hex, from AES-256-GCM.
fn decrypt(sealed: &str, key: &SecretKey) -> Option<Secret> {
    let mut parts = Vec::new();
    for part in sealed.split(':') {
        parts.push(hex::decode(part).ok()?);
    }
    let [nonce, tag, ciphertext] = parts.as_slice() else {
        return None;
    };
    let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
    let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key.expose()).ok()?);
    let mut bytes = [ciphertext.as_slice(), tag].concat();
    let plain = cipher.open_in_place(nonce, Aad::empty(), &mut bytes).ok()?;
    Some(Secret::from(plain.to_vec()))
}
