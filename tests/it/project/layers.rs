//! Imports point one way, as the table in ARCHITECTURE.md says.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::repository;

/// The row of each module.
fn rows() -> BTreeMap<String, usize> {
    let page = std::fs::read_to_string(repository().join("ARCHITECTURE.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| Under `src/`")).skip(2);
    let cells = table.map_while(|line| line.split('|').nth(1)).enumerate();
    let names = cells.flat_map(|(row, cell)| cell.split(',').map(move |name| (name, row)));
    let module = |name: &str| name.trim_matches([' ', '`', '/']).trim_end_matches(".rs").to_owned();
    names.map(|(name, row)| (module(name), row)).collect()
}

/// The first word of every path from the crate's root, in a file that is `depth` modules below it.
fn imports(source: &str, depth: usize) -> Vec<String> {
    let code: String = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    // An inline `mod tests` is one deeper, so `super` is followed only above it.
    let (outer, climb) = (code.split("mod tests {").next().unwrap(), "super::".repeat(depth));
    let paths = code.split("crate::").skip(1).chain(outer.split(&climb).skip(1));
    paths.flat_map(first_words).map(str::to_owned).collect()
}

/// `a` of `a::b`, and `a` and `d` of `{a::{b, c}, d}`.
fn first_words(path: &str) -> Vec<&str> {
    let word = |at: usize| {
        let rest = path[at..].trim_start();
        rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
    };
    if !path.starts_with('{') {
        return vec![word(0)];
    }
    let (mut words, mut depth) = (Vec::new(), 0);
    for (at, mark) in path.match_indices(['{', '}', ',']) {
        depth += i32::from(mark == "{") - i32::from(mark == "}");
        match depth {
            0 => break,
            1 if mark != "}" => words.push(word(at + 1)),
            _ => {}
        }
    }
    words
}

#[test]
fn a_module_imports_only_from_rows_above_its_own() {
    let (rows, src) = (rows(), repository().join("src"));
    let (mut upward, mut seen) = (Vec::new(), BTreeSet::new());
    for file in walkdir::WalkDir::new(&src).into_iter().flatten() {
        let name = file.path().strip_prefix(&src).unwrap().to_str().unwrap();
        let Some(path) = name.strip_suffix(".rs") else { continue };
        let modules: Vec<_> = path.trim_end_matches("/mod").split('/').collect();
        if ["lib", "main"].contains(&path) {
            continue;
        }
        let own = rows.get(modules[0]).unwrap_or_else(|| panic!("{name} is not in the table"));
        seen.insert(modules[0].to_owned());
        let source = std::fs::read_to_string(file.path()).unwrap();
        for import in imports(&source, modules.len()) {
            if import != modules[0] && rows.get(&import).is_some_and(|row| row >= own) {
                upward.push(format!("{name} imports {import}"));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
    assert!(rows.keys().eq(&seen), "the table names a module that is gone");
    // Sharing a row is what keeps the jobs from importing one another.
    assert_eq!([rows["tenant"], rows["volume"]], [rows["change"]; 2]);
}

#[test]
fn every_spelling_of_an_import_is_seen() {
    let source = "//! See [`crate::no`].\nuse crate::{a::{no, b}, c};\nuse super::no;\n\
                  use super::super::e;\nfn f() { crate::d::no() }";
    assert_eq!(imports(source, 2), ["a", "c", "d", "e"]);
}
