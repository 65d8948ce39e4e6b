//! The real AWS provider, against moto on loopback with dummy keys.

use std::collections::BTreeSet;
use std::process::Stdio;

use super::rig::{Rig, in_doubt};
use crate::support::{Running, Sandbox, free_port, tool, wait_until};

on_both_engines!(moto_holds_nothing_that_the_state_lacks_unless_it_is_in_doubt);
mostly_on!("terraform": a_clean_apply_is_rebuilt_as_the_engine_stored_it);

const NETWORKS: usize = 8;

fn configuration(moto: &str) -> String {
    format!(
        r#"provider "aws" {{
             region                      = "us-east-1"
             access_key                  = "testing"
             secret_key                  = "testing"
             skip_credentials_validation = true
             skip_metadata_api_check     = true
             skip_requesting_account_id  = true
             endpoints {{
               ec2 = "{moto}"
               iam = "{moto}"
               sts = "{moto}"
             }}
           }}
           resource "aws_vpc" "v" {{
             count      = {NETWORKS}
             cidr_block = "10.9.0.0/16"
           }}
           resource "aws_security_group" "g" {{
             count       = {NETWORKS}
             name_prefix = "sprag-"
             vpc_id      = aws_vpc.v[count.index].id
             ingress {{
               from_port   = 443
               to_port     = 443
               protocol    = "tcp"
               cidr_blocks = ["10.2.0.0/16", sensitive("10.1.0.0/16")]
             }}
           }}
           resource "aws_subnet" "s" {{
             count      = {NETWORKS}
             cidr_block = "10.9.1.0/24"
             vpc_id     = aws_security_group.g[count.index].vpc_id
           }}
           # Keeps the apply from ending before its kill.
           resource "terraform_data" "end" {{
             depends_on = [aws_subnet.s]
             provisioner "local-exec" {{
               command = "test -e ../go || sleep 600"
             }}
           }}
        "#
    )
}

/// The ids of what the configuration has made in moto, each with the type of its resource.
fn made(moto: &str) -> BTreeSet<(&'static str, String)> {
    let kinds = [
        ("aws_vpc", "Vpcs", "cidr", "10.9.0.0/16", "vpcId"),
        ("aws_security_group", "SecurityGroups", "group-name", "sprag-*", "groupId"),
        ("aws_subnet", "Subnets", "cidr-block", "10.9.1.0/24", "subnetId"),
    ];
    let mut ids = BTreeSet::new();
    for (kind, plural, filter, value, tag) in kinds {
        let action = format!("Describe{plural}");
        let form = [("Action", &*action), ("Filter.1.Name", filter), ("Filter.1.Value.1", value)];
        // Moto tells the service by the scope, and checks no signature.
        let scope = "AWS4-HMAC-SHA256 Credential=testing/20260101/us-east-1/ec2/aws4_request";
        let reply = ureq::post(moto).header("Authorization", scope).send_form(form);
        let xml = reply.unwrap().body_mut().read_to_string().unwrap();
        let found = xml.split(&format!("<{tag}>")).skip(1).map(str::to_owned).collect::<Vec<_>>();
        ids.extend(found.iter().map(|rest| (kind, rest[..rest.find('<').unwrap()].to_owned())));
    }
    ids
}

/// Moto, a stack that works against it, and its URL.
fn start(engine: &str) -> (Running, Rig, String) {
    let (host, port) = (Sandbox::new(), free_port());
    let mut server = host.program(tool("moto_server"));
    server.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
    server.env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false").stdout(Stdio::null()).stderr(Stdio::null());
    let (server, moto) = (Running(server.spawn().unwrap()), format!("http://127.0.0.1:{port}"));
    wait_until("moto answers", || ureq::get(format!("{moto}/moto-api/")).call().is_ok());

    let rig = Rig::new(engine, &configuration(&moto))
        .with_env("AWS_EC2_METADATA_DISABLED", "true")
        .with_env("AWS_ENDPOINT_URL", &moto);
    (server, rig, moto)
}

fn moto_holds_nothing_that_the_state_lacks_unless_it_is_in_doubt(engine: &str) {
    let (_server, rig, moto) = start(engine);
    rig.user.run("plan").exits(0);
    let apply = rig.start_apply();
    wait_until("some subnets are made", || {
        rig.events("apply_complete").iter().any(|address| address.starts_with("aws_subnet"))
    });
    rig.kill_everything(apply);
    let found = rig.repair("");

    let (doubts, state, made) = (in_doubt(&found), rig.cloud.instances(), made(&moto));
    let id =
        |instance: &serde_json::Value| instance["attributes"]["id"].as_str().unwrap().to_owned();
    let kept: BTreeSet<_> = state.values().map(id).collect();
    assert!(kept.len() >= 3 && kept.iter().all(|id| made.iter().any(|(_, m)| m == id)));
    for kind in ["aws_vpc", "aws_security_group", "aws_subnet"] {
        let lacking = made.iter().filter(|(of, id)| *of == kind && !kept.contains(id));
        let named = doubts.iter().filter(|address| address.starts_with(kind));
        assert!(lacking.count() <= named.count(), "{made:?}\n{kept:?}\n{doubts:?}");
    }
    let (_, group) = state.iter().find(|(at, _)| at.starts_with("aws_security_group")).unwrap();
    assert!(group["private"].is_string(), "{group}");
    assert_eq!(group["identity"]["id"] == group["attributes"]["id"], engine == "terraform");
    // The networks look alike, so one at a wrong address would make the trial replace its group.
    let left = super::rig::effects(&found);
    assert!(left.iter().all(|effect| effect.starts_with("create ")), "{left:?}");
    assert_eq!(left.len() + state.len(), 3 * NETWORKS + 1);
}

fn a_clean_apply_is_rebuilt_as_the_engine_stored_it(engine: &str) {
    let (_server, rig, _) = start(engine);
    rig.user.write("../go", "");
    rig.apply_cleanly("");
}
