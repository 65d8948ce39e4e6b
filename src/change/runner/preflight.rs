//! All that is checked under the lease before a claim. Nothing here spends the plan.

use std::collections::BTreeSet;

use super::vault::{Inputs, Vault};
use super::{Site, both};
use crate::change::controller::{RecordGate, Void};
use crate::change::records::{Part, Review, When};
use crate::change::status::Stack;
use crate::error::{Error, Result};
use crate::lease::Fence;
use crate::process::text::some_of;
use crate::record::{DigestKey, Signed};
use crate::tofu::{Detail, Flag, Plan, State};

/// An attempt that may be claimed now.
pub(super) struct Cleared {
    pub inputs: Inputs,
    pub artifact: Vec<u8>,
    /// The plan's JSON, if anything had need of it.
    pub json: Option<Vec<u8>>,
    pub state: State,
}

impl Site<'_> {
    /// `fresh` says that this command has itself just planned it, and so has seen what the plan
    /// file holds.
    pub(super) fn preflight(
        &mut self,
        signed: &Signed<Review>,
        stack: &Stack,
        fence: &Fence,
        fresh: bool,
    ) -> Result<Cleared> {
        let review = &signed.statement;
        let (inputs, artifact) =
            self.unseal(&self.desk.vault(&review.stack, review.id()), review, fence)?;
        self.resume(&inputs)?;
        self.check_seal(review, &self.seal(&inputs.key)?, &[Part::Target])?;
        self.check_ephemeral(&inputs)?;
        self.restore_artifacts(&inputs.artifacts)?;
        if !fresh && !self.module.is_initialised() {
            self.init(&[])?;
        }

        let is_gated = review.gates_at(When::PreApply).next().is_some();
        let wants_json =
            review.surgery.is_none() && (is_gated || !fresh || self.config.settings.exact_recovery);
        let json = self.initialised(|site| {
            let mut seal = site.seal(&inputs.key)?;
            site.check_seal(review, &seal, &[Part::CHECKOUT, &[Part::Arguments]].concat())?;
            let (version, json) = both(
                || (!fresh).then(|| site.seal_engine(&mut seal, &inputs.key)).transpose(),
                || wants_json.then(|| site.engine.show(&artifact)).transpose(),
            );
            version?.map_or(Ok(()), |()| site.check_seal(review, &seal, Part::ALL)).and(json)
        })?;
        if let Some(json) = json.as_deref().filter(|_| !fresh) {
            check_derivation(review, json, &inputs.key)?;
            self.repeat_plan_gates(signed, json)?;
        }

        let open =
            review.gates().iter().filter(|gate| gate.ruling && stack.note_on(gate).is_none());
        let open = open.map(|gate| gate.name.clone()).collect();
        for run in self.run_gates(review, When::PreApply, json.as_deref(), open)? {
            let (change, fence) = (Some(review.change.clone()), Some(fence.clone()));
            self.desk.link.call(RecordGate { stack: stack.name.clone(), change, run, fence })?;
        }

        // Last, since gates can take long.
        let tuning = self.arguments.only(&[Flag::Tuning]);
        let (lock, state) = both(|| self.engine.lock(&self.location, &tuning), || self.state());
        if let Some(lock) = lock? {
            return Err(lock.refusal(&self.engine));
        }
        let state = state?;
        self.check_unmoved(review, &state, &inputs.key)?;
        if review.surgery.is_some() {
            super::surgery::check_edits(review, &state, &State::parse(&artifact)?, &inputs.key)?;
        }
        Ok(Cleared { inputs, artifact, json, state })
    }

    fn unseal(&self, vault: &Vault, review: &Review, fence: &Fence) -> Result<(Inputs, Vec<u8>)> {
        let read = || Ok((vault.inputs(review, Some(fence))?, vault.plan(review, Some(fence))?));
        read().inspect_err(|error: &Error| {
            if error.code() == "plan_missing" {
                let _ =
                    self.desk.link.call(Void { of: review.id(), why: "its files are gone".into() });
            }
        })
    }

    /// The engine would find this out only after the claim.
    pub(super) fn check_ephemeral(&self, inputs: &Inputs) -> Result<()> {
        let given = self.module.ephemeral_given(&self.arguments);
        let missing = some_of(inputs.ephemeral.difference(&given));
        if missing.is_empty() {
            return Ok(());
        }
        let message =
            format!("ephemeral variables are never stored, and these lack a value: {missing}");
        Err(Error::invalid("missing_variable", message)
            .with_hint("run this again with -var NAME=VALUE, or with TF_VAR_NAME set"))
    }

    /// Puts a plan down as stale if the state is not the one that it was made from.
    pub(super) fn check_unmoved(
        &self,
        review: &Review,
        state: &State,
        key: &DigestKey,
    ) -> Result<()> {
        let (was, is) = (&review.state, state.mark(key));
        let why = match () {
            () if *was == is => return Ok(()),
            () if was.serial != is.serial => {
                format!("the state has moved from serial {} to {}", was.serial, is.serial)
            }
            () if was.lineage != is.lineage => "the state has moved to another lineage".to_owned(),
            () => "the state has moved: it was edited without a new serial".to_owned(),
        };
        let view = self.desk.link.call(Void { of: review.id(), why: why.clone() })?;
        Err(view.obstacle().unwrap_or_else(|| Error::refused("stale_plan", why)))
    }

    /// What passed on another machine is only that planner's word.
    fn repeat_plan_gates(&self, signed: &Signed<Review>, json: &[u8]) -> Result<()> {
        let review = &signed.statement;
        if review.gates_at(When::Plan).next().is_none()
            || self.desk.home.signer(None)?.holds(&signed.verify()?)
        {
            return Ok(());
        }
        let runs = self.run_gates(review, When::Plan, Some(json), BTreeSet::new())?;
        let Some(run) = runs.into_iter().find(|run| !run.evidence.passed) else { return Ok(()) };
        let message = format!("gate `{}` fails here ({})", run.gate, run.evidence.ended);
        let (stack, change) = (review.stack.clone(), Some(review.change.clone()));
        self.desk.link.call(RecordGate { stack, change, run, fence: None })?;
        Err(Error::refused("gate_failed", message)
            .with_hint(format!("mend what it checks, then `sprag apply {}`", review.change)))
    }
}

fn check_derivation(review: &Review, json: &[u8], key: &DigestKey) -> Result<()> {
    let derived =
        Plan { records_drift: review.plan.records_drift, ..Detail::read(json, key)?.plan };
    if derived == review.plan {
        return Ok(());
    }
    let message =
        format!("the plan file of change {} does not do what its review says", review.change);
    Err(Error::refused("review_mismatch", message).with_hint("sprag plan"))
}
