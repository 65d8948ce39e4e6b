//! A command that cannot outlive a deadline, whatever becomes of the process that started it.
//!
//! The command's parent is a small second process, the watchdog, which reads deadlines from a
//! pipe. When the latest draws near, or the pipe closes, it stops the command and all that the
//! command started. The command stays in our process group, so the terminal works as usual.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::WaitOptions;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::session::{self, Signal};
use super::wait_for;
use crate::error::{Context, Result};
use crate::record::{self, Timestamp};

const TICK: Duration = Duration::from_millis(10);

/// A moment by two clocks, which has come when either says so: the monotonic one stands still
/// while the machine sleeps, and the wall clock can be set back.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    monotonic: Instant,
    wall: Timestamp,
}

impl Deadline {
    pub(crate) fn after(time: Duration) -> Self {
        let wall = Timestamp::now() + record::Duration::from_millis(time.as_millis() as i64);
        Self { monotonic: Instant::now() + time, wall }
    }

    pub(crate) fn remaining(self) -> Duration {
        let monotonic = self.monotonic.saturating_duration_since(Instant::now());
        monotonic.min(self.wall.since(Timestamp::now()).to_std())
    }

    fn send(self, pipe: &mut PipeWriter) -> std::io::Result<()> {
        pipe.write_all(format!("{} {}\n", self.remaining().as_millis(), self.wall).as_bytes())
    }

    fn parse(line: &str) -> Option<Self> {
        let (remaining, wall) = line.split_once(' ')?;
        let monotonic =
            Instant::now().checked_add(Duration::from_millis(remaining.parse().ok()?))?;
        Some(Self { monotonic, wall: wall.parse().ok()? })
    }
}

/// A command under a watchdog. It gets SIGTERM `grace` before the deadline, and SIGKILL at it.
pub(crate) struct Watched {
    watchdog: Child,
    /// `None` once the command has been told to stop.
    pipe: Option<PipeWriter>,
    deadline: Deadline,
    grace: Duration,
    signals: Signals,
}

impl Watched {
    pub(crate) fn start(
        command: &[OsString],
        env: &[(&str, &str)],
        deadline: Deadline,
        grace: Duration,
    ) -> Result<Self> {
        let start = || -> std::io::Result<Self> {
            let signals = Signals::new([SIGINT, SIGTERM])?;
            let (reader, mut pipe) = std::io::pipe()?;
            rustix::io::fcntl_setfd(&reader, rustix::io::FdFlags::empty())?;
            deadline.send(&mut pipe)?;
            adopt_orphans()?;
            let watchdog = Command::new(std::env::current_exe()?)
                .arg0("watchdog")
                .args(["watchdog", &reader.as_raw_fd().to_string(), &grace.as_millis().to_string()])
                .arg("--")
                .args(command)
                .envs(env.iter().copied())
                .spawn()?;
            Ok(Self { watchdog, pipe: Some(pipe), deadline, grace, signals })
        };
        start().or_failed("start a watchdog")
    }

    /// Moves the deadline. False if that comes too late, and the command is being stopped.
    pub(crate) fn extend(&mut self, deadline: Deadline) -> bool {
        self.stop_if_due();
        let is_sent = self.pipe.as_mut().is_some_and(|pipe| deadline.send(pipe).is_ok());
        if is_sent {
            self.deadline = deadline;
        }
        is_sent
    }

    pub(crate) fn stop(&mut self) {
        self.pipe = None;
    }

    /// A little ahead of the watchdog, so that it never stops the command without our knowing.
    fn stop_if_due(&mut self) {
        if self.deadline.remaining() <= self.grace + 2 * TICK {
            self.stop();
        }
    }

    pub(crate) fn was_cut_short(&self) -> bool {
        self.pipe.is_none()
    }

