//! Planning, and sealing a plan as an attempt.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use super::artifacts::Artifact;
use super::vault::Inputs;
use super::{Notice, Site, both};
use crate::change::controller::{OpenStack, Piece, Propose, check_free};
use crate::change::records::{AttemptId, ChangeId, Review, Seal, Surgery, When};
use crate::change::status::View;
use crate::error::{Context, Result};
use crate::lease::Fence;
use crate::record::{Digest, DigestKey, Reference, Signer, Timestamp};
use crate::tofu::{Address, Arguments, Counts, Detail, DirLock, Engine, State};

/// What a user may ask of a new plan, beside the engine's flags.
#[derive(Clone, Copy)]
pub(crate) struct Wish<'a> {
    pub signer: &'a Signer,
    pub expect: Option<Counts>,
    /// It will be applied on another machine, so the files that it needs go with it.
    pub portable: bool,
}

/// A plan that has been made and read.
pub(super) struct Preview {
    /// What would be applied: the plan file or, in surgery, the edited state.
    pub artifact: Vec<u8>,
    pub json: Vec<u8>,
    pub diff: String,
    pub detail: Detail,
}

/// A preview with all that it was made from.
pub(super) struct Draft {
    pub preview: Preview,
    pub key: DigestKey,
    pub seal: Seal,
    pub state: State,
    pub artifacts: Vec<Artifact>,
    pub surgery: Option<Surgery>,
}

/// Where a draft is to stand in the ledger.
pub(super) struct Place {
    pub of: AttemptId,
    /// How often the stack had moved before planning began.
    pub moves: u64,
    /// For a residual: the claim before it, and the lease that recovery holds.
    pub follows: Option<(Reference, Fence)>,
    pub replaces: Option<ChangeId>,
}

impl Place {
    pub(super) fn first(moves: u64) -> Self {
        let of = AttemptId { change: ChangeId::generate(), attempt: 1 };
        Self { of, moves, follows: None, replaces: None }
    }
}

impl Site<'_> {
    /// Plans, runs the plan gates, and seals a new change.
    pub(crate) fn plan(&mut self, wish: Wish) -> Result<View> {
        let (draft, place) = self.initialised(|site| {
            let (key, place) = site.place_for_a_plan()?;
            Ok((site.draft(key, wish.portable)?, place))
        })?;
        self.propose(draft, place, wish)
    }

    /// Refuses while another change holds the stack, since its state is in flux or in doubt.
    pub(super) fn place_for_a_plan(&self) -> Result<(DigestKey, Place)> {
        let (overview, key) = self.desk.link.call(OpenStack { stack: self.stack.clone() })?;
        overview.holder().map_or(Ok(()), |holder| check_free(&holder))?;
        Ok((key, Place::first(overview.scene.stack.moves)))
    }

    pub(super) fn draft(&self, key: DigestKey, portable: bool) -> Result<Draft> {
        let _undisturbed = DirLock::shared(self.dir())?;
        // Sealed first: whatever changes while the engine reads it then counts as moved.
        let mut seal = self.seal(&key)?;
        let before = (portable || self.desk.link.is_remote()).then(|| self.listing());
        self.desk.note(format_args!("Planning {}…", self.stack));
        let (state, preview) = both(
            || self.seal_engine(&mut seal, &key).and_then(|()| self.state()),
            || self.preview(&self.engine, &self.arguments, &key),
        );
        let (preview, state) = (preview?, state?);
        let artifacts = before.map(|before| self.gather_artifacts(&before)).transpose()?;
        let artifacts = artifacts.unwrap_or_default();
        Ok(Draft { preview, key, seal, state, artifacts, surgery: None })
    }

    pub(super) fn preview(
        &self,
        engine: &Engine,
        arguments: &Arguments,
        key: &DigestKey,
    ) -> Result<Preview> {
        let planned = engine.plan(arguments, &self.desk.scratch_dir()?)?;
        let json = engine.show(&planned.file)?;
        let mut detail = Detail::read(&json, key)?;
        detail.plan.records_drift = arguments.is_on("refresh-only");
        Ok(Preview { artifact: planned.file, json, diff: planned.diff, detail })
    }

    /// Puts a draft on the record, and its private files in the vault.
    pub(super) fn propose(&mut self, draft: Draft, place: Place, wish: Wish) -> Result<View> {
        let Draft { preview, key, seal, state, artifacts, surgery } = draft;
        let Preview { artifact, json, diff, detail } = preview;
        let secrets: BTreeSet<_> = detail.secrets.iter().cloned().chain(state.secrets()).collect();
        self.conceal(secrets.clone())?;
        let diff = self.scrub(&diff);
        if !detail.plan.is_empty() || diff.contains("Warning: ") {
            self.desk.tell(Notice::Speech(format!("\n{diff}\n")));
        }

        let (follows, fence) = place.follows.unzip();
        let mut review = Review {
            stack: self.stack.clone(),
            change: place.of.change,
            attempt: place.of.attempt,
            follows,
            planned_at: Timestamp::now(),
            artifact: Digest::of_bytes(&artifact),
            inputs: String::new(),
            seal,
            state: state.mark(&key),
            unmatched_targets: self.unmatched_targets(&detail),
            plan: detail.plan,
            surgery,
            expect: wish.expect,
            rules: self.rules()?,
            gates: Vec::new(),
            stage: self.request.stage.clone(),
            arguments: self.arguments.public_words(),
            dir: self.dir().display().to_string(),
            workspace: self.location.workspace.clone(),
            engine: self.engine.version()?,
            commit: self.commit(),
        };
        review.gates = self.run_gates(&review, When::Plan, Some(&json), BTreeSet::new())?;
        let inputs = Inputs {
            before: state.inventory(&key),
            key,
            arguments: self.lasting_arguments(),
            variables: self.variables.clone(),
            ephemeral: self.module.ephemeral_given(&self.arguments),
            secrets,
            diff,
            artifacts,
        };
        let encoded = serde_json::to_vec(&inputs).or_failed("encode the plan's inputs")?;
        review.inputs = inputs.key.digest(&encoded);

        let view = self.desk.link.call(Propose {
            review: wish.signer.sign(review)?,
            moves: place.moves,
            fence,
            replaces: place.replaces,
            relayed: false,
        })?;
        if view.state().is_live() {
            let vault = self.desk.vault(&self.stack, view.id());
            vault.share(Piece::Inputs, &encoded)?;
            vault.share(Piece::Plan, &artifact)?;
        }
        self.desk.sweep(&self.stack);
        Ok(view)
    }

    /// The engine calls such a plan a success with no changes.
    fn unmatched_targets(&self, detail: &Detail) -> Vec<String> {
        let matches = |target: &&str| {
            let target = Address::new(target.trim()).normalised();
            detail.considered.iter().any(|address| address.normalised().is_within(&target))
        };
        // To destroy what is already gone is a repeat, and no slip of the pen.
        let targets = self.arguments.values("target").filter(|_| !self.arguments.is_on("destroy"));
        targets.filter(|target| !matches(target)).map(str::to_owned).collect()
    }

    fn commit(&self) -> Option<String> {
        let mut git = Command::new("git");
        git.args(["rev-parse", "--verify", "--quiet", "HEAD"]).current_dir(self.dir());
        let output = git.stdin(Stdio::null()).output().ok().filter(|git| git.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}
