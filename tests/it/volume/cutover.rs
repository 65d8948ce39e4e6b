//! Intents, cutovers across nodes, and the proof in an export.

use serde_json::json;

use super::rig::{Rig, history};
use crate::support::Sandbox;
use crate::support::server::Server;

#[test]
fn the_set_changes_by_compare_and_swap_and_a_repeat_is_a_replay() {
    let rig = Rig::new();
    let first = rig.prepare("db --cutover c --revision 0").exits(0).json();
    assert_eq!((&first["replayed"], &first["revision"]), (&json!(false), &json!(1)));
    rig.prepare("logs --cutover c --revision 0").exits(3).says("stale_revision");
    rig.prepare("logs --cutover c --revision 1").exits(0);
    let again = rig.prepare("db --cutover c --revision 0").exits(0).json();
    assert_eq!((&again["replayed"], &again["intent"]), (&json!(true), &first["intent"]));

    let set = rig.node.json(0, "cutover show c");
    assert_eq!((&set["revision"], set["volumes"].as_array().unwrap().len()), (&json!(2), 2));
    let moved = rig.prepare("logs --cutover d").exits(0).json();
    assert_eq!(moved["intent"]["previous"]["generation"], 1);
    let after = rig.node.json(0, "cutover show c");
    assert_eq!(after["handoffs"], json!({"db": set["handoffs"]["db"]}));

    rig.run("hold").exits(0);
    assert_eq!(rig.prepare("db --cutover c").exits(0).json()["replayed"], true);
    rig.prepare("db --cutover d").exits(3).says("sprag volume abort db");
    rig.run("withdraw").exits(3);
    rig.node.run("volume withdraw logs").exits(0);
    rig.node.run("volume hold logs").exits(3);
    assert_eq!(rig.node.json(0, "volume list --phase held")["volumes"][0]["volume"], "db");
    rig.node.run("cutover list").exits(0).says("prepared");
}

#[test]
fn bad_input_is_refused_and_records_nothing() {
    let rig = Rig::new();
    rig.node.write("file", "");
    std::os::unix::fs::symlink(&rig.source, rig.node.dir.join("link")).unwrap();
    for (arguments, code, why) in [
        ("db --source ../srv --mount data", 1, "not absolute"),
        ("db --source ../srv --mount /a/../b", 1, "not normalised"),
        ("db --source ../srv --mount /run", 1, "/run/secrets"),
        ("db --source absent --mount /data", 1, "No such file"),
        ("db --source file --mount /data", 3, "not a directory"),
        ("db --source link/ --mount /data", 3, "symbolic link"),
        ("../db --source ../srv --mount /data", 1, "a name has"),
    ] {
        rig.node.run(&format!("volume prepare {arguments} --service s")).exits(code).says(why);
    }
    assert_eq!(rig.node.json(0, "volume list"), json!({"volumes": []}));
    rig.run("hold").exits(1).says("there is no volume db");
}

#[test]
fn two_nodes_move_through_one_cutover_on_one_server() {
    let server = Server::start();
    let operator = server.connect(&Sandbox::new(), "operator");
    let [a, b] = ["a", "b"]
        .map(|node| Rig::on(server.connect(&Sandbox::new(), &format!("node --node {node}"))));
    a.prepare("db --node a --cutover spring").exits(3);
    operator.run(&a.prepare_arguments("db --node a --cutover spring")).exits(0);
    operator.run(&b.prepare_arguments("logs --node b --cutover spring")).exits(0);
    let advance = |options: &str| operator.run(&format!("cutover advance spring {options}"));

    for command in ["hold db", "hold db --node a", "adopt db", "abort db", "show db"] {
        assert_eq!(b.node.json(3, &format!("volume {command}"))["error"]["code"], "other_node");
    }
    operator.run("volume hold db").exits(3).says("the volume is on a");
    assert_eq!(b.node.json(0, "volume list")["volumes"].as_array().unwrap().len(), 1);
    a.assert_as_it_was();

    a.run("hold").exits(0);
    advance("").exits(3).says("logs is prepared");
    b.node.run("volume hold logs").exits(0);
    b.node.run("cutover advance spring").exits(3);
    advance("--to adopted").exits(3).says("no phase can be skipped");
    advance("--to held --revision 1").exits(3).says("revision 2");
    advance("--to held").exits(0);
    advance("--to held").exits(0);
    advance("--to prepared").exits(3).says("forward only");
    operator.run(&b.prepare_arguments("late --node b --cutover spring")).exits(3);
    operator.run("volume abort db").exits(3).says("node a");

    a.run("adopt").exits(0);
    advance("").exits(3).says("sprag volume adopt logs");
    b.node.run("volume adopt logs").exits(0);
    advance("").exits(0).says("spring is adopted");
    advance("").exits(0).says("spring is complete");
    b.node.run("volume attach db -- true").exits(3);
    a.node.run("volume attach db -- true").exits(0);
    a.assert_fenced();
    b.assert_fenced();
}

#[test]
fn the_export_proves_the_handoff_offline() {
    let rig = Rig::after(&["hold"]);
    let auditor = Sandbox::new();
    let export = || rig.node.run("ledger export").exits(0).stdout;
    auditor.write("ledger.jsonl", export()).run("volume verify db ledger.jsonl").exits(3);

    rig.run("adopt").exits(0);
    assert_eq!(history(&rig.node, "db"), ["prepared", "held", "granted", "adopted"]);
    auditor.write("ledger.jsonl", export());
    assert_eq!(auditor.json(0, "ledger verify ledger.jsonl")["signatures"], 3);
    let proof = auditor.json(0, "volume verify db ledger.jsonl");
    assert_eq!(proof["claim"]["directory"]["inode"], rig.before[0].1[0].to_string());
    assert!(!auditor.home().exists());

    auditor.write("ledger.jsonl", export().replace("\"pg\"", "\"other\""));
    auditor.run("volume verify db ledger.jsonl").exits(3).says("was edited");
}
