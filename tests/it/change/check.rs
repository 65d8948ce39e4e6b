//! `sprag check`, on plans that the real engines make here.

use serde_json::{Value, json};

use super::rig::Stack;
use crate::support::Sandbox;

const BASE: &str = r#"
    resource "terraform_data" "a" { input = 1 }
    resource "terraform_data" "b" {}"#;

fn plan_json(stack: &Stack, configuration: &str) -> String {
    stack.write("main.tf", configuration);
    stack.bare("plan -out plan");
    stack.bare("show -json plan").exits(0).stdout
}

#[test]
fn every_kind_of_plan_is_counted() {
    let renamed = BASE.replace("\"b\"", "\"c\"");
    let more = |block: &str| format!("{BASE}\n{block}");
    let cases = [
        (BASE.to_owned(), "0/0/0", true),
        (BASE.replace('1', "2"), "0/1/0", false),
        (BASE.replace("input", "triggers_replace"), "1/0/1", false),
        (renamed.clone(), "1/0/1", false),
        (more("output \"o\" { value = 1 }"), "0/0/0", false),
        (
            format!("{renamed}\nmoved {{\n from = terraform_data.b\n to = terraform_data.c\n}}"),
            "0/0/0,move=1",
            false,
        ),
        (
            format!(
                "{renamed}\nremoved {{\n from = terraform_data.b\n lifecycle {{ destroy = false }}\n}}"
            ),
            "1/0/0,forget=1",
            false,
        ),
        (
            more(
                "resource \"terraform_data\" \"c\" {}\nimport {\n to = terraform_data.c\n id = \"x\"\n}",
            ),
            "0/0/0,import=1",
            false,
        ),
    ];
    for engine in ["tofu", "terraform"] {
        let stack = Stack::on(engine);
        stack.write("main.tf", BASE);
        stack.bare("apply -auto-approve").exits(0);
        for (configuration, counts, empty) in &cases {
            stack.write("plan.json", plan_json(&stack, configuration));
            assert_eq!(
                stack.json(0, &format!("check plan.json --expect {counts}"))["empty"],
                *empty,
                "{configuration}"
            );
            let unstated = counts.split(',').next().unwrap();
            stack
                .run(&format!("check plan.json --expect {unstated}"))
                .exits(if counts.contains(',') { 3 } else { 0 });
        }
    }
}

#[test]
fn a_plan_reads_the_same_however_it_was_saved_and_all_else_names_its_cause() {
    let stack = Stack::on("tofu");
    let plan = plan_json(&stack, BASE);
    let check = |code, content: &[u8]| stack.write("file", content).json(code, "check file");
    let clean = check(0, plan.as_bytes());
    let windows = format!("\u{feff}{:#}\n", serde_json::from_str::<Value>(&plan).unwrap())
        .replace('\n', "\r\n");
    assert_eq!(check(0, windows.as_bytes()), clean);
    assert_eq!(check(0, &Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes))), clean);
    assert_eq!(check(0, plan.replacen('{', r#"{"new":[{}],"#, 1).as_bytes()), clean);
    assert_eq!(check(0, plan.repeat(3).as_bytes())["counts"]["add"], 6);

    stack.bare("apply -auto-approve").exits(0);
    let guarded = r#"resource "terraform_data" "a" {
        triggers_replace = 1
        lifecycle { prevent_destroy = true }
    }"#;
    for (code, content, cause) in [
        (1, stack.bare("show -json").stdout, "state document"),
        (1, stack.read("terraform.tfstate"), "state document"),
        (1, stack.bare("plan -json").stdout, "event stream"),
        (1, format!("[command]tofu show -json\n{plan}"), "text stands before"),
        (1, format!("{plan}::debug::done"), "other text follows"),
        (1, plan[..plan.len() / 2].into(), "cut off"),
        (1, String::new(), "empty"),
        (1, plan.replace(r#""format_version":"1"#, r#""format_version":"2"#), "format version"),
        (3, plan.replace("\"create\"", "\"transmute\""), "unknown action"),
        (3, plan_json(&stack, guarded), "errored"),
    ] {
        let error = &check(code, content.as_bytes())["error"];
        assert!(error["message"].as_str().unwrap().contains(cause), "{cause}: {error}");
    }
    stack.run("check plan").exits(1).says("binary plan file");
    std::fs::File::create(stack.dir.join("huge")).unwrap().set_len(3 << 30).unwrap();
    stack.run("check huge").exits(1).says("over the limit");
    assert!(!stack.home().exists(), "it needs no store");
}

#[test]
fn markdown_fits_a_comment_and_keeps_addresses_as_text() {
    let change =
        |address: String, action| json!({ "address": address, "change": { "actions": [action] } });
    let hostile = "a.b[\"`|<img src=x>\u{1b}[2J\n# [l](u)\"]";
    let mut changes = Vec::from_iter((0..20_000).map(|n| change(format!("a.é[{n}]"), "create")));
    changes.push(change(hostile.into(), "delete"));
    let user = Sandbox::new();
    user.write(
        "plan.json",
        json!({ "format_version": "1.2", "resource_changes": changes }).to_string(),
    );

    let comment = user.run("check plan.json --format markdown").exits(0).stdout;
    assert!(comment.chars().count() <= 65_536);
    let listed: Vec<_> = comment.lines().filter(|line| line.starts_with("- **")).collect();
    assert!(
        listed[0].starts_with("- **destroy** <code>")
            && !listed[0].contains(['`', '|', '[', '\u{1b}']),
        "{}",
        listed[0]
    );
    assert!(
        !comment.contains("<img")
            && comment.contains(&format!("{} more resources", 20_001 - listed.len()))
    );
    let text = user.run("check plan.json --protect a.b").exits(3).all();
    assert!(!text.contains('\u{1b}') && !text.contains("\n# "), "{text}");
}
