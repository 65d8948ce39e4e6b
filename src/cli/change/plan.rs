//! `sprag plan`

use std::path::PathBuf;

use super::flags::EngineArgs;
use super::render;
use crate::change::records::State;
use crate::change::rules::expectation;
use crate::change::runner::{Desk, Site, Wish};
use crate::cli::{Context, KeyArg, Report};
use crate::error::Result;
use crate::process::text::shell_word;
use crate::tofu::Counts;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    expect: ExpectArg,
    /// Also write the plan to a signed, encrypted bundle, for another machine to apply
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Exit 2 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,
    #[command(flatten)]
    key: KeyArg,
    #[command(flatten)]
    engine: EngineArgs,
}

#[derive(clap::Args)]
pub(super) struct ExpectArg {
    /// Stop unless the plan reads exactly so, as in 6/0/6 or 6/0/6,import=1,move=2,forget=1
    #[arg(long, value_name = "A/C/D", value_parser = expectation::parse)]
    pub expect: Option<Counts>,
}

pub(super) fn run(args: Args, context: &Context, desk: Desk) -> Result<Report> {
    let mut site = Site::open(desk, args.engine.request(context)?)?;
    let signer = &args.key.signer(context)?;
    let view =
        site.plan(Wish { signer, expect: args.expect.expect, portable: args.out.is_some() })?;
    let dossier = desk.dossier(&view.change.id)?;
    let mut text = render::review(&dossier, render::LISTED);
    match args.out {
        // A stopped or empty plan too, so that the file is never an older plan's.
        Some(file) => {
            site.bundle(&view)?.write(&file)?;
            let file = file.to_string_lossy();
            let next = view.next().map(|next| next.replace(&*view.change.id, &shell_word(&file)));
            text += &format!(
                "\nWrote {file}.{}",
                next.map(|next| format!("\nNext: {next}")).unwrap_or_default()
            );
        }
        None => text = render::with_next(text, &view),
    }
    let code = if args.detailed_exitcode && view.state().is_live() { 2 } else { 0 };
    let stopped = dossier.shortcoming().filter(|_| view.state() == State::Stopped);
    Ok(Report::new(render::json(&dossier), text).with_exit_code(code).failing(stopped))
}
