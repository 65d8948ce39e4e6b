//! A real disk that fills up: a small tmpfs, in namespaces of the test's own.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{Outcome, Running, Sandbox};

const PAGE: u64 = 4096;

pub struct Disk {
    pub user: Sandbox,
    namespaces: Running,
}

pub fn first_line(process: &mut Running) -> String {
    let mut line = String::new();
    BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    line.trim().to_owned()
}

impl Disk {
    /// Mounted as the user's `SPRAG_HOME`.
    pub fn mount(user: Sandbox) -> Self {
        let script = r#"mkdir "$SPRAG_HOME" && mount -t tmpfs -o size=8m,mode=700 disk "$SPRAG_HOME" &&
            echo mounted && exec cat"#;
        let mut unshare = user.program("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-c", script]).stdin(Stdio::piped());
        let mut namespaces = Running(unshare.stderr(Stdio::inherit()).spawn().unwrap());
        assert_eq!(first_line(&mut namespaces), "mounted");
        Self { user, namespaces }
    }

    pub fn command(&self, arguments: &str) -> Command {
        let (sprag, mut nsenter) = (self.user.command(arguments), self.user.program("nsenter"));
        nsenter.args(["--user", "--mount", "--preserve-credentials", "--target"]);
        nsenter.arg(self.namespaces.0.id().to_string());
        nsenter.arg("--wd");
        nsenter.arg(sprag.get_program()).args(sprag.get_args());
        nsenter
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        self.command(arguments).output().unwrap().into()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}/{name}", self.namespaces.0.id(), self.user.home().display()).into()
    }

    pub fn fill_but(&self, pages: u64) {
        let mut filler = File::create(self.file("filler")).unwrap();
        assert!(filler.write_all(&vec![1; 9 << 20]).is_err());
        filler.set_len(filler.metadata().unwrap().len().saturating_sub(pages * PAGE)).unwrap();
    }

    pub fn empty(&self) {
        std::fs::remove_file(self.file("filler")).unwrap();
    }
}
