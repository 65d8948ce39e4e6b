//! Expectations, gates, rulings and freezes.

use serde_json::{Value, json};

use super::everywhere;
use super::rig::{Stack, id};
use crate::support::{Outcome, tool};

everywhere!(
    an_expectation_stands_until_a_change_meets_it,
    gates_and_rulings_stand_before_every_claim
);

fn an_expectation_stands_until_a_change_meets_it(stack: &Stack) {
    let pair = |a, b| {
        format!(
            "resource \"terraform_data\" \"{a}\" {{}}\nresource \"terraform_data\" \"{b}\" {{}}"
        )
    };
    stack
        .write("main.tf", pair("a", "b"))
        .run("plan --expect 1/0/0")
        .exits(3)
        .says("the plan reads 2/0/0");
    let [first, again] = [(); 2].map(|()| stack.plan("--expect 2/0/0"));
    assert_eq!(stack.json(0, &format!("diff {first} {again}"))["identical"], true);
    stack.run(&format!("expect --from {first} --why 'Reviewed on Monday'")).exits(0);

    let stopped = stack.write("main.tf", pair("a", "c")).json(3, "apply --yes");
    assert_eq!(
        stopped["findings"][0]["details"],
        json!(["- create terraform_data.b", "+ create terraform_data.c"])
    );
    stack.refuses(3, "stopped", &format!("approve {}", id(&stopped)));
    stack.run(&format!("diff {first} {}", id(&stopped))).exits(0).says("+ create terraform_data.c");

    stack.write("main.tf", pair("a", "b")).run("freeze --why 'Year-end close'").exits(0);
    assert!(stack.refuses(3, "frozen", "apply --yes").contains("Year-end close"));
    stack.run("thaw").exits(0);
    stack.verified("apply --yes");
    assert_eq!(stack.json(0, "expect")["expectation"], Value::Null);

    // One that comes after the plan holds too, and surgery neither meets nor clears it.
    let destroy = stack.plan("-destroy");
    stack.run("expect 0/0/1 --why 'Only one'").exits(0);
    stack.refuses(3, "stopped", &format!("apply {destroy} --yes --allow destroy"));
    stack.verified("state rm terraform_data.a --yes --allow forget");
    stack.run("plan").exits(3);
    stack.run("expect --clear --why 'Not any more'").exits(0);
    stack.run("plan").exits(0);
    stack.run("log").exits(0).says("expectation cleared: Not any more");
}

fn gates_and_rulings_stand_before_every_claim(stack: &Stack) {
    let gates = r#"gate = [
        { name = "go", owner = "operator", ruling = true, after = ["idle"] },
        { name = "idle", when = "pre-apply", run = "echo looked >>looks; cat idle" },
    ]"#;
    let statuses = || {
        Vec::from_iter(
            stack.json(0, "gate list")["gates"]
                .as_array()
                .unwrap()
                .iter()
                .map(|g| g["status"].clone()),
        )
    };
    stack.write("sprag.toml", gates);
    let id = stack.chain(1).plan("");
    assert_eq!(statuses(), ["open", "blocked"]);
    stack.refuses(3, "gate_failed", "apply --yes");
    stack.refuses(3, "gate_blocked", "gate rule go --decision Early");
    stack.write("idle", "0 connections");
    stack.refuses(3, "gate_open", "apply");

    let decision = "Go: `all` \"quiet\" | $(so far)\n\u{1b}[31mé";
    let ruled = stack.command("--json gate rule go --decision").arg(decision).output().unwrap();
    assert_eq!(Outcome::from(ruled).exits(0).json()["gates"][1]["decision"], decision);
    assert!(!stack.run("gate list").stdout.contains('\u{1b}'));
    assert_eq!(statuses(), ["passed", "closed"]);
    std::fs::remove_file(stack.dir.join("idle")).unwrap();
    stack.refuses(3, "gate_failed", "apply");
    stack.write("idle", "0 connections").run("show").exits(0).says("│ 0 connections");
    stack.verified(&format!("apply {id}"));
    assert_eq!((stack.read("looks").lines().count(), stack.effects().len()), (5, 1));

    stack.chain(2).refuses(3, "gate_open", "apply --yes");
    stack.run("gate rule go --decision Again").exits(0);
    stack.write("sprag.toml", gates.replace("operator", "manager"));
    stack.refuses(3, "gate_open", "apply --yes");
}

#[test]
fn conftest_plugs_in_unchanged() {
    let stack = Stack::on("tofu");
    let policy = "package main\ndeny contains \"too many\" if count(input.resource_changes) > 1";
    let gate = format!(
        "[[gate]]\nname = 'policy'\nwhen = 'plan'\nrun = '{} test \"$SPRAG_PLAN_JSON\"'",
        tool("conftest").display()
    );
    stack.write("policy/main.rego", policy).write("sprag.toml", gate);
    stack.chain(2).run("apply --yes").exits(3).says("too many").says("gate `policy` failed");
    stack.chain(1).verified("apply --yes");
}

#[test]
fn settings_saved_on_windows_give_the_same_seal() {
    let stack = Stack::on("tofu");
    let clean =
        "protect = ['*.é']\n[[gate]]\nname = 'a'\nwhen = 'pre-apply'\nrun = '''\ntrue\ntrue\n'''\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (length, saved) in [(1, windows.into_bytes()), (2, utf16)] {
        stack.write("sprag.toml", clean);
        let id = stack.chain(length).plan("");
        stack.write("sprag.toml", saved);
        stack.verified(&format!("apply {id} --yes"));
    }
}
