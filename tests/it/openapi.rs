//! `/openapi.json` agrees with the router.

use std::collections::BTreeSet;
use std::path::Path;

use http::Method;
use regex::Regex;

use crate::support::shell::Shell;
use crate::support::*;

/// A router cannot be asked for its paths, so they are read from the source: those in a handler's
/// `utoipa::path`, and those added with `route`, which describes nothing. Pages are not part of the
/// API.
fn paths_in_source(path: &Path) -> Vec<String> {
    let mut paths = Vec::new();
    if path.ends_with("console") || path.ends_with("pages") {
        return paths;
    }
    if path.is_dir() {
        for entry in path.read_dir().unwrap() {
            paths.extend(paths_in_source(&entry.unwrap().path()));
        }
        return paths;
    }
    let source = std::fs::read_to_string(path).unwrap();
    let pattern = Regex::new(r#"(?:\.route\(\s*|\bpath = )"(/[^"]*)""#).unwrap();
    for found in pattern.captures_iter(&source) {
        paths.push(found[1].replace("{*", "{"));
    }
    paths
}

/// The text values of a key, at any depth.
fn values_of<'v>(key: &str, value: &'v Value) -> Vec<&'v str> {
    let children: Vec<&Value> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(members) => members.values().collect(),
        _ => Vec::new(),
    };
    let mut found: Vec<&str> = value[key].as_str().into_iter().collect();
    for child in children {
        found.extend(values_of(key, child));
    }
    found
}

#[tokio::test]
async fn every_route_is_described_with_exactly_its_methods() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let document = world.get("/openapi.json").await.json();
    let described = document["paths"].as_object().unwrap();

    let routed = paths_in_source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/adapters/http"));
    for expected in ["/ops/topics", "/api/subscriptions"] {
        assert!(routed.iter().any(|path| path == expected), "{routed:?}");
    }
    for path in &routed {
        let path = match path.as_str() {
            // The root of the hosted topics is the empty path.
            "/topics" | "/topics/" => "/topics/{path}",
            "/api/subscriptions/" => "/api/subscriptions",
            other => other,
        };
        assert!(described.contains_key(path), "{path} is not described");
    }

    for (path, item) in described {
        let example = path.replace(['{', '}'], "");
        let reply = world.ops(Method::TRACE, &example, None).await;
        let allow = reply.header("allow").to_lowercase();
        let mut allowed: BTreeSet<&str> = allow.split(',').collect();
        allowed.remove("head");
        allowed.remove("options");
        let operations = item.as_object().unwrap();
        let methods: BTreeSet<&str> = operations.keys().map(String::as_str).collect();
        assert_eq!(allowed, methods, "{path}");
    }
}

#[tokio::test]
async fn every_reference_resolves_and_every_operation_has_its_own_id() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let document = world.get("/openapi.json").await.json();

    let references = values_of("$ref", &document);
    assert!(references.contains(&"#/components/schemas/SubscriptionRecord"));
    for reference in references {
        let target = document.pointer(&reference[1..]);
        assert!(target.is_some(), "{reference} dangles");
    }
    let ids = values_of("operationId", &document);
    let distinct: BTreeSet<_> = ids.iter().collect();
    assert_eq!(distinct.len(), ids.len(), "{ids:?}");
}

#[tokio::test]
async fn both_documents_pass_the_usual_validators() {
    let mut world = World::new(Store::Sqlite).await;
    world.allow_publishing();
    let _hub = world.start().await;
    let schema = json!({"type": "object", "properties": {"n": {"type": ["integer", "null"]}}});
    let event =
        json!({"topic": world.hosted("/db/orders"), "description": "An order", "schema": schema});
    let declared = world.ops(Method::PUT, "/ops/events", Some(event)).await;
    assert!(declared.status < 300, "{declared:?}");

    let parse = "new (require('@asyncapi/parser').Parser)().validate(fs.readFileSync(0, 'utf8'))
        .then((found) => console.log(JSON.stringify(found.filter((it) => it.severity == 0))))";
    let hub = world.url("");
    let variables = [("HUB", hub.as_str()), ("PARSE", parse)];
    for (script, expected) in [
        (
            r#"curl -fsS "$HUB/openapi.json" | openapi-spec-validator -"#,
            "stdin: OK\n",
        ),
        (
            r#"curl -fsS "$HUB/asyncapi.json" | node -e "$PARSE""#,
            "[]\n",
        ),
    ] {
        let mut shell = Shell::run(script, &variables);
        shell.process.exits().await;
        assert_eq!(shell.output(), expected);
    }
}

#[tokio::test]
async fn words_are_listed_as_replies_spell_them() {
    let world = World::new(Store::Sqlite).await;
    let _hub = world.start().await;
    let document = world.get("/openapi.json").await.json();
    let words = &document["components"]["schemas"]["Discovery"]["enum"];
    assert_eq!(*words, json!(["links", "exists", "none"]));
}
