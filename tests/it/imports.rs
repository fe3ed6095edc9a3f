//! The shape of src/: imports point down, with no circles, and the log keeps its tables to itself.
//!
//! `modules` reads the sources, `resolve` finds the module behind a path, and `rules` judges.

mod modules;
mod resolve;
mod rules;

use std::fs;
use std::path::Path;

use modules::Modules;

#[test]
fn the_sources_keep_the_import_order_and_the_walls() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let modules = Modules::read(&|file| fs::read_to_string(src.join(file)).ok());
    let violations = rules::violations(&modules);
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

/// The violations in made-up sources, which are given as file names with their texts.
fn violations_in(files: &[(&str, &str)]) -> Vec<String> {
    let modules = Modules::read(&|wanted| {
        let (_, text) = files.iter().find(|(name, _)| *name == wanted)?;
        Some(text.to_string())
    });
    rules::violations(&modules)
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for text in [
        "use crate::app::Thing;",
        "use crate::{model::Own, app::{self as wiring}};",
        "use crate::app::*;",
        "use super::app::Thing;",
        "use crate::Thing;",
        "fn f() { use crate::app::Thing; }",
        "fn f() -> Vec<crate::app::Thing> { Vec::new() }",
        "fn f() { println!(\"{:?}\", [crate::app::Thing]); }",
        "#[documented(body = crate::app::Thing)] fn f() {}",
    ] {
        let violations = violations_in(&[
            ("lib.rs", "mod app; mod model; pub use app::Thing;"),
            ("app.rs", "pub struct Thing;"),
            ("model.rs", text),
        ]);
        let expected = "model imports app, but app is not below model";
        assert_eq!(violations, [expected], "{text}");
    }
}

#[test]
fn downward_imports_other_crates_comments_and_test_modules_pass() {
    let model = "
        use http::Method;
        /// See crate::adapters::Thing, and hub_events.
        fn f() -> &'static str { \"crate::adapters::Thing\" }
        #[cfg(test)] mod contract;
        #[cfg(test)] mod tests { use crate::adapters::Thing; const SQL: &str = \"hub_events\"; }";
    let violations = violations_in(&[
        ("lib.rs", "mod adapters; mod model;"),
        ("adapters.rs", "use crate::model::f; pub struct Thing;"),
        ("model/mod.rs", model),
        ("model/contract.rs", "use crate::adapters::Thing;"),
    ]);
    assert!(violations.is_empty(), "{violations:?}");
}

#[test]
fn modules_on_one_level_do_not_import_each_other() {
    let violations = violations_in(&[("lib.rs", "mod store {} mod view { use crate::store; }")]);
    let expected = "view imports store, but store is not below view";
    assert_eq!(violations, [expected]);
}

#[test]
fn a_top_level_module_needs_a_place_in_the_order() {
    let violations = violations_in(&[("lib.rs", "mod util {}")]);
    assert_eq!(violations, ["util has no place in the import order"]);
}

#[test]
fn a_circle_is_found_between_files_and_folders_at_any_depth() {
    let violations = violations_in(&[
        ("lib.rs", "mod publisher;"),
        ("publisher/mod.rs", "mod mqtt;"),
        ("publisher/mqtt/mod.rs", "mod a; mod b; mod c; mod outside;"),
        ("publisher/mqtt/a.rs", "use super::b::B;"),
        ("publisher/mqtt/b/mod.rs", "mod inner; pub struct B;"),
        ("publisher/mqtt/b/inner.rs", "use super::super::c::C;"),
        (
            "publisher/mqtt/c.rs",
            "use crate::publisher; type C = publisher::mqtt::a::A;",
        ),
        ("publisher/mqtt/outside.rs", "use super::a::A;"),
    ]);
    let expected = "a circle: publisher::mqtt::a -> publisher::mqtt::b, \
                    publisher::mqtt::b -> publisher::mqtt::c, publisher::mqtt::c -> publisher::mqtt::a";
    assert_eq!(violations, [expected]);
}

#[test]
fn an_item_that_a_parent_re_exports_comes_from_the_child_that_defines_it() {
    for parent in ["pub use b::B;", "use self::b::B;", "pub use b::*;"] {
        for child in ["use super::B;", "use super::*;"] {
            let violations = violations_in(&[
                ("lib.rs", "mod store;"),
                ("store/mod.rs", &format!("mod a; mod b; {parent}")),
                ("store/a.rs", &format!("{child} pub struct A;")),
                ("store/b.rs", "use super::a::A; pub struct B;"),
            ]);
            let expected = "a circle: store::a -> store::b, store::b -> store::a";
            assert_eq!(violations, [expected], "{parent} {child}");
        }
    }
}

#[test]
fn children_may_use_what_their_parent_defines() {
    let violations = violations_in(&[
        ("lib.rs", "mod store;"),
        (
            "store/mod.rs",
            "mod a; mod b; pub struct Store(a::A, b::B);",
        ),
        ("store/a.rs", "use super::{Store, b::B}; pub struct A;"),
        ("store/b.rs", "use super::Store; pub struct B;"),
    ]);
    assert!(violations.is_empty(), "{violations:?}");
}

#[test]
fn an_adapter_does_not_reach_past_the_service_layer() {
    let violations = violations_in(&[
        ("lib.rs", "mod adapters; mod service {} mod store {}"),
        ("adapters/mod.rs", "mod http; use crate::service;"),
        ("adapters/http.rs", "use crate::store::Store;"),
    ]);
    let expected = "adapters::http imports store, but must go through service";
    assert_eq!(violations, [expected]);
}

#[test]
fn only_the_log_and_the_migrations_name_the_tables_of_the_log() {
    let read = "fn f() { format!(\"SELECT * FROM hub_events_{n}\"); }";
    let violations = violations_in(&[
        ("lib.rs", "mod log; mod store;"),
        ("log.rs", read),
        (
            "store/mod.rs",
            "mod migrate; mod other; const SQL: &str = \"hub_log, hub_leases\";",
        ),
        ("store/migrate.rs", read),
        ("store/other.rs", read),
    ]);
    let expected = [
        "store names hub_log, which is private to the log",
        "store::other names hub_events, which is private to the log",
    ];
    assert_eq!(violations, expected);
}
