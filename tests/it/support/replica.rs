//! A streaming replica of a test's own Postgres.

use super::postgres::Postgres;
use super::wait::until;

pub struct Replica {
    server: Postgres,
}

impl Replica {
    /// Returns once it is streaming.
    pub async fn of(primary: &Postgres) -> Self {
        let server = Postgres::without_data();
        let options = [
            "--host=127.0.0.1",
            &format!("--port={}", primary.port),
            "--username=websub",
            "--pgdata=data",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        ];
        assert!(server.run("pg_basebackup", &options).success());
        server.start();
        let streaming = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'";
        finds_a_row(primary, "the replica streams", streaming).await;
        Self { server }
    }

    pub fn port(&self) -> u16 {
        self.server.port
    }

    /// From here on the primary confirms no commit that the replica lacks.
    pub async fn make_synchronous(&self, primary: &Postgres) {
        primary.set("synchronous_standby_names", "*").await;
        let synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'";
        finds_a_row(primary, "the replica is synchronous", synchronous).await;
    }

    /// Waits until it has all that the primary has committed so far.
    pub async fn catch_up(&self, primary: &Postgres) {
        let end = &primary.query("SELECT pg_current_wal_flush_lsn()").await[0];
        let replayed = format!("SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{end}'");
        finds_a_row(&self.server, "the replica catches up", &replayed).await;
    }

    /// It gets all that the primary has committed so far, and nothing after this returns.
    pub async fn fall_behind(&self, primary: &Postgres) {
        self.catch_up(primary).await;
        self.server.set("primary_conninfo", "").await;
        let stopped = "SELECT 1 WHERE NOT EXISTS (SELECT FROM pg_stat_wal_receiver)";
        finds_a_row(&self.server, "replication stops", stopped).await;
    }

    /// Crashes the primary, and puts the promoted replica in its place.
    pub fn take_over_from(self, primary: &mut Postgres) {
        assert!(primary.crash());
        assert!(self.server.run("pg_ctl", &["promote", "-w"]).success());
        *primary = self.server;
    }
}

async fn finds_a_row(server: &Postgres, what: &str, sql: &str) {
    until(what, async || !server.query(sql).await.is_empty()).await;
}
