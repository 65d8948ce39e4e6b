//! What the engine does for its providers, the tap must do in its place.

use super::rig::{REST, Rig, object};
use crate::support::{Postgres, tool};

on_both_engines! {
    two_aliases_reach_their_own_databases,
    an_altered_package_is_refused_before_the_claim,
}

fn two_aliases_reach_their_own_databases(engine: &str) {
    let postgres = Postgres::start();
    let alias = |name: &str| {
        postgres.connect("postgres").batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
        let (port, password) = (postgres.port, Postgres::PASSWORD);
        format!(
            r#"provider "postgresql" {{
                 alias    = "{name}"
                 database = "{name}"
                 host     = "127.0.0.1"
                 port     = {port}
                 username = "postgres"
                 password = "{password}"
                 sslmode  = "disable"
               }}
               resource "postgresql_schema" "{name}" {{
                 provider = postgresql.{name}
                 name     = "in_{name}"
               }}
            "#
        )
    };
    Rig::new(engine, &(alias("east") + &alias("west"))).apply_cleanly("");
    for name in ["east", "west"] {
        let query = r"SELECT string_agg(nspname, ',') FROM pg_namespace WHERE nspname LIKE 'in\_%'";
        let schemas: String = postgres.connect(name).query_one(query, &[]).unwrap().get(0);
        assert_eq!(schemas, format!("in_{name}"));
    }
}

/// A gate alters it: with a local state, that is after the engine has last looked at the package.
fn an_altered_package_is_refused_before_the_claim(engine: &str) {
    let rig = Rig::new(engine, r#"resource "random_pet" "p" {}"#);
    let settings = r#"exact_recovery = true
        [[gate]]
        name = "alter"
        when = "pre-apply"
        run = ["sh", "alter.sh"]"#;
    let alter = "cd .terraform/providers/*/hashicorp/random/*/* && echo altered >README";
    rig.user.write("sprag.toml", settings).write("alter.sh", alter).write("backend.tf", "");
    let refused = rig.user.json(3, "apply --yes");
    assert_eq!(refused["error"]["code"], "altered_provider");
    assert_eq!(refused["state"], "approved");
    assert_eq!(rig.user.read("terraform.tfstate"), "");
}

#[test]
fn an_engine_in_a_provisioner_is_not_lent_the_providers() {
    let nested = format!(
        "export TF_DATA_DIR=data; cd nested; {0} init >log 2>&1; {0} plan -no-color >log 2>&1; true",
        tool("tofu").display()
    );
    let provisioner = format!("provisioner \"local-exec\" {{\n command = {nested:?}\n }}");
    let rig = Rig::new("tofu", &format!("resource \"random_pet\" \"p\" {{\n{provisioner}\n}}"));
    rig.user.write("nested/main.tf", r#"resource "random_pet" "q" {}"#);
    rig.apply_cleanly("");
    let log = rig.user.read("nested/log");
    assert!(log.contains("TF_REATTACH_PROVIDERS"), "{log}");
}

#[test]
fn with_the_setting_off_the_engine_starts_its_own_providers() {
    let rig = Rig::new("tofu", &format!("{REST}{}", object("o", r#"name = "o""#, "")));
    rig.user.write("sprag.toml", "");
    rig.crash_during(&["POST o"], || {
        let (engine, _) = rig.processes().into_iter().find(|(_, name)| name == "tofu").unwrap();
        let environment = std::fs::read(format!("/proc/{}/environ", engine.as_raw_pid())).unwrap();
        assert!(!String::from_utf8_lossy(&environment).contains("TF_REATTACH"));
        true
    });
    assert!(rig.files("calls.journal").is_empty());
}
