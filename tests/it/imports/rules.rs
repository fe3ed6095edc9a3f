//! The rules that the sources must keep.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::modules::{Modules, Path};

/// The top-level modules, lowest first. Each may import only from the levels before its own.
/// `lib.rs` and `main.rs` stand above them all.
const LEVELS: &[&[&str]] = &[
    &["model"],
    &["sensorthings"],
    &["settings"],
    &["telemetry", "memory"],
    &["store", "outbound", "view"],
    &["cluster", "journal"],
    &["log", "catalogue", "access"],
    &["core"],
    &["publisher"],
    &["delivery"],
    &["websub"],
    &["service"],
    &[ADAPTERS],
    &["app"],
    &["demo"],
    &["cli"],
    &["fuzz"],
];

const ADAPTERS: &str = "adapters";
const HIDDEN_FROM_ADAPTERS: &[&str] = &["store", "log", "core", "publisher", "cluster"];

/// Matches the log's tables. The suffix is that of a partition, such as `hub_events_7`.
const LOG_TABLES: &str = r"\b(hub_(?:events|old_events|blocks|postings|packing|sent|sent_changes|archive|segments|log|log_topics|log_losses|log_marks|log_missed|claims|entities|ledger))(?:_\d*)?\b";
const LOG_TABLE_OWNERS: &[&str] = &["log", "store::migrate"];

/// For each module, the siblings from which it or anything below it imports.
type SiblingImports = BTreeMap<Path, BTreeSet<Path>>;

/// One sentence for each violation, sorted.
pub fn violations(modules: &Modules) -> Vec<String> {
    let mut violations = BTreeSet::new();
    let mut sibling_imports = SiblingImports::new();
    for importer in modules.by_path.keys() {
        if let [name] = importer.as_slice()
            && level_of(name).is_none()
        {
            violations.insert(format!("{name} has no place in the import order"));
        }
        for imported in modules.imported_by(importer) {
            violations.extend(check_layers(importer, &imported));
            note_sibling_import(&mut sibling_imports, importer, &imported);
        }
    }
    violations.extend(circles(&sibling_imports));
    violations.extend(log_tables_outside_the_log(modules));
    violations.into_iter().collect()
}

fn level_of(name: &str) -> Option<usize> {
    LEVELS.iter().position(|level| level.contains(&name))
}

fn check_layers(importer: &[String], imported: &[String]) -> Option<String> {
    let from = importer.first()?.as_str();
    let to = imported.first()?.as_str();
    if from == to {
        return None;
    }
    let import = format!("{} imports {}", importer.join("::"), imported.join("::"));
    if level_of(to)? >= level_of(from)? {
        return Some(format!("{import}, but {to} is not below {from}"));
    }
    if from == ADAPTERS && HIDDEN_FROM_ADAPTERS.contains(&to) {
        return Some(format!("{import}, but must go through service"));
    }
    None
}

/// Counts an import at the depth where the two paths part: one from `a::b::c` to `a::d::e` is one
/// from `a::b` to `a::d`. The paths of a module and its ancestor never part, so those two may
/// use each other.
fn note_sibling_import(imports: &mut SiblingImports, importer: &[String], imported: &[String]) {
    let mut names = importer.iter().zip(imported);
    let Some(depth) = names.position(|(one, other)| one != other) else {
        return;
    };
    let siblings = imports.entry(importer[..=depth].to_vec()).or_default();
    siblings.insert(imported[..=depth].to_vec());
}

/// The modules to which one or more imports lead from `start`.
fn reachable<'i>(imports: &'i SiblingImports, start: &'i Path) -> BTreeSet<&'i Path> {
    let mut reached = BTreeSet::new();
    let mut to_visit = vec![start];
    while let Some(module) = to_visit.pop() {
        let Some(siblings) = imports.get(module) else {
            continue;
        };
        for sibling in siblings {
            if reached.insert(sibling) {
                to_visit.push(sibling);
            }
        }
    }
    reached
}

/// Describes each group of modules that all lead to one another, by the imports within it.
fn circles(imports: &SiblingImports) -> BTreeSet<String> {
    let mut circles = BTreeSet::new();
    for module in imports.keys() {
        let mut members = reachable(imports, module);
        members.retain(|other| reachable(imports, other).contains(module));

        let mut steps = Vec::new();
        for &from in &members {
            for to in &imports[from] {
                if members.contains(to) {
                    steps.push(format!("{} -> {}", from.join("::"), to.join("::")));
                }
            }
        }
        if !steps.is_empty() {
            circles.insert(format!("a circle: {}", steps.join(", ")));
        }
    }
    circles
}

fn log_tables_outside_the_log(modules: &Modules) -> Vec<String> {
    let tables = Regex::new(LOG_TABLES).unwrap();
    let mut violations = Vec::new();
    for (path, module) in &modules.by_path {
        let name = path.join("::");
        if LOG_TABLE_OWNERS.iter().any(|owner| is_within(&name, owner)) {
            continue;
        }
        for found in tables.captures_iter(&module.strings.join("\n")) {
            let table = &found[1];
            violations.push(format!("{name} names {table}, which is private to the log"));
        }
    }
    violations
}

fn is_within(module: &str, ancestor: &str) -> bool {
    module == ancestor || module.starts_with(&format!("{ancestor}::"))
}
