//! A real PostgreSQL cluster, running as its own user, changes hands.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;

use postgres::{Client, NoTls};
use rustix::process::{Signal, geteuid, kill_process};

use super::rig::{Group, Rig, inventory, is_root};
use crate::support::{Outcome, Postgres, free_port, wait_until};

fn connect(port: u16) -> Client {
    let url = format!("postgres://postgres@127.0.0.1:{port}/postgres");
    wait_until("PostgreSQL accepts connections", || Client::connect(&url, NoTls).is_ok());
    Client::connect(&url, NoTls).unwrap()
}

fn stop(server: Group) {
    kill_process(server.pid(), Signal::TERM).unwrap();
    server.finish().exits(0);
}

#[test]
fn a_cluster_serves_every_row_under_its_new_owner_and_none_under_its_old() {
    let mut rig = Rig::new();
    let user = if is_root() { Postgres::UNPRIVILEGED } else { geteuid().as_raw() };
    // As in the distributions' packages, the cluster's user owns the parent too.
    fs::remove_dir_all(&rig.source).unwrap();
    chown(rig.source.parent().unwrap(), Some(user), None).unwrap();
    let source = rig.source.clone();
    let at_old_path = |program: &str| {
        let mut command = Postgres::program(program);
        command.arg("-D").arg(&source);
        command
    };
    let initdb = ["--no-sync", "--username=postgres", "--auth=trust"];
    Outcome::from(at_old_path("initdb").args(initdb).output().unwrap()).exits(0);
    let port = free_port();
    let options = ["-h", "127.0.0.1", "-k", "", "-F", "-p", &port.to_string()];

    let old =
        Group::spawn(at_old_path("postgres").args(options).stderr(std::process::Stdio::null()));
    let fill = "CREATE TABLE rows AS SELECT n::bigint FROM generate_series(1, 10000) n";
    connect(port).batch_execute(fill).unwrap();
    rig.prepare("db").exits(0);
    rig.run("hold").exits(4).says(&format!("postgres (pid {})", old.pid()));
    stop(old);
    rig.before = inventory(&source);

    rig.run("hold").exits(0);
    let restarted = Outcome::from(at_old_path("postgres").args(options).output().unwrap());
    assert_ne!(restarted.says("ot a directory").code, Some(0));
    Outcome::from(at_old_path("initdb").args(initdb).output().unwrap()).exits(1);
    if is_root() {
        let mut remove = rig.node.program("unlink");
        Outcome::from(remove.arg(&source).uid(user).gid(user).output().unwrap()).exits(1);
    }
    rig.run("adopt").exits(0);
    rig.assert_fenced();

    let script = r#"test -d "$MOUNT" || MOUNT=$SPRAG_VOLUME_PATH; exec "$0" -D "$MOUNT" "$@""#;
    let mut attach = rig.attach(&format!("--user {user}"), script);
    let new = Group::spawn(attach.arg(Postgres::path_of("postgres")).args(options));
    let row = connect(port).query_one("SELECT count(*), sum(n)::bigint FROM rows", &[]).unwrap();
    assert_eq!((row.get(0), row.get(1)), (10_000_i64, 50_005_000_i64));
    rig.node.run("volume attach db -- true").exits(4).says("postgres (pid");
    stop(new);
    rig.node.run("volume attach db -- true").exits(0);
}
