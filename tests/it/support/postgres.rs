//! A real PostgreSQL cluster on loopback.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::{Outcome, Running, free_port, tool, wait_until};

pub struct Postgres {
    pub port: u16,
    server: Option<Running>,
    dir: TempDir,
}

impl Postgres {
    /// PostgreSQL refuses to run as root, so tests that are root run it as `nobody`.
    pub const UNPRIVILEGED: u32 = 65534;
    /// Of the superuser `postgres`.
    pub const PASSWORD: &str = "test-only-password";

    /// One of PostgreSQL's programs, from Debian's package or conda-forge's.
    pub fn path_of(name: &str) -> PathBuf {
        let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let debian = versions
            .map(|version| version.path().join("bin"))
            .filter(|bin| bin.join("initdb").exists());
        debian.max().map_or_else(|| tool(name), |bin| bin.join(name))
    }

    /// That program, set to run as the cluster's user.
    pub fn program(name: &str) -> Command {
        let mut command = Command::new(Self::path_of(name));
        command.current_dir("/").env_clear().stdin(Stdio::null());
        if geteuid().is_root() {
            command.uid(Self::UNPRIVILEGED).gid(Self::UNPRIVILEGED);
        }
        command
    }

    pub fn start() -> Self {
        let dir = tempfile::Builder::new().prefix("sprag-pg-").tempdir().unwrap();
        let password = dir.path().join("password");
        std::fs::write(&password, Self::PASSWORD).unwrap();
        if geteuid().is_root() {
            for path in [dir.path(), &password] {
                std::os::unix::fs::chown(path, Some(Self::UNPRIVILEGED), None).unwrap();
            }
        }
        let mut initdb = Self::program("initdb");
        initdb.args([
            "--no-sync",
            "--encoding=UTF8",
            "--username=postgres",
            "--auth=md5",
            "--pwfile",
        ]);
        Outcome::from(initdb.arg(password).arg(dir.path().join("data")).output().unwrap()).exits(0);
        let mut cluster = Self { port: free_port(), server: None, dir };
        cluster.resume();
        cluster
    }

    /// Starts the stopped server again, on the same port and data.
    pub fn resume(&mut self) {
        let mut server = Self::program("postgres");
        server.arg("-D").arg(self.dir.path().join("data")).args([
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-p",
        ]);
        server.arg(self.port.to_string()).stdout(Stdio::null()).stderr(Stdio::null());
        self.server = Some(Running(server.spawn().unwrap()));
        wait_until("PostgreSQL accepts connections", || {
            postgres::Client::connect(&self.url("postgres"), postgres::NoTls).is_ok()
        });
    }

    /// Stops the server as a crash would, without a checkpoint.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            let _ = kill_process(Pid::from_child(&server.0), Signal::QUIT);
            let _ = server.0.wait();
        }
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/{database}", Self::PASSWORD, self.port)
    }

    pub fn connect(&self, database: &str) -> postgres::Client {
        postgres::Client::connect(&self.url(database), postgres::NoTls).unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
