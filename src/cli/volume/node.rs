//! `sprag volume`: the commands that run where the data is.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::json;

use super::render;
use crate::cli::output::note;
use crate::cli::{Context, Report};
use crate::error::Result;
use crate::process::text::some_of;
use crate::volume::attach::{self, Owner, keeper};
use crate::volume::runner::Node;
use crate::volume::{NodeName, VolumeName, provider};

#[derive(clap::Subcommand)]
pub(in crate::cli) enum Command {
    /// Fence the directory, so that its old owner can no longer write to it
    #[command(after_help = "Example:\n  systemctl stop postgresql && sprag volume hold db")]
    Hold {
        /// The volume
        name: VolumeName,
        /// Which node this machine is [default: the token's node, or this host's name]
        #[arg(long, value_name = "NAME", env = "SPRAG_NODE")]
        node: Option<NodeName>,
    },
    /// Make a held volume the new owner's, for good
    #[command(after_help = "Example:\n  sprag volume adopt db")]
    Adopt {
        /// The volume
        name: VolumeName,
    },
    /// Run the new owner with the exclusive attachment, and exit with its status
    #[command(
        after_help = "The command finds the volume in $SPRAG_VOLUME_PATH and, if sprag runs as root, at the mount path.

Example:\n  sprag volume attach db --user postgres -- postgres -D /data"
    )]
    Attach {
        /// The volume
        name: VolumeName,
        /// Run the command as this user: a name, a uid, or USER:GROUP
        #[arg(long)]
        user: Option<String>,
        /// The new owner, and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Give a held volume back to its old owner, as it was
    #[command(after_help = "Example:\n  sprag volume abort db")]
    Abort {
        /// The volume
        name: VolumeName,
    },
    #[command(hide = true)]
    Provider { state: PathBuf },
    #[command(hide = true)]
    Keeper { channel: i32 },
}

pub(super) fn run(command: Command, context: &Context) -> Result<Report> {
    let enter = |name| Node::enter(context.home()?, context.link()?, name);
    match command {
        Command::Hold { name, node } => {
            let decided = enter(name)?.hold(node)?;
            let fence = decided.current.fence.as_ref();
            if let Some(unseen @ 1..) = fence.map(|fence| fence.statement.unseen_processes) {
                note(format_args!(
                    "warning: sprag has no right to inspect {unseen} of the processes here, and assumes that they do not use the volume"
                ));
            }
            render::step(&decided, json!({}))
        }
        Command::Adopt { name } => render::step(&enter(name)?.adopt()?, json!({})),
        Command::Abort { name } => render::step(&enter(name)?.abort()?, json!({})),
        Command::Attach { name, user, command } => {
            let owner = Owner { command, user, divert_stdout: context.json };
            let ended = attach::attach(context.home()?, || context.link(), &name, owner)?;
            let left =
                if ended.lingering { attach::attached(context.home()?, &name)? } else { vec![] };
            if !left.is_empty() {
                note(format_args!("The volume {name} stays attached to {}.", some_of(&left)));
            }
            let json = json!({
                "volume": name,
                "exit_code": ended.exit_code,
                "attached": render::processes(&left),
            });
            Ok(Report::new(json, "").with_exit_code(ended.exit_code))
        }
        Command::Provider { state } => provider::serve(&state).map(|()| Report::silent(0)),
        Command::Keeper { channel } => keeper::keep(channel).map(|()| Report::silent(0)),
    }
}
