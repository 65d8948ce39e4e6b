//! What every database under the store must do.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::*;
use crate::record::{Duration, Subject};

fn event(n: i64) -> Value {
    json!({"kind": "counted", "body": {"n": n}})
}

fn subject() -> Subject {
    Subject::new("test", "a")
}

#[test]
fn appending_is_a_compare_and_swap_and_a_repeat_is_a_replay() {
    let (store, _dir) = Store::temporary();
    let append = |n| store.write(move |tx| tx.append(&subject(), None, "me", &event(n))).wait();
    let first = append(1).unwrap();
    assert_eq!(append(1).unwrap(), first);
    assert_eq!(append(2).unwrap_err().code(), "conflict");
    assert_eq!(store.read(|tx| tx.resolve(&first.reference())).unwrap(), first);
}

#[test]
fn a_failed_write_leaves_nothing_and_spares_its_group() {
    let (store, _dir) = Store::temporary();
    let queued: Vec<_> = (0..100)
        .map(|n| {
            store.write(move |tx| {
                tx.append(&subject(), tx.head(&subject())?.as_ref(), "me", &event(n))?;
                if n % 2 == 0 { Ok(()) } else { Err(Error::refused("odd", "odd")) }
            })
        })
        .collect();
    assert_eq!(queued.into_iter().filter_map(|write| write.wait().ok()).count(), 50);
    let records = store.read(|tx| tx.records(&subject(), 0, 1000)).unwrap();
    let kept: Vec<i64> = records.iter().map(|record| record.body["n"].as_i64().unwrap()).collect();
    assert_eq!(kept, (0..100).step_by(2).collect::<Vec<_>>());
}

#[test]
fn time_does_not_step_back() {
    let (store, _dir) = Store::temporary();
    let later = crate::record::Timestamp::now() + Duration::hours(1);
    store.write(move |tx| tx.set_meta("clock", &later)).wait().unwrap();
    assert_eq!(store.write(|tx| Ok(tx.now())).wait().unwrap(), later);
}

#[derive(Serialize, Deserialize)]
struct Item(i64);

impl Projection for Item {
    const KIND: &'static str = "item";
    fn name(&self) -> String {
        format!("n{}", self.0)
    }
    fn state(&self) -> String {
        (self.0 % 2).to_string()
    }
    fn position(&self) -> i64 {
        self.0 / 4
    }
}

#[test]
fn pages_cover_a_list_once() {
    let (store, _dir) = Store::temporary();
    store.write(|tx| (0..10).try_for_each(|n| tx.put(&Item(n)))).wait().unwrap();
    let odd = Page::collect(|after| {
        let select = Select {
            state: Some("1"),
            descending: true,
            after: after.as_deref(),
            limit: Some(2),
            parent: None,
        };
        store.read(|tx| tx.list::<Item>(select))
    });
    assert_eq!(odd.unwrap().iter().map(|item| item.0).collect::<Vec<_>>(), [9, 7, 5, 3, 1]);
}
