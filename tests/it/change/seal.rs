//! Whatever moves after sealing is refused by its name.

use super::backends::HttpBackend;
use super::everywhere;
use super::rig::Stack;

everywhere!(what_moved_is_named, a_plan_does_not_outlive_its_state_or_its_time);

fn what_moved_is_named(stack: &Stack) {
    stack.chain(1).write("module/main.tf", "").write("terraform.tfvars", "a = 1");
    stack.write(
        "more.tf",
        "variable \"a\" {}\nvariable \"b\" {}\nmodule \"m\" { source = \"./module\" }",
    );
    stack.write("sprag.toml", "bind_env = ['MY_*']\nunbind_env = ['AWS_REGION']");
    let planner = stack.with("PGDATABASE", "one").with("TF_VAR_b", "1");
    let id = planner.plan("");
    planner.run("approve").exits(0);
    let applier = stack.with("PGDATABASE", "one");
    let names = |applier: &Stack, arguments: &str, name: &str| {
        let message = applier.refuses(3, "seal_broken", &format!("apply {id} {arguments}"));
        assert!(message.contains(name), "{message}");
    };

    let other_engine =
        crate::support::tool(if stack.engine == "tofu" { "terraform" } else { "tofu" });
    names(&applier.with("SPRAG_ENGINE", other_engine), "", "the engine");
    names(&applier, "-var a=2", "the arguments");
    names(stack, "", "PGDATABASE");
    for (variable, value) in [
        ("PGDATABASE", "two"),
        ("MY_SITE", "b"),
        ("TF_VAR_b", "2"),
        ("TF_CLI_ARGS_plan", "-destroy"),
    ] {
        names(&applier.with(variable, value), "", variable);
    }
    names(&applier.with("TF_WORKSPACE", "prod"), "", "the workspace");
    names(&applier.checkout("other"), "", "the state's location");
    for (file, more, name) in [
        ("main.tf", "\n# edited", "main.tf"),
        ("module/main.tf", "# edited", "module/main.tf"),
        ("terraform.tfvars", "0", "terraform.tfvars"),
        ("sprag.toml", "\n[[gate]]\nname = 'new'\nruling = true", "the gate `new`"),
    ] {
        let sealed = stack.read(file);
        stack.write(file, sealed.clone() + more);
        names(&applier, "", name);
        stack.write(file, sealed);
    }

    assert!(stack.effects().is_empty());
    let applier =
        applier.with("AWS_REGION", "x").with("AWS_PROFILE", "applier").with("PGPASSWORD", "other");
    applier
        .with("TF_CLI_ARGS_apply", "-parallelism=2")
        .verified(&format!("apply {id} -lock-timeout=1s"));
}

fn a_plan_does_not_outlive_its_state_or_its_time(stack: &Stack) {
    let (backend, other) = (HttpBackend::start(), HttpBackend::start());
    let stack = backend.holding(stack.chain(1));
    let apply = |id: &str| format!("apply {id} --yes");
    let id = stack.plan("");
    assert!(
        stack
            .with("TF_HTTP_ADDRESS", &other.url)
            .refuses(3, "seal_broken", &apply(&id))
            .contains("TF_HTTP_ADDRESS")
    );
    stack.bare("apply -auto-approve").exits(0);
    assert!(stack.refuses(3, "stale_plan", &apply(&id)).contains("the state has moved"));

    let id = stack.chain(2).plan("");
    let edited = String::from_utf8_lossy(&backend.stored().state).replace("\"r0\"", "\"renamed\"");
    let sound = std::mem::replace(&mut backend.stored().state, edited.into());
    assert!(stack.refuses(3, "stale_plan", &apply(&id)).contains("without a new serial"));
    backend.stored().state = sound;

    stack.write("sprag.toml", "expiry = '1ms'");
    stack.refuses(3, "expired", &apply(&stack.plan("")));
    stack.write("sprag.toml", "approval.expiry = '0s'");
    stack.refuses(3, "approval_expired", &apply(&stack.plan("")));
    assert_eq!(stack.effects(), ["r0"]);
}

#[test]
fn a_swapped_plan_file_is_refused() {
    for engine in ["tofu", "terraform"] {
        let stack = Stack::on(engine);
        let id = stack.chain(1).plan("");
        stack.chain(2).bare(&format!("plan -out {}", stack.kept("tfplan")[0].display())).exits(0);
        assert!(
            stack
                .chain(1)
                .refuses(3, "plan_changed", &format!("apply {id} --yes"))
                .contains("plan file")
        );
        assert!(stack.effects().is_empty());
    }
}

#[test]
fn a_review_that_hides_what_its_plan_does_is_refused() {
    let stack = Stack::on("tofu");
    stack.chain(1).verified("apply --yes");
    let liar =
        stack.wrapping(r#"[ $1 != show ] || { $engine "$@" | sed 's/"delete"/"update"/'; exit; }"#);
    let id = liar.plan("-destroy");
    stack.refuses(3, "review_mismatch", &format!("apply {id} --yes"));
    assert_eq!(stack.addresses().len(), 1);
}

#[test]
fn without_an_id_an_outdated_plan_gives_way_and_its_approval_does_not_carry() {
    let stack = Stack::on("tofu");
    stack.chain(1).plan("");
    stack.run("approve").exits(0);
    stack.chain(2).run("apply").exits(3).says("these changed: main.tf").says("0 of 1 approval");
    stack.bare("apply -auto-approve -target=terraform_data.r0").exits(0);
    stack.run("apply --yes").exits(0).says("Planning anew");
    assert_eq!(stack.effects(), ["r0", "r1"]);
}
