//! Changes while the disk of `SPRAG_HOME` is full.

use super::rig::{Stack, finish, with_outcome};
use crate::support::disk::Disk;
use crate::support::{Sandbox, wait_until};

#[test]
fn wherever_the_room_runs_out_nothing_is_lost_or_done_twice() {
    let stack = Stack::on("tofu");
    let (disk, mut refused) = (Disk::mount(Sandbox::clone(&stack)), 0);
    // Up to what the plan takes, and then from what the journal reserves up to enough.
    let rooms = [0, 4, 8, 12, 16, 24, 32, 48, 530, 540, 550, 560, 575, 600, 900];
    for (round, pages) in (1..).zip(rooms) {
        stack.chain(round);
        disk.fill_but(pages);
        let outcome = disk.run("apply --yes");
        disk.empty();
        match outcome.code {
            Some(0) => {}
            Some(5) => drop(disk.run("recover").exits(0)),
            _ => {
                let said = outcome.exits(1).all();
                assert!(["space", "disk"].iter().any(|cause| said.contains(cause)), "{said}");
                refused += 1;
                disk.run("apply --yes").exits(0);
            }
        }
        assert_eq!(
            stack.effects(),
            Vec::from_iter((0..round).map(|n| format!("r{n}"))),
            "{pages} pages"
        );
    }
    assert!((1..rooms.len()).contains(&refused));
    disk.run("ledger verify").exits(0);
}

#[test]
fn a_disk_that_fills_during_the_apply_leaves_the_journal_whole() {
    let stack = Stack::on("tofu");
    let disk = Disk::mount(Sandbox::clone(&stack));
    stack.chain(8).make("hold", "r0", true);
    let cli = disk.command("apply --yes").spawn().unwrap();
    wait_until("the first effect has begun", || !stack.effects().is_empty());
    disk.fill_but(0);
    stack.make("hold", "r0", false);
    finish(cli).exits(5).says("sprag recover");
    disk.empty();
    let report = disk.run("--json recover").exits(0).json();
    assert_eq!((with_outcome(&report, "recorded").len(), stack.effects().len()), (8, 8));
}
