//! The store on a disk that fills up.

use std::process::Stdio;

use super::http::{Http, host};
use crate::support::Running;
use crate::support::disk::{Disk, first_line};

impl Disk {
    fn serve(&self) -> (Running, Http) {
        let mut serve = self.command("serve --listen 127.0.0.1:0");
        let mut server = Running(serve.stderr(Stdio::null()).spawn().unwrap());
        let http = Http::new(first_line(&mut server).strip_prefix("Listening on ").unwrap());
        (server, http)
    }
}

/// With one more page free each time, the disk fills at each of a command's writes in turn.
#[test]
fn a_command_on_a_full_disk_says_so_and_changes_nothing() {
    let disk = Disk::mount(host());
    let backup = format!("store backup {}/backup.db", disk.user.home().display());
    let commands = [
        // The first one also makes the store.
        ("token create ci --role viewer", 1),
        ("lease acquire slot --holder a --ttl 1h", 1),
        ("lease release slot --force --reason stuck", 2),
        ("token revoke ci", 3),
        (&*backup, 3),
    ];
    for (command, records) in commands {
        let needed = (0..200).find(|&pages| {
            disk.fill_but(pages);
            let outcome = disk.run(command);
            disk.empty();
            let is_done = outcome.code == Some(0);
            if !is_done {
                outcome.exits(1).says("space");
            }
            is_done
        });
        assert!(needed > Some(0), "{command} needed {needed:?} pages");
        assert_eq!(
            disk.run("--json ledger verify").exits(0).json()["records"],
            records,
            "{command}"
        );
    }
    assert_eq!(disk.run("--json lease get slot").exits(0).json()["generation"], 2);
    let restored = format!(
        "{} --store {}",
        backup.replacen("backup", "restore", 1),
        disk.user.outside("new.db").display()
    );
    disk.run(&restored).exits(0).says("4 records");
}

#[test]
fn a_server_on_a_full_disk_grants_nothing_that_it_cannot_keep() {
    let disk = Disk::mount(host());
    let (server, http) = disk.serve();
    let mut answers = Vec::new();
    for pages in 0..12 {
        disk.fill_but(pages);
        for _ in 0..8 {
            let slot = format!("slot-{}", answers.len());
            let status = http.acquire(&slot, 0, "a").status;
            assert_eq!(http.get(&slot).status, if status == 200 { 200 } else { 404 });
            answers.push((slot, status));
        }
        disk.empty();
        http.acquire(&format!("after-{pages}"), 0, "a").is(200);
    }
    let mut statuses: Vec<_> = answers.iter().map(|(_, status)| *status).collect();
    statuses.sort();
    statuses.dedup();
    assert_eq!(statuses, [200, 503]);

    drop(server);
    let (_server, http) = disk.serve();
    for (slot, status) in answers {
        assert_eq!(http.get(&slot).status, if status == 200 { 200 } else { 404 }, "{slot}");
    }
}
