//! The Postgres servers that a URL names. As in libpq it can name several, of which one is the primary.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sqlx::postgres::PgConnectOptions;
use url::{Url, form_urlencoded};

use super::raw::RawSettings;

const EXPECTED: &str = "expected a URL such as postgres://user:password@host:5432/database";
const SESSION_ATTRIBUTES: &str = "target_session_attrs";
/// What is read in a URL's query, besides `options[name]`.
const URL_OPTIONS: [&str; 18] = [
    "sslmode",
    "ssl-mode",
    "sslrootcert",
    "ssl-root-cert",
    "ssl-ca",
    "sslcert",
    "ssl-cert",
    "sslkey",
    "ssl-key",
    "statement-cache-capacity",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    SESSION_ATTRIBUTES,
];

#[derive(Clone)]
pub struct PostgresServers {
    /// Never empty.
    each: Arc<[PgConnectOptions]>,
    /// Which to try first. All copies share it, so that one's search serves the others.
    likeliest: Arc<AtomicUsize>,
}

impl PostgresServers {
    pub fn with(&self, change: impl Fn(PgConnectOptions) -> PgConnectOptions) -> Self {
        Self {
            each: self.each.iter().cloned().map(change).collect(),
            likeliest: Arc::clone(&self.likeliest),
        }
    }

    pub fn count(&self) -> usize {
        self.each.len()
    }

    /// All of them with their numbers, the likeliest first.
    pub fn in_turn(&self) -> Vec<(usize, &PgConnectOptions)> {
        let mut servers: Vec<_> = self.each.iter().enumerate().collect();
        servers.rotate_left(self.likeliest.load(Ordering::Relaxed));
        servers
    }

    pub fn likeliest(&self) -> &PgConnectOptions {
        &self.each[self.likeliest.load(Ordering::Relaxed)]
    }

    pub fn prefer(&self, number: usize) {
        self.likeliest
            .store(number % self.count(), Ordering::Relaxed);
    }
}

impl From<PgConnectOptions> for PostgresServers {
    fn from(options: PgConnectOptions) -> Self {
        Self {
            each: Arc::new([options]),
            likeliest: Arc::default(),
        }
    }
}

impl FromStr for PostgresServers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.split_once("://").ok_or(EXPECTED)?;
        // sqlx takes a URL of any scheme.
        if !scheme.starts_with("postgres") {
            return Err(EXPECTED);
        }
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let mut each = Vec::new();
        for host in hosts.split(',').map(str::trim) {
            // A URL with a user must have a host, though the query's then takes its place.
            let is_in_query = host.is_empty() && tail.contains("host=");
            let host = if is_in_query { "localhost" } else { host };
            let url = Url::parse(&format!("{scheme}://{login}{host}{tail}"));
            each.extend(servers_of(url.map_err(|_| EXPECTED)?)?);
        }
        Ok(Self {
            each: each.into(),
            likeliest: Arc::default(),
        })
    }
}

/// The query can list hosts too, with one port for all or one for each.
fn servers_of(mut url: Url) -> Result<Vec<PgConnectOptions>, &'static str> {
    let query: Vec<_> = url.query_pairs().into_owned().collect();
    let list = |wanted: &str| {
        let given = query.iter().rfind(|(name, _)| name == wanted);
        Vec::from_iter(given.iter().flat_map(|(_, value)| value.split(',')))
    };
    let serves_a_writer = |wanted: &&str| ["any", "read-write", "primary"].contains(wanted);
    if !list(SESSION_ATTRIBUTES).iter().all(serves_a_writer) {
        return Err(
            "target_session_attrs must be read-write, primary or any, since the hub writes",
        );
    }
    let (hosts, ports) = (list("host"), list("port"));
    if ports.len() > 1 && ports.len() != hosts.len() {
        return Err("expected one port, or one for each host");
    }
    let is_for_all = |name: &str| !["host", "port", SESSION_ATTRIBUTES].contains(&name);
    let mut servers = Vec::new();
    for index in 0..hosts.len().max(1) {
        let port = ports.get(index).or(ports.first());
        url.query_pairs_mut()
            .clear()
            .extend_pairs(query.iter().filter(|(name, _)| is_for_all(name)))
            .extend_pairs(hosts.get(index).map(|host| ("host", host)))
            .extend_pairs(port.map(|port| ("port", port)));
        servers.push(url.as_str().parse().map_err(|_| EXPECTED)?);
    }
    Ok(servers)
}

/// Leaves the password out.
impl fmt::Display for PostgresServers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = |it: &PgConnectOptions| format!("{}:{}", it.get_host(), it.get_port());
        write!(
            f,
            "Postgres at {addresses}, database {database}, user {user}",
            addresses = Vec::from_iter(self.each.iter().map(address)).join(" or "),
            database = self.each[0].get_database().unwrap_or_default(),
            user = self.each[0].get_username(),
        )
    }
}

/// Warnings and not errors, since the URL is often shared with another program.
pub(super) fn ignored_url_options(raw: &RawSettings) -> Vec<String> {
    let Ok(Some(text)) = raw.optional("DATABASE_URL", str::parse::<String>) else {
        return Vec::new();
    };
    let (_, query) = text.split_once('?').unwrap_or_default();
    let mut warnings = Vec::new();
    for (name, _) in form_urlencoded::parse(query.as_bytes()) {
        if URL_OPTIONS.contains(&&*name) || name == "options" || name.starts_with("options[") {
            continue;
        }
        let mut warning = format!("the option {name} in DATABASE_URL is unknown and is ignored");
        if ["schema", "currentSchema", "search_path"].contains(&&*name) {
            warning.push_str(
                "; options[search_path]=NAME chooses a schema, and does not move tables that exist",
            );
        }
        warnings.push(warning);
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_listed_as_libpq_lists_them() {
        for (url, addresses) in [
            ("postgres://u:p,q@a:1/d", "a:1"),
            (
                "postgresql://u:p@a:1,b,c:3/d?target_session_attrs=read-write",
                "a:1 or b:5432 or c:3",
            ),
            ("postgres://u@[::1]:1,b:2/d", "[::1]:1 or b:2"),
            ("postgres:///d?user=u&host=a,b&port=1,2", "a:1 or b:2"),
            ("postgres://u@/d?host=a,b&port=1", "a:1 or b:1"),
        ] {
            let servers: PostgresServers = url.parse().unwrap();
            let expected = format!("Postgres at {addresses}, database d, user u");
            assert_eq!(servers.to_string(), expected);
        }
        for url in [
            "postgres://a,b/d?target_session_attrs=standby",
            "postgres:///d?host=a,b,c&port=1,2",
            "mysql://a/d",
        ] {
            assert!(url.parse::<PostgresServers>().is_err(), "{url}");
        }
    }
}
