//! `sprag ui`

use std::io::IsTerminal;

use serde_json::json;

use super::{Context, Report};
use crate::cli::output::note;
use crate::error::Result;
use crate::server;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The loopback port to listen on [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the link. That is also all it does when its output is not a terminal
    #[arg(long)]
    no_open: bool,
}

pub(super) fn run(Args { port, no_open }: Args, context: &Context) -> Result<Report> {
    server::serve_console(context.link()?, port.unwrap_or(0), |url| {
        Report::new(json!({ "url": url }), url).print(context.json);
        note("That link opens the console, once. Ctrl-C stops it.");
        if !no_open && std::io::stdout().is_terminal() {
            // Where there is no browser, the printed link is all that is needed.
            let _ = open::that_detached(url);
        }
    })?;
    Ok(Report::silent(0))
}
