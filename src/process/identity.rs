//! Naming a process so exactly that its death can be recognised at once.

use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One process, for all time: pids are reused, but not within one boot at one start time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ProcessId {
    pub host: String,
    /// A digest of the machine id, which tells apart machines that share a name.
    pub machine: String,
    pub boot: String,
    pub namespace: String,
    pub pid: i32,
    pub started: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Liveness {
    Alive,
    Dead,
    /// It ran on another machine or in another container, so this one cannot tell.
    Elsewhere,
}

impl ProcessId {
    pub(crate) fn current() -> &'static Self {
        static CURRENT: OnceLock<ProcessId> = OnceLock::new();
        CURRENT.get_or_init(|| {
            use sha2::Digest;
            let read = |path| std::fs::read_to_string(path).unwrap_or_default().trim().to_owned();
            let pid = rustix::process::getpid().as_raw_nonzero().get();
            let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
            Self {
                host: host_name(),
                machine: hex::encode(&sha2::Sha256::digest(read("/etc/machine-id"))[..8]),
                boot: read("/proc/sys/kernel/random/boot_id"),
                namespace: namespace.to_string_lossy().into_owned(),
                pid,
                started: start_time(pid).unwrap_or_default(),
            }
        })
    }

    pub(crate) fn liveness(&self) -> Liveness {
        let here = Self::current();
        if self.shares_pids() {
            if start_time(self.pid) == Some(self.started) {
                Liveness::Alive
            } else {
                Liveness::Dead
            }
        } else if (&self.host, &self.machine) == (&here.host, &here.machine) && !self.same_boot() {
            Liveness::Dead
        } else {
            Liveness::Elsewhere
        }
    }

    /// A name for its files.
    pub(crate) fn label(&self) -> String {
        let place: String =
            [&*self.host, &self.namespace].concat().matches(char::is_alphanumeric).collect();
        format!("{}-{}-{place}", self.pid, self.started)
    }

    /// Whether `label` is that of a process that ran beside this one, and has ended.
    pub(crate) fn has_ended(label: &str) -> bool {
        let mut numbers = label.split('-');
        let mut parse = || {
            let (pid, started) = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
            Some(Self { pid, started, ..Self::current().clone() })
        };
        parse().is_some_and(|it| it.label() == label && it.liveness() == Liveness::Dead)
    }

    /// Whether what it wrote without syncing is still there.
    pub(crate) fn same_boot(&self) -> bool {
        self.boot == Self::current().boot
    }

    /// Whether its pid means here what it meant to that process.
    pub(super) fn shares_pids(&self) -> bool {
        let here = Self::current();
        self.same_boot() && self.namespace == here.namespace && self.host == here.host
    }
}

/// `None` if no such process is running.
#[cfg(target_os = "linux")]
pub(super) fn start_time(pid: i32) -> Option<u64> {
    let stat = procfs::process::Process::new(pid).and_then(|process| process.stat()).ok()?;
    is_running(&stat).then_some(stat.starttime)
}

/// The first thread of a dying process shows as a zombie while the others still hold its files.
#[cfg(target_os = "linux")]
pub(crate) fn is_running(stat: &procfs::process::Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1
}

#[cfg(not(target_os = "linux"))]
pub(super) fn start_time(pid: i32) -> Option<u64> {
    let probe = rustix::process::test_kill_process(rustix::process::Pid::from_raw(pid)?);
    (probe != Err(rustix::io::Errno::SRCH)).then_some(0)
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The caller as the engine names it in a state lock.
pub(crate) fn user_at_host() -> String {
    let user =
        whoami::username().unwrap_or_else(|_| rustix::process::getuid().as_raw().to_string());
    format!("{user}@{}", host_name())
}
