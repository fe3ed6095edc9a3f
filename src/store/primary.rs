//! Finds the one of several Postgres servers that takes writes.

use std::io;
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, PgConnection, Row};

use crate::settings::PostgresServers;

/// Less than any lane's limit, so that a dead server is passed over before the caller gives up.
const TIME_FOR_EACH: Duration = Duration::from_secs(2);

/// A server that is named alone is taken as it is.
pub async fn connect(servers: &PostgresServers) -> sqlx::Result<PgConnection> {
    if servers.count() == 1 {
        return servers.likeliest().connect().await;
    }
    let mut refusal = None;
    let mut outages = Vec::new();
    for (number, server) in servers.in_turn() {
        let attempt = tokio::time::timeout(TIME_FOR_EACH, connect_if_writable(server)).await;
        let outage = match attempt {
            Ok(Ok(Some(connection))) => {
                servers.prefer(number);
                return Ok(connection);
            }
            Ok(Ok(None)) => "it is read-only".to_owned(),
            Ok(Err(sqlx::Error::Io(error))) if error.kind() != io::ErrorKind::InvalidData => {
                error.to_string()
            }
            Ok(Err(error)) => {
                refusal.get_or_insert(error);
                continue;
            }
            Err(_) => "it does not answer".to_owned(),
        };
        servers.prefer(number + 1);
        outages.push(format!(
            "{}:{}: {outage}",
            server.get_host(),
            server.get_port()
        ));
    }
    // A wrong password or certificate says more than that the others are down.
    Err(refusal.unwrap_or_else(|| {
        io::Error::other(format!("no server takes writes ({})", outages.join("; "))).into()
    }))
}

async fn connect_if_writable(server: &PgConnectOptions) -> sqlx::Result<Option<PgConnection>> {
    let mut connection = server.connect().await?;
    let question = sqlx::raw_sql("SHOW transaction_read_only");
    let is_read_only: String = question.fetch_one(&mut connection).await?.try_get(0)?;
    if is_read_only == "off" {
        return Ok(Some(connection));
    }
    connection.close().await?;
    Ok(None)
}
