//! The backend's lock on the state.

use std::fmt;

use super::{Arguments, Engine, Location};
use crate::error::{Error, Result};
use crate::process::text::shell_word;
use crate::record::Timestamp;

/// What the engine says that it took a lock for.
#[derive(Clone, Copy, strum::AsRefStr)]
pub(crate) enum LockOperation {
    #[strum(serialize = "OperationTypeApply")]
    Apply,
    #[strum(serialize = "state-push")]
    Push,
}

#[derive(Debug, PartialEq)]
pub(crate) struct StateLock {
    pub id: String,
    pub who: String,
    pub operation: String,
    pub created: Option<Timestamp>,
}

impl StateLock {
    fn parse(said: &str) -> Option<Self> {
        let (_, info) = said.split_once("Lock Info:")?;
        let field = |name: &str| {
            let value = info.lines().find_map(|line| line.trim().strip_prefix(name));
            value.unwrap_or_default().trim().to_owned()
        };
        // Go writes `2026-01-01 00:00:00.123 +0000 UTC`.
        let created = match field("Created:").split(' ').collect::<Vec<_>>()[..] {
            [day, time, offset, ..] => format!("{day}T{time}{offset}").parse().ok(),
            _ => None,
        };
        Some(Self { id: field("ID:"), who: field("Who:"), operation: field("Operation:"), created })
    }

    /// The refusal that names this lock and the command that frees it.
    pub(crate) fn refusal(&self, engine: &Engine) -> Error {
        let terraform = engine.version().is_ok_and(|version| version.starts_with("Terraform"));
        let program = if terraform { "terraform" } else { "tofu" };
        Error::busy("state_locked", format!("the state is locked by {self}")).with_hint(format!(
            "wait for that to end; if it is dead, run `{program} force-unlock {}`",
            shell_word(&self.id)
        ))
    }
}

impl fmt::Display for StateLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, lock {}", self.who, self.operation, self.id)?;
        self.created.map_or(Ok(()), |created| write!(f, ", since {created}"))?;
        f.write_str(")")
    }
}

impl Engine {
    /// The lock that stands on the state, if any, after waiting as long as `tuning` says.
    pub(crate) fn lock(
        &self,
        location: &Location,
        tuning: &Arguments,
    ) -> Result<Option<StateLock>> {
        if let Some(file) = &location.file {
            let name = file.file_name().unwrap_or_default().display();
            if !file.with_file_name(format!(".{name}.lock.info")).exists() {
                return Ok(None);
            }
        }
        // No command shows a lock; this is the cheapest one that meets it and changes nothing.
        let mut command = self.subcommand(&["state", "rm", "-no-color", "-dry-run"])?;
        command.args(tuning.filter(|name, _| name.starts_with("lock")).words());
        command.arg("sprag_lock_probe.none");
        Ok(StateLock::parse(&String::from_utf8_lossy(&self.output(command)?.stderr)))
    }

    pub(crate) fn force_unlock(&self, lock: &StateLock) -> Result<()> {
        let mut command = self.subcommand(&["force-unlock", "-no-color", "-force"])?;
        command.arg(&lock.id);
        self.succeed("force-unlock", command).map(drop)
    }
}
