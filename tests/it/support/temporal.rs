//! Temporal's real development server, on loopback.

use std::fs::File;
use std::process::Stdio;

use super::{Outcome, Running, Sandbox, free_port, tool, wait_until};

pub struct Temporal {
    port: u16,
    host: Sandbox,
    server: Option<Running>,
}

impl Temporal {
    /// What the latest worker has said, in its working directory.
    pub const WORKER_LOG: &str = "worker.log";

    pub fn start() -> Self {
        // Otherwise it reports to its makers, to learn of newer versions.
        let host = Sandbox::new().with_env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
        let mut temporal = Self { port: free_port(), host, server: None };
        temporal.start_afresh();
        temporal
    }

    /// It keeps its state in memory, so it comes back knowing of no workflow.
    pub fn start_afresh(&mut self) {
        self.stop();
        let mut server = self.host.program(tool("temporal"));
        server.args(["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port"]);
        server.arg(self.port.to_string()).stdout(Stdio::null()).stderr(Stdio::null());
        self.server = Some(Running(server.spawn().unwrap()));
        wait_until("Temporal answers", || self.run("workflow list").code == Some(0));
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    /// The lines of `[tenants]` that choose this server.
    pub fn settings(&self) -> String {
        format!("engine = \"temporal\"\ntemporal.address = \"127.0.0.1:{}\"", self.port)
    }

    /// Temporal's own command line.
    pub fn run(&self, arguments: &str) -> Outcome {
        let mut command = self.host.program(tool("temporal"));
        command.args(shlex::split(arguments).unwrap());
        command.args(["--address", &format!("127.0.0.1:{}", self.port)]).output().unwrap().into()
    }

    /// Starts `sprag worker` as that user, and waits until it has connected.
    pub fn worker(user: &Sandbox) -> Running {
        let log = user.dir.join(Self::WORKER_LOG);
        let mut worker = user.command("worker");
        let mut worker = Running(worker.stderr(File::create(&log).unwrap()).spawn().unwrap());
        wait_until("the worker runs", || {
            let said = std::fs::read_to_string(&log).unwrap();
            assert!(worker.0.try_wait().unwrap().is_none(), "{said}");
            said.contains("Running")
        });
        worker
    }
}
