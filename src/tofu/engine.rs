//! Running the engine.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{Arc, OnceLock};

use super::backend::data_dir;
use super::{Arguments, Flag, Location, State};
use crate::error::{Context, Error, Result};
use crate::process::session::{self, Signal};
use crate::process::{Scrubber, files};

/// A plan is given to the engine as its standard input, so that no path can be swapped under it.
const PLAN_ON_STDIN: &str = "/dev/stdin";

/// The engine, set up to work in one directory.
#[derive(Clone)]
pub(crate) struct Engine {
    program: PathBuf,
    version: Arc<OnceLock<Result<String>>>,
    pub dir: PathBuf,
    /// Set on top of this process's environment.
    pub env: BTreeMap<String, String>,
    /// `-var` and `-var-file`, which OpenTofu needs in every command once a backend, a module
    /// source or the encryption refers to a variable.
    pub variables: Arguments,
    pub scrubber: Scrubber,
}

/// A saved plan.
pub(crate) struct Planned {
    pub file: Vec<u8>,
    /// The engine's own diff and warnings, not yet scrubbed.
    pub diff: String,
    /// The engine's verdict, which a deferred data read alone also sets.
    pub has_changes: bool,
}

impl Engine {
    pub(crate) fn find(dir: &Path) -> Result<Self> {
        let chosen = std::env::var("SPRAG_ENGINE").ok().filter(|name| !name.is_empty());
        let found = match &chosen {
            Some(name) => which::which(name),
            None => which::which("tofu").or_else(|_| which::which("terraform")),
        };
        let program = found.map_err(|_| {
            let message = match chosen {
                Some(name) => {
                    format!("no engine: SPRAG_ENGINE names `{name}`, which cannot be run")
                }
                None => "no engine: neither `tofu` nor `terraform` is on PATH".to_owned(),
            };
            Error::failed("no_engine", message)
                .with_hint("install OpenTofu or Terraform, or set SPRAG_ENGINE to its binary")
        })?;
        Ok(Self {
            program,
            version: Arc::default(),
            dir: dir.to_owned(),
            env: BTreeMap::new(),
            variables: Arguments::default(),
            scrubber: Scrubber::default(),
        })
    }

    /// Such as `OpenTofu v1.11.5`.
    pub(crate) fn version(&self) -> Result<String> {
        let ask = || {
            let printed = self.succeed("version", self.command(&["version"]))?;
            let printed = String::from_utf8_lossy(&printed);
            let known =
                |line: &&str| line.starts_with("OpenTofu v") || line.starts_with("Terraform v");
            printed.lines().find(known).map(str::to_owned).ok_or_else(|| {
                let program = self.program.display();
                Error::failed("no_engine", format!("{program} is neither OpenTofu nor Terraform"))
                    .with_hint("set SPRAG_ENGINE to the binary of one of them")
            })
        };
        self.version.get_or_init(ask).clone()
    }

