//! An export, damaged in every way: it verifies only if it still says the same.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use serde::Serialize;
use serde_json::{Value, json};

use super::{export, verify};
use crate::control::Link;
use crate::record::{Record, Signer, Statement, Subject};
use crate::store::Store;

#[derive(Serialize)]
struct Approval {
    allow: &'static str,
}

impl Statement for Approval {
    const KIND: &'static str = "approval";
}

static EXPORT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (store, dir) = Store::temporary();
    let key = dir.path().join("key");
    crate::process::files::create_once(&key, Signer::generate("me").unwrap().as_bytes()).unwrap();
    let signer = Signer::from_file(&key).unwrap();
    let bodies = [
        ("a", json!({"reason": "é\n\"", "counts": [1, -2, 0.5], "more": {"x": null}})),
        ("a", json!({"approval": signer.sign(Approval { allow: "destroy" }).unwrap()})),
        ("a", json!({})),
        ("b", json!({"n": 1})),
    ];
    for (name, body) in bodies {
        let (subject, event) = (Subject::new("test", name), json!({"kind": "noted", "body": body}));
        let append =
            store.write(move |tx| tx.append(&subject, tx.head(&subject)?.as_ref(), "me", &event));
        append.wait().unwrap();
    }
    let mut written = Vec::new();
    export(&Link::to(store), &signer, &mut written).unwrap();
    written
});

fn lines(export: &[u8]) -> Vec<&[u8]> {
    export.split_inclusive(|byte| *byte == b'\n').collect()
}

fn records(export: &[u8]) -> Vec<Record> {
    let mut all: Vec<Record> =
        lines(export).into_iter().filter_map(|line| serde_json::from_slice(line).ok()).collect();
    all.sort_by(|one, other| one.subject.cmp(&other.subject));
    all
}

fn check(damaged: &[u8]) -> Result<(), TestCaseError> {
    match verify(damaged, None) {
        Ok(verified) => {
            prop_assert_eq!((verified.records, verified.signatures), (4, 1));
            prop_assert_eq!(records(damaged), records(&EXPORT));
        }
        Err(error) => prop_assert_eq!(error.code(), "ledger_broken", "{}", error),
    }
    Ok(())
}

/// The JSON pointer of every value inside `value`.
fn places(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), it)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(n, it)| (n.to_string(), it)).collect()
        }
        _ => Vec::new(),
    };
    let below = children.into_iter().flat_map(|(key, it)| places(it, &format!("{at}/{key}")));
    below.chain([at.to_owned()]).collect()
}

fn odd_value() -> impl Strategy<Value = Value> {
    let edges = json!([
        null,
        [],
        {},
        "",
        0,
        -1,
        i64::MAX,
        i64::MIN,
        u64::MAX,
        1e308,
        "sha256:",
        "9999-12-31T23:59:59Z",
        "-009999-01-01T00:00:00Z"
    ]);
    prop_oneof![
        prop::sample::select(edges.as_array().unwrap().clone()),
        any::<String>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
    ]
}

proptest! {
    #[test]
    fn bytes_put_in_place_of_others(at: Index, cut in 0..4usize, put in prop::collection::vec(any::<u8>(), 0..4)) {
        let (mut damaged, at) = (EXPORT.clone(), at.index(EXPORT.len() - 4));
        damaged.splice(at..at + cut, put);
        check(&damaged)?;
    }

    #[test]
    fn lines_dropped_repeated_and_reordered(picks in prop::collection::vec(0..5usize, 0..8)) {
        check(&picks.into_iter().map(|n| lines(&EXPORT)[n]).collect::<Vec<_>>().concat())?;
    }

    #[test]
    fn a_value_replaced(line in 0..5usize, place: Index, odd in odd_value()) {
        let mut all = lines(&EXPORT);
        let mut value: Value = serde_json::from_slice(all[line]).unwrap();
        let place = place.get(&places(&value, "")).clone();
        *value.pointer_mut(&place).unwrap() = odd;
        let edited = format!("{value}\n");
        all[line] = edited.as_bytes();
        check(&all.concat())?;
    }

    #[test]
    fn an_export_cut_short_never_verifies(end: Index) {
        prop_assert!(verify(&EXPORT[..end.index(EXPORT.len() - 1)], None).is_err());
    }
}

#[test]
fn a_key_given_twice_and_endless_nesting_are_refused() {
    let text = String::from_utf8_lossy(&EXPORT);
    assert_eq!(verify(text.as_bytes(), None).unwrap().records, 4);
    let forged = text.replacen(r#""reason":"#, r#""reason":"forged","reason":"#, 1);
    assert!(verify(forged.as_bytes(), None).unwrap_err().to_string().contains("`reason` twice"));
    let deep = text.replacen("null}", &"[".repeat(100_000), 1);
    assert_eq!(verify(deep.as_bytes(), None).unwrap_err().code(), "ledger_broken");
}
