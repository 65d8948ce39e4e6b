//! Each of the three parties, cut off at each of its steps.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::rig::{Rig, history, wait_until_gone};
use crate::support::server::Server;
use crate::support::{Running, Sandbox};

const HOLD: [&str; 5] =
    ["hold-journalled", "hold-staged", "hold-moved", "hold-durable", "hold-recorded"];
const PROVIDER: [&str; 3] = ["provider-started", "provider-proved", "provider-committed"];
const BEFORE_CONSUMING: [&str; 3] = ["adopt-granted", "adopt-claimed", "adopt-confirmed"];
const AFTER_CONSUMING: [&str; 2] = ["adopt-consumed", "adopt-reported"];
const ABORT: [&str; 5] =
    ["abort-cancelled", "abort-unclaimed", "abort-moved", "abort-returned", "abort-recorded"];

#[track_caller]
fn assert_one_claim(rig: &Rig, reader: &Sandbox) {
    rig.assert_fenced();
    rig.node.run("volume attach db -- true").exits(0);
    let mut history = history(reader, "db");
    history.retain(|kind| kind != "granted");
    assert_eq!(history, ["prepared", "held", "adopted"]);
}

fn on_server() -> (Server, Rig) {
    let server = Server::start();
    let rig = Rig::on(server.connect(&Sandbox::new(), "node --node a"));
    server.host.run(&rig.prepare_arguments("db --node a")).exits(0);
    (server, rig)
}

#[test]
fn a_killed_hold_is_finished_by_running_it_again() {
    for point in HOLD {
        let rig = Rig::after(&[]);
        rig.stop_at("hold", point).then(Signal::KILL);
        rig.run("hold").exits(0);
        rig.run("adopt").exits(0);
        assert_one_claim(&rig, &rig.node);
    }
}

#[test]
fn a_killed_node_or_provider_is_made_good_by_the_next_adopt() {
    for point in [&PROVIDER[..], &BEFORE_CONSUMING, &AFTER_CONSUMING].concat() {
        let rig = Rig::after(&["hold"]);
        assert_ne!(rig.stop_at("adopt", point).then(Signal::KILL).code, Some(0));
        let reported = point == "adopt-reported";
        assert_eq!(rig.show()["adoption_in_doubt"], !reported, "{point}");
        rig.node.run("volume attach db -- true").exits(if reported { 0 } else { 3 });
        if AFTER_CONSUMING.contains(&point) {
            rig.run("abort").exits(3);
        }
        let status = if reported { "replay" } else { "accepted" };
        assert_eq!(rig.node.json(0, "volume adopt db")["status"], status, "{point}");
        assert_one_claim(&rig, &rig.node);
    }
}

#[test]
fn whatever_was_killed_before_the_fence_was_consumed_can_be_aborted() {
    let rig = Rig::after(&[]);
    for point in [&HOLD[..], &PROVIDER, &BEFORE_CONSUMING, &ABORT].concat() {
        let command = point.split('-').next().unwrap().replace("provider", "adopt");
        if command != "hold" {
            rig.run("hold").exits(0);
        }
        rig.stop_at(&command, point).then(Signal::KILL);
        if command == "abort" {
            rig.run("adopt").exits(3).says("sprag volume abort db");
        }
        rig.run("abort").exits(0);
        rig.assert_as_it_was();
    }
    rig.run("hold").exits(0);
    rig.run("adopt").exits(0);
    assert_eq!(history(&rig.node, "db").iter().filter(|kind| *kind == "adopted").count(), 1);
}

#[test]
fn a_provider_that_outlives_its_node_cannot_undo_an_abort() {
    for point in ["provider-started", "provider-proved"] {
        let rig = Rig::after(&["hold"]);
        let mut adopt = rig.stop_at("adopt", point);
        // Without a member whose parent lives, the kernel would hang up on the stopped provider.
        let mut anchor = rig.node.program("cat");
        anchor.process_group(adopt.group.pid().as_raw_nonzero().get());
        let _anchor = Running(anchor.stdin(Stdio::piped()).spawn().unwrap());
        kill_process(adopt.group.pid(), Signal::KILL).unwrap();
        adopt.group.child().wait().unwrap();

        // It has the lock from the moment it begins its proof.
        rig.run("abort").exits(if point == "provider-proved" { 4 } else { 0 });
        kill_process(adopt.pid, Signal::CONT).unwrap();
        wait_until_gone(adopt.pid);
        rig.run("abort").exits(0);
        rig.assert_as_it_was();
        rig.run("hold").exits(0);
        rig.run("adopt").exits(0);
    }
}

#[test]
fn a_controller_that_is_killed_at_any_step_loses_nothing() {
    let adopt = [&BEFORE_CONSUMING[..], &AFTER_CONSUMING].concat();
    for point in [&["hold-durable"][..], &adopt].concat() {
        let (mut server, rig) = on_server();
        let command = point.split('-').next().unwrap();
        if command == "adopt" {
            rig.run("hold").exits(0);
        }
        let stopped = rig.stop_at(command, point);
        server.kill();
        kill_process(stopped.pid, Signal::CONT).unwrap();
        server.restart();
        stopped.group.finish();
        rig.run("adopt").exits(0);
        assert_one_claim(&rig, &server.host);
    }
}

#[test]
fn an_adopted_volume_attaches_while_the_server_is_away() {
    let (mut server, rig) = on_server();
    rig.run("hold").exits(0);
    rig.run("adopt").exits(0);
    server.kill();
    rig.node.run("volume attach db -- true").exits(0);
}

#[test]
fn a_grant_that_goes_stale_leaves_the_hold_and_the_next_adopt_finishes() {
    let (server, rig) = on_server();
    rig.run("hold").exits(0);
    let fence = rig.show()["fence"].clone();
    let adopt = rig.stop_at("adopt", "adopt-claimed");
    ureq::post(format!("{}/v1/volumes/session", server.url()))
        .config()
        .proxy(None)
        .build()
        .header("Authorization", format!("Bearer {}", server.token("node --node a")))
        .send_json(json!({"volume": "db", "otherwise": "a"}))
        .unwrap();
    adopt.then(Signal::CONT).exits(3).says("stale");

    let shown = rig.show();
    assert_eq!((&shown["phase"], &shown["fence"]), (&json!("held"), &fence));
    rig.run("adopt").exits(0);
    assert_one_claim(&rig, &server.host);
}

#[test]
fn a_store_that_has_forgotten_the_handoff_learns_the_same_claim() {
    let rig = Rig::after(&[]);
    let store = || rusqlite::Connection::open(rig.node.home().join("store.db")).unwrap();
    let backup = rig.node.outside("backup.db");
    store().backup("main", &backup, None::<fn(_)>).unwrap();
    rig.run("hold").exits(0);
    let claim = rig.node.json(0, "volume adopt db")["claim"].clone();

    store().restore("main", &backup, None::<fn(_)>).unwrap();
    assert_eq!(rig.show()["phase"], "prepared");
    rig.run("abort").exits(3);
    assert_eq!(rig.node.json(0, "volume adopt db")["claim"], claim);
    assert_one_claim(&rig, &rig.node);
}
