//! `sprag volume` and `sprag cutover`

mod cutover;
mod handoff;
#[cfg(target_os = "linux")]
mod node;
mod render;

use super::{Context, Report};
use crate::error::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Hand a data directory to a new owner, with never two writers
    #[command(
        subcommand,
        after_help = "Example:
  sprag volume prepare db --source /srv/db --service postgres --mount /data
  sprag volume hold db
  sprag volume adopt db
  sprag volume attach db --user postgres -- postgres -D /data"
    )]
    Volume(handoff::Command),
    /// Move a set of volumes forward together
    #[command(subcommand, after_help = "Example:\n  sprag cutover advance spring --to held")]
    Cutover(cutover::Command),
}

pub(super) fn run(command: Command, context: &Context) -> Result<Report> {
    match command {
        Command::Volume(command) => handoff::run(command, context),
        Command::Cutover(command) => cutover::run(command, context),
    }
}
