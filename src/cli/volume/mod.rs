//! The volume commands.

use super::{Context, Report};
use crate::error::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

pub(super) fn run(command: Command, _context: &Context) -> Result<Report> {
    match command {}
}
