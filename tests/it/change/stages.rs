//! `sprag run`

use serde_json::Value;

use super::everywhere;
use super::rig::{Stack, finish};
use crate::support::wait_until;

everywhere!(stages_run_in_order_and_resume);

fn states(report: &Value) -> Vec<&str> {
    report["stages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stage| stage["state"].as_str().unwrap())
        .collect()
}

fn stages_run_in_order_and_resume(stack: &Stack) {
    let one = stack.chain(1).read("main.tf");
    for name in ["apps/a", "apps/b"] {
        stack.write(format!("{name}/main.tf"), one.replace("sh r0", &format!("sh {}", &name[5..])));
    }
    let stages = r#"
        stage = [
            { name = "rest", after = ["apps"], gates = ["go"] },
            { name = "apps", dir = "apps/*", after = ["base"] },
            { name = "base", args = ["-target=terraform_data.r0"] },
        ]
        gate = [{ name = "go", ruling = true }]"#;
    stack.chain(2).write("sprag.toml", stages).write("apps/notes/README", "");
    assert_eq!(states(&stack.json(3, "run")), ["sealed", "waiting", "waiting", "waiting"]);

    stack.make("hold", "a", true).make("hold", "b", true);
    let run = stack.spawn("--json run --yes");
    wait_until("both apps are inside their effects at once", || stack.effects().len() == 3);
    stack.make("hold", "a", false).make("hold", "b", false);
    assert_eq!(
        states(&finish(run).exits(3).json()),
        ["verified", "verified", "verified", "approved"]
    );

    stack.run("gate rule go --decision Go").exits(0);
    let resumed = stack.run("--json run").exits(0);
    assert!(!resumed.stderr.contains("Planning"), "{}", resumed.stderr);
    assert_eq!(states(&resumed.json()), ["verified"; 4]);
    assert_eq!(states(&stack.json(0, "run --yes")), ["empty"; 4]);
    let effects = stack.effects();
    assert_eq!((effects.len(), &*effects[0], &*effects[3]), (4, "r0", "r1"));
    assert_eq!(stack.json(0, "drift --all")["stacks"].as_array().unwrap().len(), 4);
}

#[test]
fn a_stage_without_a_receipt_holds_back_the_next_however_empty_its_plan() {
    let stack = Stack::on("tofu");
    let stages = r#"
        [[stage]]
        name = "first"
        args = ["-target=terraform_data.r0"]
        gate = [{ name = "serves", when = "readback", run = "test -e up" }]
        [[stage]]
        name = "second"
        after = ["first"]"#;
    stack.chain(2).write("sprag.toml", stages);
    for _ in 0..2 {
        assert_eq!(states(&stack.json(5, "run --yes")), ["unconverged", "waiting"]);
    }
    assert_eq!(states(&stack.write("up", "").json(0, "run --yes")), ["verified"; 2]);
}
