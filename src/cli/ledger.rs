//! `sprag ledger`

use std::io::{BufReader, BufWriter};
use std::path::PathBuf;

use serde_json::json;

use super::{Context, KeyArg, Report};
use crate::error::Result;
use crate::ledger;
use crate::process::text::{self, counted};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write every record as JSON Lines, ending in a signed list of all heads
    #[command(after_help = "Example:\n  sprag ledger export > ledger.jsonl")]
    Export(KeyArg),
    /// Check an export offline, or the store itself
    #[command(
        after_help = "Example:\n  sprag ledger verify ledger.jsonl --signers allowed_signers"
    )]
    Verify {
        /// An export, or - for standard input; the store if left out
        file: Option<PathBuf>,
        /// Require the heads, approvals and rulings to be signed by keys in this allowed_signers file
        #[arg(long, value_name = "FILE")]
        signers: Option<PathBuf>,
    },
}

pub(super) fn run(command: Command, context: &Context) -> Result<Report> {
    match command {
        Command::Export(key) => {
            ledger::export(
                context.link()?,
                &key.signer(context)?,
                &mut BufWriter::new(std::io::stdout()),
            )?;
            Ok(Report::silent(0))
        }
        Command::Verify { file, signers } => {
            let signers = signers.map(|file| text::read(&file, 1)).transpose()?;
            let verified = match file {
                Some(file) => {
                    ledger::verify(BufReader::new(text::open(&file)?), signers.as_deref())?
                }
                None => ledger::verify_store(context.link()?, signers.as_deref())?,
            };
            let mut text = format!(
                "The ledger is whole: {} in {}, with {}.",
                counted(verified.records, "record"),
                counted(verified.subjects, "chain"),
                counted(verified.signatures, "valid signature"),
            );
            if let Some(exporter) = &verified.exported_by {
                text += &format!("\nThe heads are signed by {exporter}.");
            }
            let mut json = json!(verified);
            json["verdict"] = "pass".into();
            Ok(Report::new(json, text))
        }
    }
}
