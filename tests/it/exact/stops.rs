//! Applies that end early, other than by the death of everything.

use serde_json::{Value, json};

use super::rig::{Rig, in_doubt, two_objects};
use crate::support::{Running, wait_until};

/// The engine outlives its victim and saves all the rest itself, so there is nothing to repair.
fn takes_only_the_running_call_with_it(victim: &str) {
    let rig = Rig::new("tofu", &two_objects());
    let mut apply = rig.apply_until(&["POST last"], || true);
    rig.kill_named(|pid, name| name == victim && pid.as_raw_pid() != apply.id() as i32);
    assert_eq!(apply.wait().unwrap().code(), Some(5));
    let found = rig.user.json(5, "recover");
    assert_eq!((&found["mends"], &found["attempt"]), (&Value::Null, &json!(2)));
    assert_eq!(in_doubt(&found), ["restapi_object.last"]);
    rig.assert_kept("first");
}

#[test]
fn a_supervisor_that_dies_takes_only_the_running_call_with_it() {
    takes_only_the_running_call_with_it("sprag");
}

#[test]
fn a_provider_that_dies_takes_only_the_running_call_with_it() {
    takes_only_the_running_call_with_it("terraform-provi");
}

#[test]
fn a_cancel_lets_the_running_call_finish_and_the_engine_save_its_state() {
    let rig = Rig::new("terraform", &two_objects());
    let mut apply = rig.apply_until(&["POST last"], || true);
    let _cancel = Running(rig.user.spawn("cancel"));
    wait_until("the engine is told", || rig.user.read("../apply.log").contains("Stopping:"));
    rig.cloud.hold(&[]);
    apply.wait().unwrap();
    ["first", "last"].into_iter().for_each(|name| rig.assert_kept(name));
}

#[test]
fn a_cancel_ends_the_wait_for_a_dead_engines_calls() {
    let rig = Rig::new("tofu", &two_objects());
    let mut apply = rig.apply_until(&["POST last"], || true);
    rig.kill_engine();
    rig.user.run("cancel");
    assert_eq!(apply.wait().unwrap().code(), Some(5));
    assert_eq!(in_doubt(&rig.user.json(0, "show")), ["restapi_object.last"]);
}
