//! The journal reaches whichever machine recovers.

use super::repair::{handed_out, in_state, passwords};
use super::rig::{Rig, in_doubt};
use crate::support::server::Server;

#[test]
fn a_team_recovers_from_the_servers_copy_when_the_runner_is_lost() {
    let server = Server::start();
    let mut runner = Rig::new("tofu", &passwords());
    let mut colleague = runner.elsewhere();
    for rig in [&mut runner, &mut colleague] {
        rig.user = server.connect(&rig.user, "operator");
    }
    runner.crash_during(&["POST last"], || true);
    let passwords = handed_out(&runner);
    drop(runner);

    assert_eq!(in_doubt(&colleague.repair("--runner-gone")), ["restapi_object.last"]);
    assert_eq!(in_state(&colleague), passwords);
}

#[test]
fn an_export_carries_the_journal() {
    let runner = Rig::new("terraform", &passwords());
    let next_job = runner.elsewhere();
    next_job.user.run("ledger export").exits(0);
    let key = ssh_key::PrivateKey::read_openssh_file(next_job.user.home().join("signing_key"));
    let public = key.unwrap().public_key().to_openssh().unwrap();
    runner.user.write("sprag.toml", format!("exact_recovery = true\nrecipients = [{public:?}]\n"));
    next_job.user.write("sprag.toml", runner.user.read("sprag.toml"));
    runner.crash_during(&["POST last"], || true);
    let (passwords, export) = (handed_out(&runner), next_job.user.outside("export"));
    runner.user.run(&format!("recover --export {}", export.display())).exits(0);
    drop(runner);

    next_job.repair(&format!("--from {}", export.display()));
    assert_eq!(in_state(&next_job), passwords);
}