    /// Passes signals on, and gives the exit code once the command and all it started are gone.
    pub(crate) fn poll(&mut self) -> Result<Option<u8>> {
        for signal in self.signals.pending().filter_map(Signal::from_named_raw) {
            // The terminal has told the command already, and a second Ctrl-C makes many abort.
            if signal != Signal::INT || !has_the_terminal() {
                session::signal(self.watchdog.id(), signal);
            }
        }
        self.stop_if_due();
        if self.deadline.remaining().is_zero() {
            signal_descendants(self.watchdog.id(), Signal::KILL);
        }
        let status = self.watchdog.try_wait().or_failed("wait for the command")?;
        if status.is_some_and(|status| status.signal().is_some()) {
            kill_descendants(self.watchdog.id());
        }
        Ok(status.map(exit_code))
    }
}

/// The watchdog itself. Returns the command's exit code.
pub(crate) fn watch(pipe: u32, grace: Duration, command: &[OsString]) -> Result<u8> {
    let mut signals = Signals::new([SIGINT, SIGTERM]).or_failed("handle signals")?;
    let deadlines = read_deadlines(pipe).or_failed("read deadlines")?;
    let mut deadline = deadlines.recv().or_failed("read a deadline")?;
    adopt_orphans().or_failed("watch the command")?;
    let Some((program, arguments)) = command.split_first() else { return Ok(0) };
    if deadline.remaining() <= grace {
        return Ok(1);
    }
    let child = session::tie_to_parent(Command::new(program).args(arguments), Signal::KILL).spawn();
    let child =
        child.or_invalid("bad_command", format_args!("cannot run {}", program.display()))?.id();
    step_aside();

    let mut status = None;
    while status.is_none() && deadline.remaining() > grace {
        match deadlines.recv_timeout(TICK) {
            Ok(later) => deadline = later,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        for signal in signals.pending().filter_map(Signal::from_named_raw) {
            session::signal(child, signal);
        }
        reap(child, &mut status);
    }

    // Whatever the command left running would work on without the lease, so it ends too.
    if reap(child, &mut status) {
        signal_descendants(child, Signal::TERM);
        wait_for(grace.min(deadline.remaining()), || (!reap(child, &mut status)).then_some(()));
        kill_descendants(child);
    }
    Ok(status.map_or(128 + Signal::KILL.as_raw() as u8, exit_code))
}

fn read_deadlines(pipe: u32) -> std::io::Result<mpsc::Receiver<Deadline>> {
    let lines = BufReader::new(std::fs::File::open(format!("/dev/fd/{pipe}"))?).lines();
    let (sender, deadlines) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut read = lines.map_while(|line| Deadline::parse(&line.ok()?));
        read.try_for_each(|deadline| sender.send(deadline))
    })?;
    Ok(deadlines)
}

/// Collects the children that have ended, noting the status of `child`. True while any is left.
fn reap(child: u32, status: &mut Option<ExitStatus>) -> bool {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, ended))) if pid.as_raw_pid() as u32 == child => {
                *status = Some(ExitStatus::from_raw(ended.as_raw()));
            }
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Again and again, since one may fork while the others are being killed.
fn kill_descendants(child: u32) {
    wait_for(Duration::MAX, || {
        signal_descendants(child, Signal::KILL);
        (!reap(child, &mut None)).then_some(())
    });
}

fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

fn has_the_terminal() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|terminal| {
        rustix::termios::tcgetpgrp(terminal).is_ok_and(|group| group == rustix::process::getpgrp())
    })
}

/// Gets out of reach of whatever is aimed at sprag by its process group or its name.
fn step_aside() {
    let _ = rustix::process::setsid();
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(c"watchdog");
}

/// From now on, a descendant whose parent ends becomes our child, so none can slip away.
fn adopt_orphans() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(())
}

#[cfg(target_os = "linux")]
fn signal_descendants(_child: u32, signal: Signal) {
    let all = procfs::process::all_processes().into_iter().flatten();
    let all: Vec<_> = all.filter_map(|process| process.ok()?.stat().ok()).collect();
    let mut parents = vec![rustix::process::getpid().as_raw_pid()];
    while let Some(parent) = parents.pop() {
        for process in all.iter().filter(|process| process.ppid == parent) {
            session::signal(process.pid, signal);
            parents.push(process.pid);
        }
    }
}

/// Other systems do not show a process's descendants, so only the child is reached.
#[cfg(not(target_os = "linux"))]
fn signal_descendants(child: u32, signal: Signal) {
    session::signal(child, signal);
}
