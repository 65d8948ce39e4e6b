//! SIGKILL at random moments of applies at parallelism 10, judged by what reached the cloud.
//!
//! `SPRAG_SEED` repeats the choices of a run, and `SPRAG_CAMPAIGN=full` makes it 50 kills an engine.

use std::time::Duration;

use serde_json::Value;

use super::rig::{REST, Rig, in_doubt, object};
use crate::support::{seeded, wait_until};

on_both_engines!(every_answered_call_is_restored_at_its_address);

const PAIRS: usize = 15;

/// Secrets that look alike, each handed to an object whose plan shows nothing of it. In two
/// waves, so that kills meet both kinds at every stage.
fn configuration() -> String {
    let chain = |link: usize| {
        let after =
            link.checked_sub(1).map(|last| format!("depends_on = [restapi_object.o{last}]"));
        let data = format!(
            r#"name = "o{link}[${{count.index}}]", secret = random_id.s{link}[count.index].hex"#
        );
        let secrets = format!(
            "resource \"random_id\" \"s{link}\" {{\n count = {PAIRS}\n byte_length = 8\n {}\n}}\n",
            after.unwrap_or_default()
        );
        secrets + &object(&format!("o{link}"), &data, &format!("count = {PAIRS}"))
    };
    // Never answered, so that no apply ends before its kill.
    let last = object("last", r#"name = "last""#, "depends_on = [restapi_object.o1]");
    format!("{REST}{}{}{last}", chain(0), chain(1))
}

fn every_answered_call_is_restored_at_its_address(engine: &str) {
    let (mut random, length) = seeded();
    let (mut restored, mut doubted) = (0, 0);
    for round in 0..length.max(2) {
        let rig = Rig::new(engine, &configuration());
        rig.cloud.hold(&["POST last"]);
        let (mut apply, progress) = (rig.start_apply(), random.usize(1..4 * PAIRS));
        wait_until("the apply is that far", || rig.events("apply_complete").len() >= progress);
        std::thread::sleep(Duration::from_micros(random.u64(..15_000)));
        let only_the_engine = round % 3 == 1;
        if only_the_engine {
            rig.kill_engine();
            rig.cloud.hold(&[]);
            assert_eq!(apply.wait().unwrap().code(), Some(5));
        } else {
            rig.kill_everything(apply);
        }

        let completed = rig.events("apply_complete");
        let doubts = in_doubt(&rig.repair(""));
        assert!(doubts.len() <= if only_the_engine { 0 } else { 10 }, "{doubts:?}");
        let state = rig.cloud.instances();
        assert!(completed.iter().all(|address| state.contains_key(address)), "{completed:?}");
        let objects = rig.cloud.world().objects.clone();
        objects.values().for_each(|object| judge(object, &state, &doubts));
        let kept = state.iter().filter(|(address, _)| address.starts_with("restapi"));
        assert!(
            kept.map(|(_, kept)| &kept["attributes"]["id"])
                .all(|id| objects.contains_key(id.as_str().unwrap()))
        );
        (restored, doubted) = (restored + state.len(), doubted + doubts.len());
    }
    println!("{} kills: {restored} resources restored, {doubted} named in doubt", length.max(2));
}

fn judge(object: &Value, state: &std::collections::BTreeMap<String, Value>, doubts: &[String]) {
    let name = object["name"].as_str().unwrap();
    let address = format!("restapi_object.{name}");
    match state.get(&address) {
        Some(instance) => assert_eq!(instance["attributes"]["id"], object["id"], "{address}"),
        None => assert!(doubts.contains(&address), "{address} is silently lost"),
    }
    if let Some(pair) = name.strip_prefix('o') {
        assert_eq!(state[&format!("random_id.s{pair}")]["attributes"]["hex"], object["secret"]);
    }
}
