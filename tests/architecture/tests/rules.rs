//! Which module may use which, and what only one part of the engine may do.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tenon_architecture::{Crate, Module, circles};

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn crate_roots() -> std::io::Result<Vec<PathBuf>> {
    let mut packages = vec![workspace().join("cli")];
    for folder in ["functions", "shared", "tests"] {
        for entry in workspace().join(folder).read_dir()? {
            packages.push(entry?.path());
        }
    }
    let roots = packages.iter().flat_map(|package| ["src/lib.rs", "src/main.rs"].map(|file| package.join(file)));
    Ok(roots.filter(|root| root.exists()).collect())
}

#[test]
fn no_module_of_any_crate_imports_in_a_circle() {
    let roots = crate_roots().unwrap();
    assert!(roots.len() > 10, "{roots:?}");
    let mut report = String::new();
    for root in roots {
        for import in circles(&Crate::read(&root).unwrap().imports()) {
            report += &format!("{}: {import}\n", root.strip_prefix(workspace()).unwrap().display());
        }
    }
    assert!(report.is_empty(), "these imports are parts of circles:\n{report}");
}

#[test]
fn a_circle_is_found_through_reexports_globs_and_folders() {
    let count = |files: &[(&str, &str)]| {
        let parse = |(path, source): &(&str, &str)| {
            (path.split_terminator('/').map(str::to_owned).collect(), Module::parse(source).unwrap())
        };
        circles(&Crate { modules: files.iter().map(parse).collect() }.imports()).len()
    };
    let root = ("", "mod a; mod b; pub use a::A; pub use b::B;");
    let uses_b = ("a", "use crate::B; pub struct A(B);");
    assert_eq!(count(&[root, uses_b, ("b", "pub struct B;")]), 0);
    assert_eq!(count(&[root, uses_b, ("b", "pub struct B; fn f(_: super::A) {}")]), 2);
    assert_eq!(count(&[root, uses_b, ("b", "use crate::*; pub struct B(A);")]), 2);
    let folder = [("b", "mod c; mod d; pub use c::B;"), ("b/c", "pub struct B;"), ("b/d", "use crate::A;")];
    assert_eq!(count(&[&[root, uses_b], &folder[..]].concat()), 2);
}

fn engine() -> anyhow::Result<Crate> {
    Crate::read(&workspace().join("shared/engine/src/lib.rs"))
}

/// The paths of the engine's modules that do something, cut off after `depth` steps.
fn modules_that(depth: usize, does_it: impl Fn(&Module) -> bool) -> anyhow::Result<Vec<String>> {
    let found = engine()?.modules.into_iter().filter(|(_, module)| does_it(module));
    let paths: BTreeSet<String> = found.map(|(path, _)| path[..depth.min(path.len())].join("::")).collect();
    Ok(paths.into_iter().collect())
}

#[test]
fn each_part_of_the_loop_imports_only_from_the_rows_below_it() {
    const ROWS: [&[&str]; 7] = [
        &["driver"],
        &["provision", "disrupt", "status", "observe"],
        &["export"],
        &["lifecycle"],
        &["fleet", "outbox"],
        &["config"],
        &["state"],
    ];
    let row_of = |part: &str| ROWS.iter().position(|row| row.contains(&part));
    let engine = engine().unwrap();
    assert!(ROWS.concat().into_iter().all(|part| engine.modules.contains_key(&vec![part.to_owned()])));
    let mut upward = Vec::new();
    for import in engine.imports() {
        let (Some(from), Some(to)) = (import.from.first(), import.to.first()) else { continue };
        let is_allowed = match (row_of(from), row_of(to)) {
            (Some(user), Some(used)) => from == to || user < used,
            // What runs without the lease may use the stored types, and nothing else of the loop.
            (None, Some(_)) => to == "state",
            (_, None) => true,
        };
        if !is_allowed {
            upward.push(import);
        }
    }
    assert_eq!(upward, []);
}

#[test]
fn only_the_driver_gives_the_engine_methods() {
    assert_eq!(modules_that(1, |module| module.implemented_types.contains("Engine")).unwrap(), ["driver"]);
}

#[test]
fn only_the_driver_takes_work_off_the_agenda() {
    let takes_work = |module: &Module| {
        let mut names = module.mentions.iter().filter_map(|path| path.last()).chain(&module.called_methods);
        names.any(|name| ["run_if_due", "run_due_objects", "suspend_all_but"].contains(&name.as_str()))
    };
    assert_eq!(modules_that(1, takes_work).unwrap(), ["driver"]);
}

#[test]
fn only_the_lifecycle_stores_a_claim() {
    let stores = |module: &Module| {
        ["put_claim", "replace_with_tombstone"].into_iter().any(|method| module.called_methods.contains(method))
    };
    assert_eq!(modules_that(1, stores).unwrap(), ["lifecycle"]);
}

#[test]
fn only_the_table_of_transitions_moves_a_claim_between_stages() {
    // The fields that `Claim::stage` reads.
    for field in ["instance", "registered_at", "initialized_at", "ending", "stage"] {
        let modules = modules_that(usize::MAX, |module| module.assigned_fields.contains(field)).unwrap();
        assert_eq!(modules, ["lifecycle::step::stages"], "{field}");
    }
}
