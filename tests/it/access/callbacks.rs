//! Callbacks and publishers that want credentials.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::support::received::Received;
use crate::support::server::Server;

const CLIENT_SECRET: &str = "client-secret-in-plain";

/// A token endpoint. Only the token that it issued last is valid, until that is withdrawn.
#[derive(Clone)]
struct Issuer {
    server: Server,
    url: String,
    issued: Arc<AtomicUsize>,
    withdrawn: Arc<AtomicUsize>,
    /// The status for a token that is not valid.
    refusal: u16,
}

impl Issuer {
    async fn new(lifetime_seconds: u64) -> Self {
        let server = Server::new().await;
        let issued = Arc::<AtomicUsize>::default();
        let counter = Arc::clone(&issued);
        server.on_post(move |_| {
            let number = counter.fetch_add(1, Ordering::SeqCst) + 1;
            let token = json!({"access_token": format!("t{number}"), "token_type": "bearer", "expires_in": lifetime_seconds});
            Answer::status(200).body(token.to_string())
        });
        Self {
            url: format!("{}/token", server.origin()),
            server,
            issued,
            withdrawn: Arc::default(),
            refusal: 401,
        }
    }

    fn issued(&self) -> usize {
        self.issued.load(Ordering::SeqCst)
    }

    fn withdraw(&self) {
        self.withdrawn.store(self.issued(), Ordering::SeqCst);
    }

    fn guard(&self, request: &Received, answer: Answer) -> Answer {
        let is_valid = self.issued() > self.withdrawn.load(Ordering::SeqCst)
            && request.header("authorization") == format!("Bearer t{}", self.issued());
        if is_valid {
            answer
        } else {
            Answer::status(self.refusal)
        }
    }

    fn fields(&self) -> [(&str, &str); 4] {
        [
            ("hub.oauth2_token_url", &self.url),
            ("hub.oauth2_client_id", "hub"),
            ("hub.oauth2_client_secret", CLIENT_SECRET),
            ("hub.oauth2_scope", "events write"),
        ]
    }

    async fn protected_subscriber(&self) -> Subscriber {
        let subscriber = Subscriber::new().await;
        let issuer = self.clone();
        subscriber.on_get(move |get| {
            issuer.guard(
                get,
                Answer::status(200).body(get.parameter("hub.challenge")),
            )
        });
        let issuer = self.clone();
        subscriber.on_post(move |post| issuer.guard(post, Answer::status(200)));
        subscriber
    }
}

on_both_stores!(
    async fn a_token_is_cached_and_fetched_anew_after_a_401(world: World) {
        world.set(&[("HUB_SECRET_KEY", &"ab".repeat(32))]);
        let mut hub = world.start().await;
        let issuer = Issuer::new(3600).await;
        let subscriber = issuer.protected_subscriber().await;
        world.renew(&subscriber, TOPIC, &issuer.fields()).await;
        world.broker.publish(TOPIC, numbered(0..3)).await;
        subscriber.receives_numbers(0..3).await;
        assert_eq!(issuer.issued(), 1);
        let asked = &issuer.server.posts()[0];
        assert_eq!(
            asked.body,
            "grant_type=client_credentials&scope=events+write"
        );
        assert!(asked.header("authorization").starts_with("Basic "));

        issuer.withdraw();
        world.broker.publish(TOPIC, numbered(3..6)).await;
        subscriber.receives_numbers(0..6).await;
        assert_eq!(issuer.issued(), 2);
        let record = world.record(&subscriber).await;
        assert_eq!(record["failures"], json!([]));
        assert!(!record.to_string().contains(CLIENT_SECRET));

        hub.stop().await;
        let _hub = world.start().await;
        world.broker.publish(TOPIC, numbered(6..7)).await;
        subscriber.receives_numbers(0..7).await;
        assert!(!world.log().contains(CLIENT_SECRET));
    }
);

#[tokio::test]
async fn a_gateway_gets_its_audience_and_a_new_token_after_a_403() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let issuer = Issuer {
        refusal: 403,
        ..Issuer::new(3600).await
    };
    let subscriber = issuer.protected_subscriber().await;
    let mut fields = issuer.fields().to_vec();
    fields.extend([
        ("hub.oauth2_audience", "urn:api"),
        ("hub.oauth2_resource", "urn:r"),
    ]);
    world.renew(&subscriber, TOPIC, &fields).await;
    assert_eq!(
        issuer.server.posts()[0].body,
        "grant_type=client_credentials&scope=events+write&audience=urn%3Aapi&resource=urn%3Ar"
    );

    issuer.withdraw();
    world.broker.publish(TOPIC, numbered(0..3)).await;
    subscriber.receives_numbers(0..3).await;
    assert_eq!(issuer.issued(), 2);
}

