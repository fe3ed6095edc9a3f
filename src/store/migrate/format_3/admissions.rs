//! Records which subscriptions and pending requests came with the subscribe token.
//!
//! Format 2 noted that only for those that the hub renews, among their options. The others are
//! presumed to have come with the token that the hub has now, if their topics need it.

use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use super::{Conversion, ROWS_AT_ONCE};
use crate::model::key::TokenMark;
use crate::settings::Settings;
use crate::store::error::Result;
use crate::store::sql::{Row, Value, sql, values};

pub async fn record(conversion: &mut Conversion<'_, '_>) -> Result<()> {
    record_in(conversion, "hub_subscriptions", "kind = 'websub'").await?;
    record_in(conversion, "hub_requests", "status = 'pending'").await
}

async fn record_in(
    conversion: &mut Conversion<'_, '_>,
    table: &str,
    condition: &str,
) -> Result<()> {
    let mut after = 0_i64;
    loop {
        let read = sql(format!(
            "SELECT id, pair, topic, options FROM {table}
             WHERE id > $1 AND owner IS NULL AND {condition} ORDER BY id LIMIT $2"
        ));
        let rows = conversion.run(read.bind(after).bind(ROWS_AT_ONCE)).await?;
        let Some(last) = rows.last() else {
            return Ok(());
        };
        after = last.get("id")?;
        let marked = rows
            .iter()
            .filter_map(|row| marked(row, conversion.settings));
        let update = sql(format!(
            "WITH given (id, token_mark, options) AS ({{rows}})
             UPDATE {table} SET token_mark = given.token_mark, options = given.options
             FROM given WHERE {table}.id = given.id"
        ));
        let update = update.rows(marked);
        conversion.run(update).await?;
    }
}

/// `None` for a stranger's row, and for one that cannot be read.
fn marked(row: &Row, settings: &Settings) -> Option<Vec<Value>> {
    let mut options: Json = row.json("options").ok()?;
    let noted = options.as_object_mut()?.shift_remove("token_mark");
    let mark = match noted {
        Some(noted) => of_noted(&noted, row.array("pair").ok()?, settings),
        None if options.get("renewed_for").is_some() => return None,
        None => settings.presumed_token_mark(&row.topic().ok()?)?,
    };
    Some(values![
        row.get::<i64>("id").ok()?,
        mark,
        options.to_string()
    ])
}

fn of_noted(noted: &Json, pair: [u8; 32], settings: &Settings) -> TokenMark {
    let Some(token) = &settings.subscribe_token else {
        return TokenMark(0);
    };
    let digest = Sha256::digest([&pair, token.expose()].concat());
    let present = TokenMark::of(token);
    if *noted == u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) {
        return present;
    }
    // It came with an earlier token.
    TokenMark(!present.0)
}
