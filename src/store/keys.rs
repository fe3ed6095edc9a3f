//! Keys. Every change also renews one value, by which nodes tell that their copy is out of date.

use super::Store;
use super::error::Result;
use super::sql::{Row, Rows, Sql, json, sql};
use crate::model::credentials::{Credentials, random_token};
use crate::model::key::{Definition, Key, KeyId, PreviousToken, TokenDigest};
use crate::model::subscription::SubscriptionKey;
use crate::model::time::Timestamp;
use crate::model::topic::TopicKey;

#[derive(Default)]
pub struct StoredKeys {
    pub readable: Vec<Key>,
    pub unreadable: Vec<KeyId>,
}

#[derive(Clone, Copy)]
pub struct Keys<'s>(pub(super) &'s Store);

impl Keys<'_> {
    pub async fn revision(self) -> Result<Option<String>> {
        let statement = sql("SELECT value FROM hub_meta WHERE name = 'keys'");
        let rows = self.0.lanes.read.run(statement).await?;
        rows.optional(|row| row.get("value"))
    }

    pub async fn all(self) -> Result<StoredKeys> {
        let mut keys = StoredKeys::default();
        let statement = sql("SELECT * FROM hub_keys");
        for row in self.0.lanes.read.run(statement).await? {
            let id = KeyId(row.get("id")?);
            match self.read(id, &row) {
                Ok(key) => keys.readable.push(key),
                Err(error) => {
                    let whole_hub = TopicKey::from_stored("/");
                    let outcome = format!("key {id} opens nothing; revoke it and make another");
                    let store = self.0;
                    store
                        .report_unreadable(&whole_hub, &outcome, &error)
                        .await?;
                    keys.unreadable.push(id);
                }
            }
        }
        Ok(keys)
    }

    fn read(self, id: KeyId, row: &Row) -> Result<Key> {
        let mut previous_token = None;
        if let Some(until) = row.optional_time("previous_until")? {
            let digest = TokenDigest(row.array("previous_token")?);
            previous_token = Some(PreviousToken { digest, until });
        }
        let login = self.0.keyring.open(row)?;
        Ok(Key {
            id,
            revision: row.get("revision")?,
            created_at: row.time("created_at")?,
            token: TokenDigest(row.array("token")?),
            previous_token,
            definition: row.json("definition")?,
            login: Some(login).filter(|login| *login != Credentials::default()),
        })
    }

    pub async fn add(
        self,
        definition: &Definition,
        login: Option<&Credentials>,
        token: TokenDigest,
    ) -> Result<KeyId> {
        let insert = sql(
            "INSERT INTO hub_keys (definition, pair, credentials, key_id, token, created_at)
             VALUES ($1, $2, $3, $4, $5, $6) RETURNING id",
        );
        let insert = self.bind_content(insert, definition, login);
        let rows = self
            .change(insert.bind(token).bind(Timestamp::now()))
            .await?;
        Ok(KeyId(rows.one()?.get("id")?))
    }

    /// False if the key is gone, or its stored revision is not the one that `key` has.
    pub async fn replace(self, key: &Key) -> Result<bool> {
        let update = sql("UPDATE hub_keys SET
                 definition = $1, pair = $2, credentials = $3, key_id = $4,
                 token = $5, previous_token = $6, previous_until = $7, revision = revision + 1
             WHERE id = $8 AND revision = $9 RETURNING id");
        let update = self
            .bind_content(update, &key.definition, key.login.as_ref())
            .bind(key.token)
            .bind(key.previous_token.map(|token| token.digest))
            .bind(key.previous_token.map(|token| token.until))
            .bind(key.id)
            .bind(key.revision);
        Ok(!self.change(update).await?.is_empty())
    }

    /// False if there was none.
    pub async fn remove(self, id: KeyId) -> Result<bool> {
        let delete = sql("DELETE FROM hub_keys WHERE id = $1 RETURNING id").bind(id);
        Ok(!self.change(delete).await?.is_empty())
    }

    fn bind_content(
        self,
        statement: Sql,
        definition: &Definition,
        login: Option<&Credentials>,
    ) -> Sql {
        let pair = SubscriptionKey(rand::random());
        let sealed = login.map(|login| self.0.keyring.seal(login, pair));
        let sealed = sealed.unwrap_or_default();
        statement
            .bind(json(definition))
            .bind(pair)
            .bind(sealed.bytes)
            .bind(sealed.key_id)
    }

    async fn change(self, statement: Sql) -> Result<Vec<Row>> {
        let revise = sql("INSERT INTO hub_meta VALUES ('keys', $1)
             ON CONFLICT (name) DO UPDATE SET value = $1");
        let mut transaction = self.0.lanes.write.begin().await?;
        transaction.run(revise.bind(random_token())).await?;
        let rows = transaction.run(statement).await?;
        transaction.commit().await?;
        Ok(rows)
    }
}