    pub(super) fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(words).current_dir(&self.dir).stdin(Stdio::null());
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            // Sprag passes these flags itself, so that the seal sees them.
            let hidden_flags = name.starts_with("TF_CLI_ARGS") && name != "TF_CLI_ARGS_init";
            // OpenTofu panics on a shorter interval, and still reports a complete apply.
            let too_short = name == "TF_STATE_PERSIST_INTERVAL"
                && !value.to_string_lossy().parse().is_ok_and(|seconds: u32| seconds >= 20);
            if hidden_flags || too_short {
                command.env_remove(&*name);
            }
        }
        let quiet = [("TF_IN_AUTOMATION", "1"), ("TF_INPUT", "0"), ("CHECKPOINT_DISABLE", "1")];
        command.envs(quiet).envs(&self.env);
        // SIGTERM makes the engine stop gracefully and save its state.
        session::tie_to_parent(&mut command, Signal::TERM);
        command
    }

    /// A command other than `plan` and `apply`, ready for its last arguments.
    pub(super) fn subcommand(&self, words: &[&str]) -> Result<Command> {
        let mut command = self.command(words);
        if !self.variables.is_empty() && self.version()?.starts_with("OpenTofu") {
            command.args(self.variables.words());
        }
        Ok(command)
    }

    pub(super) fn output(&self, mut command: Command) -> Result<Output> {
        command.output().or_failed(format_args!("run {}", self.program.display()))
    }

    /// Returns what the command printed on stdout.
    pub(super) fn succeed(&self, name: &str, command: Command) -> Result<Vec<u8>> {
        let output = self.output(command)?;
        if output.status.success() { Ok(output.stdout) } else { Err(self.failure(name, &output)) }
    }

    pub(super) fn failure(&self, name: &str, output: &Output) -> Error {
        let said = console::strip_ansi_codes(&String::from_utf8_lossy(&output.stderr)).into_owned();
        let needs_init = [" init\"", " init`", " init\n", " init -", " init'"];
        let code = if needs_init.iter().any(|advice| said.contains(advice)) {
            "needs_init"
        } else {
            "engine_failed"
        };
        let program = self.program.file_name().unwrap_or_default().display();
        let said = self.scrubber.scrub(said.trim_matches('\n'));
        Error::failed(code, format!("`{program} {name}` failed ({}):\n\n{said}", output.status))
            .with_hint("mend that, then run the same command again")
    }

    pub(crate) fn init(&self, flags: &[String]) -> Result<()> {
        let mut command = self.subcommand(&["init", "-input=false", "-no-color"])?;
        command.args(flags);
        self.succeed("init", command)?;
        // With nothing to install it leaves no trace, and would be run again by every command.
        std::fs::create_dir_all(data_dir(&self.dir)).or_failed("make the engine's data directory")
    }

    /// Plans without the state's lock: a plan writes nothing, and a killed one must leave no
    /// lock behind. `private_dir` holds the plan file for a moment.
    pub(crate) fn plan(&self, arguments: &Arguments, private_dir: &Path) -> Result<Planned> {
        let scratch = tempfile::tempdir_in(private_dir).or_failed("make room for a plan")?;
        let path = scratch.path().join("plan");
        let mut command =
            self.command(&["plan", "-input=false", "-no-color", "-detailed-exitcode"]);
        command.args(arguments.words()).args(["-lock=false", "-out"]).arg(&path);
        let output = self.output(command)?;
        let (Some(code @ (0 | 2)), Some(file)) = (output.status.code(), files::read(&path)?) else {
            return Err(self.failure("plan", &output));
        };
        let diff = tidy(&String::from_utf8_lossy(&output.stdout));
        Ok(Planned { file, diff, has_changes: code == 2 })
    }

    /// The JSON form of a plan file.
    pub(crate) fn show(&self, plan: &[u8]) -> Result<Vec<u8>> {
        let mut command = self.subcommand(&["show", "-json", "-no-color"])?;
        command.arg(PLAN_ON_STDIN).stdin(files::frozen(plan)?);
        self.succeed("show", command)
    }

    /// The command that applies a plan, with all of its output going to `journal`. It must
    /// outlive its process.
    pub(crate) fn apply(&self, plan: &[u8], flags: &Arguments, journal: File) -> Result<Command> {
        let mut command = self.command(&["apply", "-input=false", "-json"]);
        command.args(flags.words()).arg(PLAN_ON_STDIN).stdin(files::frozen(plan)?);
        command.stderr(journal.try_clone().or_failed("open the journal")?).stdout(journal);
        // At a second signal the engine would leave without saving its state.
        session::tie_once(&mut command).or_failed("start the engine")?;
        Ok(command)
    }

    pub(crate) fn pull(&self) -> Result<State> {
        State::parse(&self.succeed("state pull", self.subcommand(&["state", "pull"])?)?)
    }

    /// The state at `location`. A local file in clear text is read as it is, which is quicker.
    pub(crate) fn state(&self, location: &Location) -> Result<State> {
        let Some(file) = &location.file else { return self.pull() };
        match State::read(file)? {
            state if state.is_encrypted() => self.pull(),
            state => Ok(state),
        }
    }

    /// The engine refuses a state whose serial is not ahead of the stored one.
    pub(crate) fn push(&self, state: &State, tuning: &Arguments) -> Result<()> {
        let mut command = self.subcommand(&["state", "push", "-no-color"])?;
        command.args(tuning.only(&[Flag::Tuning]).filter(|name, _| name != "parallelism").words());
        command.arg("-").stdin(files::frozen(&state.to_bytes()?)?);
        self.succeed("state push", command).map(drop)
    }
}

/// Leaves out the progress of refreshing, and the engine's advice on applying by hand.
fn tidy(printed: &str) -> String {
    let progress = [
        ": Refreshing state...",
        ": Reading...",
        ": Read complete after",
        ": Still ",
        ": Preparing import...",
    ];
    let is_progress =
        |line: &str| !line.starts_with(' ') && progress.iter().any(|mark| line.contains(mark));
    let kept = printed.lines().take_while(|line| !line.starts_with("Saved the plan to:"));
    let kept: Vec<_> = kept.filter(|line| !is_progress(line)).collect();
    kept.join("\n").trim_matches(['\n', '─']).to_owned()
}
