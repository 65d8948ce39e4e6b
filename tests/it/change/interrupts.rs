//! Applies that lose their terminal, or are asked to stop.

use rustix::process::{Signal, kill_process};

use super::everywhere;
use super::rig::{Stack, finish, signal, supervisor_of, with_outcome};

everywhere!(
    an_apply_outlives_its_command_and_its_terminal,
    every_way_to_stop_is_graceful,
    an_engine_whose_supervisor_dies_saves_its_state,
);

fn an_apply_outlives_its_command_and_its_terminal(stack: &Stack) {
    for (length, held, death) in [(3, "r1", Signal::KILL), (6, "r4", Signal::HUP)] {
        let mut cli = stack.chain(length).start_until(held, "apply --yes");
        signal(&cli, death);
        cli.wait().unwrap();
        drop(cli);
        assert_eq!(stack.state(), "applying");
        stack.refuses(4, "busy", "recover");
        stack.make("hold", held, false).verified("follow");
    }
    assert_eq!(stack.effects(), ["r0", "r1", "r2", "r3", "r4", "r5"]);
}

fn every_way_to_stop_is_graceful(stack: &Stack) {
    let apply = "--json apply --yes --allow destroy,repeat";
    let stopped = |cli, why: &str| {
        let report = finish(cli).exits(5).json();
        assert_eq!(report["state"], "failed", "{report:#}");
        assert!(report["notes"][0].as_str().unwrap().contains(why), "{report:#}");
        assert_eq!(with_outcome(&report, "not_started"), ["terraform_data.r2"]);
        assert_eq!(stack.addresses(), ["terraform_data.r0", "terraform_data.r1"]);
    };
    let cli = stack.chain(3).start_until("r1", apply);
    [Signal::INT, Signal::TERM, Signal::INT].into_iter().for_each(|each| signal(&cli, each));
    stopped(cli, "interrupted");

    let cli = stack.start_until("r1", apply);
    stack.run("cancel").exits(0);
    stopped(cli, "cancelled");

    stopped(stack.write("sprag.toml", "time_limit = '2s'").spawn(apply), "time limit");
    stack.write("sprag.toml", "");
    // A provisioner that was cut may have done its work.
    stack.make("hold", "r1", false).refuses(3, "not_allowed", "apply --yes --allow destroy");
    stack.verified("apply --yes --allow destroy,repeat");
}

fn an_engine_whose_supervisor_dies_saves_its_state(stack: &Stack) {
    let cli = stack.chain(3).start_until("r1", "apply --yes");
    kill_process(supervisor_of(&cli), Signal::KILL).unwrap();
    finish(cli).exits(5);
    let report = stack.json(5, "recover");
    assert_eq!(with_outcome(&report, "recorded"), ["terraform_data.r0"]);
    assert_eq!(with_outcome(&report, "in_doubt"), ["terraform_data.r1"]);
    stack.make("hold", "r1", false).verified("apply --yes --allow destroy,repeat");
    assert_eq!(stack.effects(), ["r0", "r1", "r1", "r2"]);
}
