//! A sensitive value reaches no output, record or export.

use rustix::process::{Signal, kill_process_group};

use super::everywhere;
use super::rig::{Stack, finish, supervisor_of};

const MARKER: &str = "marker-7f3a9c";

everywhere!(a_marker_appears_nowhere, an_ephemeral_variable_is_given_again_and_kept_nowhere);

fn a_marker_appears_nowhere(stack: &Stack) {
    let configuration = r#"
        variable "secret" { sensitive = true }
        resource "random_pet" "in_its_id" { prefix = var.secret }
        resource "terraform_data" "through_self" {
          input = random_pet.in_its_id.id
          provisioner "local-exec" { command = "echo ${self.output}; exec sh $EFFECTS/effect.sh last" }
        }
        output "derived" { value = random_pet.in_its_id.id }"#;
    let gates = r#"gate = [
        { name = "policy", when = "plan", run = "cat $SPRAG_PLAN_JSON" },
        { name = "serves", when = "readback", run = "cat terraform.tfstate" },
    ]"#;
    stack.providers(&["random"]).write("main.tf", configuration).write("sprag.toml", gates);
    let mut printed = stack.run(&format!("plan -var secret={MARKER}")).exits(0).all();
    printed += &stack.run("show --diff").exits(0).all();
    stack.run("approve").exits(0);
    let cli = stack.start_until("last", "apply");
    kill_process_group(supervisor_of(&cli), Signal::KILL).unwrap();
    printed += &finish(cli).all();
    stack.make("hold", "last", false);
    for (code, command) in [
        (5, "recover"),
        (5, "--json recover"),
        (0, "show"),
        (0, "apply --yes --allow destroy,repeat"),
        (0, "--json show"),
        (0, "show --format markdown"),
        (
            0,
            &format!("state set random_pet.in_its_id 'prefix=\"{MARKER}-2\"' -var secret={MARKER}"),
        ),
        (1, &format!("state set random_pet.in_its_id prefix={MARKER}")),
        (1, &format!("plan -var {MARKER}")),
        (0, &format!("drift -var secret={MARKER}")),
        (0, "--json status --all"),
        (0, "log"),
        (0, "gate list"),
        (0, "ledger export"),
    ] {
        printed += &stack.run(command).exits(code).all();
    }
    if let Some(server) = &stack.server {
        printed += &server.log();
    }
    let store = stack.server.as_ref().map_or(stack.home(), |server| server.host.home());
    for file in ["store.db", "store.db-wal"] {
        printed += &String::from_utf8_lossy(&std::fs::read(store.join(file)).unwrap_or_default());
    }
    assert!(stack.read("terraform.tfstate").contains(MARKER) && printed.contains("(sensitive)-"));
    assert_eq!(printed.lines().find(|line| line.contains(MARKER)), None);
}

fn an_ephemeral_variable_is_given_again_and_kept_nowhere(stack: &Stack) {
    let configuration = r#"
        variable "token" { ephemeral = true }
        variable "plain" {}
        resource "terraform_data" "a" {
          input = var.plain
          provisioner "local-exec" { command = "exec sh $EFFECTS/effect.sh ${var.token}" }
        }"#;
    stack.write("main.tf", configuration);
    let id = stack.plan(&format!("-var token={MARKER} -var plain=1"));
    for file in stack.kept("").iter().filter(|file| file.is_file()) {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(MARKER),
            "{file:?}"
        );
    }
    assert!(stack.refuses(1, "missing_variable", &format!("apply {id} --yes")).contains("token"));
    stack.verified(&format!("apply {id} -var token=renewed"));
    assert_eq!(stack.effects(), ["renewed"]);
}
