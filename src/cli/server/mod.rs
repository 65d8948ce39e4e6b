//! The commands that run a server and look after it, and those that use a lease witness.

mod serve;
mod token;

use super::{Context, Report};
use crate::error::Result;
use crate::store::Store;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Hold the store and the rules for a team, and witness leases
    #[command(after_help = serve::HELP)]
    Serve(serve::Args),
    /// Create, list and revoke a server's tokens
    #[command(after_help = "Example:\n  sprag token create ci --role planner")]
    Token(token::Args),
}

pub(super) fn run(command: Command, context: &Context) -> Result<Report> {
    match command {
        Command::Serve(args) => serve::run(args, context),
        Command::Token(args) => token::run(args, context),
    }
}

#[derive(clap::Args)]
struct StoreArg {
    /// The server's store: a SQLite file or a postgres:// URL [default: the one in SPRAG_HOME]
    #[arg(long, value_name = "URL", env = "SPRAG_STORE", hide_env_values = true, global = true)]
    store: Option<String>,
}

impl StoreArg {
    fn open(&self, context: &Context) -> Result<Store> {
        Store::open_file(&self.store.as_ref().map_or(context.home()?.store_file(), Into::into))
    }
}
