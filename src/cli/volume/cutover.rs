//! `sprag cutover`

use serde_json::{Value, json};

use super::render;
use crate::cli::output::table;
use crate::cli::{Context, Report};
use crate::error::Result;
use crate::store::Page;
use crate::volume::controller::{Advance, CutoverView, ListCutovers, ShowCutover};
use crate::volume::{Cutover, CutoverName, CutoverPhase};

#[derive(clap::Subcommand)]
pub(in crate::cli) enum Command {
    /// Show a cutover's phase and its volumes
    #[command(after_help = "Example:\n  sprag cutover show spring")]
    Show {
        /// The cutover
        name: CutoverName,
    },
    /// Move a cutover to its next phase, if every volume has got that far
    #[command(after_help = "Example:\n  sprag cutover advance spring --to held")]
    Advance {
        /// The cutover
        name: CutoverName,
        /// The phase to reach, which makes the command safe to repeat [default: the next]
        #[arg(long, value_name = "PHASE")]
        to: Option<CutoverPhase>,
        /// Refuse unless the cutover is at this revision
        #[arg(long, value_name = "N")]
        revision: Option<i64>,
    },
    /// List cutovers
    #[command(after_help = "Example:\n  sprag cutover list")]
    List,
}

pub(super) fn run(command: Command, context: &Context) -> Result<Report> {
    let link = context.link()?;
    match command {
        Command::Show { name } => report(&link.call(ShowCutover { cutover: name })?, json!({})),
        Command::Advance { name, to, revision } => {
            let seen = link.call(ShowCutover { cutover: name.clone() })?.cutover;
            let decided = link.call(Advance {
                cutover: name,
                to: to.or(seen.phase.next()).unwrap_or(seen.phase),
                revision: revision.or(Some(seen.revision)),
            })?;
            report(&decided.current, render::verdict(decided.status))
        }
        Command::List => {
            let all =
                Page::collect(|after| link.call(ListCutovers { after, ..Default::default() }))?;
            let rows = all.iter().map(|Cutover { name, phase, revision, handoffs, .. }| {
                [
                    name.to_string(),
                    phase.to_string(),
                    revision.to_string(),
                    handoffs.len().to_string(),
                ]
            });
            let text = table(["CUTOVER", "PHASE", "REVISION", "VOLUMES"], rows);
            Ok(Report::new(json!({ "cutovers": all.iter().map(summary).collect::<Value>() }), text))
        }
    }
}

fn summary(cutover: &Cutover) -> Value {
    let Cutover { name, phase, revision, changed_at, handoffs } = cutover;
    json!({
        "cutover": name, "phase": phase, "state": phase, "revision": revision,
        "changed_at": changed_at, "handoffs": handoffs,
    })
}

fn report(view: &CutoverView, more: Value) -> Result<Report> {
    let Cutover { name, phase, revision, .. } = &view.cutover;
    let (volumes, table) = render::list(&view.volumes)?;
    let json = render::merged([summary(&view.cutover), json!({ "volumes": volumes }), more]);
    Ok(Report::new(
        json,
        format!("The cutover {name} is {phase}, at revision {revision}.\n\n{table}"),
    ))
}
