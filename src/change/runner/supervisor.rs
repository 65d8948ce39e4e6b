//! The process that claims an attempt and sees it to its end, whatever becomes of the terminal.

use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

use super::account::Claimed;
use super::launch::{Order, Report};
use super::preflight::Cleared;
use super::{Desk, Site};
use crate::change::controller::{Claim, Conclude, Piece};
use crate::change::records::{Ending, Review, Runner};
use crate::control::{Home, Link};
use crate::error::{Class, Context, Error, Result};
use crate::process::{files, interrupted, watch_interrupts};
use crate::record::random_hex;
use crate::tofu::DirLock;

/// How long a claim waits for the answer that says whether it was made.
const CLAIM_PATIENCE: Duration = Duration::from_secs(30);

/// How long the end of an apply waits for the store. After that, `recover` finds the same.
pub(super) const PATIENCE: Duration = Duration::from_secs(600);

/// Carries out the order on standard input.
pub(crate) fn supervise() {
    let (reports, outbox) = mpsc::channel::<Report>();
    // A listener that is suspended or gone must not hold up the work.
    let writer = std::thread::spawn(move || {
        for report in outbox {
            let line = serde_json::to_string(&report).unwrap_or_default();
            let _ = writeln!(std::io::stdout(), "{line}");
        }
    });
    let run = || {
        watch_interrupts()?;
        let order = serde_json::from_reader(std::io::stdin().lock()).or_failed("read the order")?;
        let home = &Home::open()?;
        let audience = &|notice| drop(reports.send(Report::Notice(notice)));
        carry_out(Desk { link: &Link::open(home)?, home, audience }, order)
    };
    let _ = reports.send(Report::Ended(run().err()));
    drop(reports);
    let _ = writer.join();
}

fn carry_out(desk: Desk, Order { of, request, fresh }: Order) -> Result<()> {
    let stack = desk.view(&of.change)?.change.stack;
    let lease = desk.lease(&stack, &format!("applying change {}", of.change))?;
    let (fence, view) = (lease.fence(), desk.view(&of.change)?);
    view.obstacle().map_or(Ok(()), Err)?;
    view.scene.stack.check_thawed()?;
    let signed = desk.review(&view.change.latest)?;
    let review = &signed.statement;

    let mut site = Site::open(desk, request)?;
    let _undisturbed = DirLock::shared(site.dir())?;
    let cleared = site.preflight(&signed, &view.scene.stack, &fence, fresh)?;
    // Whatever can fail without an effect is done before the claim.
    let earlier = site.trail(&view.change, &fence)?;
    let signer = desk.home.signer(None)?;
    site.keep_state_before(review, &cleared)?;
    let journal = site.open_journal(review, &cleared)?;
    if interrupted() {
        return Err(Error::refused(
            "interrupted",
            "interrupted before the claim; nothing was changed",
        )
        .with_hint(format!("sprag apply {}", of.change)));
    }

    let (nonce, runner) = (random_hex::<16>(), Runner::current());
    let claim = Claim {
        of: of.clone(),
        review: signed.digest.clone(),
        nonce: nonce.clone(),
        fence: fence.clone(),
        runner,
    };
    let view = desk.link.call_patiently(&claim, CLAIM_PATIENCE)?;
    let claimed = Claimed::new(&view, signed.clone(), signer)?;
    let conclude = |ending: Ending| {
        let conclude = Conclude { of: of.clone(), fence: fence.clone(), ending };
        desk.link.call_patiently(&conclude, PATIENCE)
    };
    let ending = match review.surgery {
        Some(_) => site.push_edit(&claimed, &cleared),
        None => site.apply_plan(&claimed, cleared, earlier, journal, &nonce),
    };
    ending.and_then(conclude).map_err(|error| {
        let message = match error.class() {
            Class::Busy => format!("change {} was taken over while it was applied", of.change),
            _ => format!("change {} was claimed, and its end is not on record: {error}", of.change),
        };
        Error::unverified("unverified", message).with_hint(format!("sprag recover {}", of.change))
    })?;
    desk.sweep(&stack);
    Ok(())
}

impl Site<'_> {
    /// OpenTofu rewrites a local state in place, so a crash can tear it.
    fn keep_state_before(&self, review: &Review, cleared: &Cleared) -> Result<()> {
        if let Some(content) = self.location.file.as_deref().map(files::read).transpose()? {
            let vault = self.desk.vault(&review.stack, review.id());
            vault.keep(Piece::Before, &content.unwrap_or_default())?;
        }
        if review.surgery.is_some() {
            let backup = self.desk.backup_file(&review.change, "")?;
            files::replace(&backup, &cleared.state.to_bytes()?)?;
        }
        Ok(())
    }
}