#[tokio::test]
async fn credentials_are_sealed_at_rest() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[("HUB_SECRET_KEY", &"ab".repeat(32))]);
    world.set(&[("HUB_PUBLIC_TOPICS", &world.topic(TOPIC))]);
    let mut hub = world.start().await;
    let issuer = Issuer::new(3600).await;
    world.subscribe(TOPIC, &issuer.fields()).await;
    world
        .subscribe(TOPIC, &[("hub.authorization", "Bearer header-in-plain")])
        .await;
    let login = json!({"publisher_credentials": {"authorization": "Bearer login-in-plain"}});
    let key = world.key("company", login).await;
    hub.stop().await;

    let mut stored = Vec::new();
    for file in world.folder.path().join("data").read_dir().unwrap() {
        stored.extend(std::fs::read(file.unwrap().path()).unwrap());
    }
    let has = |text: &str| memchr::memmem::find(&stored, text.as_bytes()).is_some();
    assert!(has("company"));
    for secret in [
        CLIENT_SECRET,
        "header-in-plain",
        "login-in-plain",
        &issuer.url,
        &key.token,
    ] {
        assert!(!has(secret) && !has(&hex::encode(secret)), "{secret}");
    }
}

#[tokio::test]
async fn an_expired_token_is_not_used() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let issuer = Issuer::new(1).await;
    let subscriber = issuer.protected_subscriber().await;
    world.renew(&subscriber, TOPIC, &issuer.fields()).await;
    until("a later token is fetched", async || {
        let count = subscriber.accepted().len();
        world.broker.publish(TOPIC, numbered(0..1)).await;
        subscriber.receives(count + 1).await;
        issuer.issued() > 2
    })
    .await;
    assert_eq!(subscriber.posts().len(), subscriber.accepted().len());
}

#[tokio::test]
async fn a_token_endpoint_that_fails_holds_events_back_and_is_named() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let issuer = Issuer::new(3600).await;
    let subscriber = issuer.protected_subscriber().await;
    world.renew(&subscriber, TOPIC, &issuer.fields()).await;
    issuer.withdraw();
    issuer
        .server
        .on_post(|_| Answer::status(400).body(r#"{"error":"invalid_client"}"#));
    world.broker.publish(TOPIC, numbered(0..2)).await;
    world.shows(&subscriber, "state", "inactive").await;
    let record = world.record(&subscriber).await;
    assert_mentions(&record["last_error"], "token");
    assert_eq!(fields(&record, &["lag", "set_aside"]), json!([2, 0]));
}

#[tokio::test]
async fn headers_go_with_the_challenge_too() {
    let mut world = World::new(Store::Sqlite).await;
    world.close();
    let _hub = world.start().await;
    let token = ("hub.token", SUBSCRIBE_TOKEN);
    let credentials = [
        ("hub.authorization", "Splunk abc"),
        ("hub.x_api_key", "def"),
        token,
    ];
    let subscriber = world.subscribe(TOPIC, &credentials).await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    let post = subscriber.receives(1).await.remove(0);
    // The request to unsubscribe has no credentials, so the stored ones go.
    world
        .settle("unsubscribe", &subscriber, TOPIC, &[token])
        .await;
    for request in subscriber.gets().into_iter().chain([post]) {
        assert_eq!(request.header("authorization"), "Splunk abc");
        assert_eq!(request.header("x-api-key"), "def");
    }
}

#[tokio::test]
async fn wrong_credentials_and_a_guarded_token_url_are_refused_at_once() {
    let mut world = World::new(Store::Sqlite).await;
    world.set(&[
        ("CALLBACK_ALLOW_PRIVATE_NETS", "false"),
        ("CALLBACK_ALLOWED_NETS", "127.0.0.1/32"),
    ]);
    let _hub = world.start().await;
    let issuer = Issuer::new(3600).await;
    let subscriber = Subscriber::new().await;
    let [url, id, secret, _] = issuer.fields();
    let guarded = issuer.url.replace("127.0.0.1", "127.0.0.2");
    let cases: [(Pairs, &str); 4] = [
        (&[url, id], "hub.oauth2_client_secret is required"),
        (
            &[url, id, secret, ("hub.authorization", "x")],
            "must not both",
        ),
        (
            &[("hub.authorization", "a\r\nHost: b")],
            "control characters",
        ),
        (&[(url.0, &guarded), id, secret], "hub.oauth2_token_url"),
    ];
    for (credentials, cause) in cases {
        assert_refused(
            &world
                .ask("subscribe", &subscriber, TOPIC, credentials)
                .await,
            400,
            cause,
        );
    }
    assert_eq!(issuer.issued(), 0);
}

#[tokio::test]
async fn a_publisher_is_asked_with_a_token_too() {
    let mut world = World::new(Store::Sqlite).await;
    let issuer = Issuer::new(3600).await;
    world.set(&[
        ("HUB_PUBLIC_TOPICS", &world.topic("")),
        ("STA_BACKFILL_INTERVAL", "100ms"),
        ("STA_OAUTH2_TOKEN_URL", &issuer.url),
        ("STA_OAUTH2_CLIENT_ID", "hub"),
        ("STA_OAUTH2_CLIENT_SECRET", CLIENT_SECRET),
    ]);
    let frost = world.frost(frost::Options::default());
    let gauge = frost.datastream("gauge");
    let guard = issuer.clone();
    frost.interfere(move |request, answer| guard.guard(request, answer));
    let _hub = world.start().await;
    let subscriber = world
        .subscribe(&format!("v1.1/{gauge}/Observations"), &[])
        .await;
    issuer.withdraw();
    frost.observe(&gauge, 1);
    subscriber.receives(1).await;
    assert_eq!(issuer.issued(), 2);
}
