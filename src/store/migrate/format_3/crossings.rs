//! Turns what format 2 remembered for `edge` into the alarm that `edge` now is.
//!
//! It kept the times of a Datastream's latest values, each with its Observation if the condition held.

use serde_json::{Value, json};

use super::{Conversion, ROWS_AT_ONCE};
use crate::model::sensorthings::EntityId;
use crate::sensorthings::feed::alarm::{Alarm, Mark};
use crate::store::error::Result;
use crate::store::sql::{sql, values};

pub async fn turn_into_alarms(conversion: &mut Conversion<'_, '_>) -> Result<()> {
    let mut after = (i64::MIN, String::new());
    loop {
        let find = sql("SELECT topic_hash, stream, state FROM hub_feed_states
             WHERE (topic_hash, stream) > ($1, $2) ORDER BY topic_hash, stream LIMIT $3");
        let find = find.bind(after.0).bind(&after.1).bind(ROWS_AT_ONCE);
        let rows = conversion.run(find).await?;
        if rows.is_empty() {
            return Ok(());
        }
        let mut converted = Vec::new();
        for row in &rows {
            after = (row.get("topic_hash")?, row.get("stream")?);
            let state = with_alarm(row.get("state")?);
            converted.extend(state.map(|state| values![after.0, &after.1, state]));
        }
        let store = sql("WITH converted (hash, name, json) AS ({rows})
             UPDATE hub_feed_states SET state = json FROM converted
             WHERE topic_hash = hash AND stream = name");
        conversion.run(store.rows(converted)).await?;
    }
}

/// `None` if there is nothing to convert.
fn with_alarm(state: &str) -> Option<String> {
    let mut state: Value = serde_json::from_str(state).ok()?;
    let edge = state.as_object_mut()?.remove("edge")?;
    let last = edge["points"].as_array()?.last()?;
    let mark = Mark(last[0].as_i64()?, EntityId::Number(i64::MIN));
    let alarm = if last[1].is_null() {
        Alarm::beginning_after(Some(mark))
    } else {
        Alarm::raised_by(mark)
    };
    state["watched"] = json!({"alarm": alarm});
    Some(state.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sensorthings::feed::rules::{StreamState, Watched};

    #[test]
    fn a_crossing_and_a_held_value_are_kept() {
        let value = r#"{"reference":{"observation":7,"metadata":1,"bytes":9},"change":"create","origin":"live"}"#;
        let pace = format!(r#"{{"sent_at":"2026-01-01T00:00:00Z","newest":null,"held":{value}}}"#);
        for (last, is_raised) in [(value, true), ("null", false)] {
            let edge = format!(r#"{{"points":[[1,null],[2,{last}]],"is_cut":false}}"#);
            let converted = with_alarm(&format!(r#"{{"edge":{edge},"pace":{pace}}}"#)).unwrap();
            let state = json!(StreamState::of_stored(&converted).unwrap());
            let watched: Watched = serde_json::from_value(state["watched"].clone()).unwrap();
            assert_eq!(watched.alarm.raised().is_some(), is_raised);
            assert_eq!(state["pace"]["held"]["reference"]["observation"], 7);
        }
    }
}
