//! From "apply" to a claim: choosing or making the plan, and getting it approved.

use std::collections::BTreeSet;

use super::{Desk, Site, Wish};
use crate::change::controller::{Approve, OpenStack, Tally, check_free};
use crate::change::records::{Approval, ChangeId, Kind, Part, State};
use crate::change::status::{Dossier, View};
use crate::error::{Error, Result};
use crate::process::text::some_of;
use crate::record::{DigestKey, Signer, Timestamp};

/// The person at the command line.
pub(crate) struct Approver<'a> {
    pub signer: &'a Signer,
    pub allow: BTreeSet<Kind>,
    /// They approve without being asked.
    pub yes: bool,
    /// Shows them a review.
    pub present: fn(&Dossier),
    /// Shows it and asks them, if there is a terminal.
    pub ask: Option<fn(&Dossier) -> bool>,
}

/// A change that was taken as far as it would go. Its record says the rest.
pub(crate) struct Settled {
    pub change: ChangeId,
    pub refusal: Option<Error>,
}

impl Desk<'_> {
    pub(crate) fn approve(
        &self,
        view: &View,
        allow: BTreeSet<Kind>,
        signer: &Signer,
        unattended: bool,
    ) -> Result<View> {
        view.obstacle().map_or(Ok(()), Err)?;
        let approval = Approval {
            change: view.change.id.clone(),
            attempt: view.change.latest.number,
            review: view.change.latest.review.clone(),
            allow,
            at: Timestamp::now(),
            epoch: Some(view.scene.epoch),
            unattended,
        };
        self.link.call(Approve { approval: signer.sign(approval)? })
    }
}

impl Site<'_> {
    /// Applies the live plan of these inputs, or else a new one.
    pub(crate) fn plan_and_apply(
        &mut self,
        approver: &Approver,
        wish: Wish,
        replan: bool,
    ) -> Result<Settled> {
        if let Some(view) = self.live_plan(wish, replan)? {
            let settled = self.apply(&view, approver, replan);
            let stale = settled
                .refusal
                .as_ref()
                .filter(|refusal| ["stale_plan", "plan_missing"].contains(&refusal.code()));
            // Nobody has looked at it but whoever now says yes, so a new plan loses nothing.
            let first_plan = view.change.latest.number == 1 && view.change.surgery.is_none();
            match stale.filter(|_| first_plan && view.change.latest.approvals.is_empty()) {
                Some(refusal) => self.desk.note(format_args!("Planning anew: {refusal}.")),
                None => return Ok(settled),
            }
        }
        let view = self.plan(wish)?;
        Ok(self.apply_sealed(&view, approver, true))
    }

    /// Applies this change and never plans, unless `replan` asks to carry its approvals over.
    pub(crate) fn apply(&mut self, view: &View, approver: &Approver, replan: bool) -> Settled {
        let settled = self.apply_sealed(view, approver, false);
        if !replan || settled.refusal.as_ref().is_none_or(|refusal| refusal.code() != "stale_plan")
        {
            return settled;
        }
        match self.replan(&settled.change, approver.signer) {
            Ok((view, None)) => self.apply_sealed(&view, approver, true),
            Ok((view, refusal)) => Settled { change: view.change.id, refusal },
            Err(error) => Settled { refusal: Some(error), ..settled },
        }
    }

    /// `fresh` says that this command has just planned it.
    pub(crate) fn apply_sealed(&self, view: &View, approver: &Approver, fresh: bool) -> Settled {
        let apply = || {
            if matches!(view.state(), State::Verified | State::Empty | State::Stopped) {
                return Ok(());
            }
            view.obstacle().map_or(Ok(()), Err)?;
            view.scene.stack.check_thawed()?;
            if let Some(shortfall) = self.desk.link.call(Tally { of: view.id() })? {
                self.obtain_approval(view, approver, shortfall)?;
            }
            // While a person thinks, anything can change.
            self.launch(view.id(), fresh && approver.yes)
        };
        Settled { change: view.change.id.clone(), refusal: apply().err() }
    }

    fn obtain_approval(&self, view: &View, approver: &Approver, shortfall: Error) -> Result<()> {
        let (needs, mut allow) = (&view.change.latest.needs, approver.allow.clone());
        // A repeat is never a matter of habit: it takes the flag.
        let may_ask = !needs.contains(&Kind::Repeat) || allow.contains(&Kind::Repeat);
        match approver.ask.filter(|_| may_ask) {
            _ if approver.yes && !needs.is_subset(&allow) => {}
            _ if approver.yes => (approver.present)(&self.desk.dossier(&view.change.id)?),
            Some(ask) => {
                if !ask(&self.desk.dossier(&view.change.id)?) {
                    return Err(Error::refused("declined", "not approved; nothing was changed")
                        .with_hint(shortfall.hint()));
                }
                allow.extend(needs);
            }
            None => {
                let (id, flag) = (&view.change.id, Kind::flag(needs));
                let hint = format!(
                    "`{}` and then `sprag apply {id}`; or `sprag apply {id} --yes{flag}`",
                    shortfall.hint()
                );
                return Err(shortfall.with_hint(hint));
            }
        }
        self.desk.approve(view, allow, approver.signer, approver.yes)?;
        self.desk.link.call(Tally { of: view.id() })?.map_or(Ok(()), Err)
    }

    /// The plan that `sprag apply` means here; `None`, with the reason told, if it must plan.
    fn live_plan(&self, wish: Wish, stale_too: bool) -> Result<Option<View>> {
        let (overview, key) = self.desk.link.call(OpenStack { stack: self.stack.clone() })?;
        let mut live = overview.views().filter(|view| {
            view.state().is_live()
                || stale_too && view.next().is_some() && view.state() == State::Stale
        });
        if let Some(holder) = overview.holder() {
            let inside = |view: &View| {
                view.change.id == holder.change.id
                    || view.change.mends.as_ref() == Some(&holder.change.id)
            };
            return live
                .find(inside)
                .map_or_else(|| check_free(&holder).map(|()| None), |view| Ok(Some(view)));
        }
        let live: Vec<_> = live.collect();
        if let Some(view) = self.of_these_inputs(&live, &key)?
            && wish.expect.is_none_or(|counts| counts == view.change.latest.counts)
        {
            return Ok(Some(view.clone()));
        }
        let mut why = String::new();
        if let Some(newest) = live.first() {
            let review = self.desk.review(&newest.change.latest)?.statement;
            let moved = review
                .seal
                .moved(&self.seal(&key)?, &[Part::CHECKOUT, &[Part::Arguments]].concat());
            if !moved.is_empty() {
                why = format!(
                    " Since change {} was sealed, these changed: {}.",
                    review.change,
                    some_of(moved)
                );
            }
        }
        self.desk
            .note(format_args!("There is no live plan of these inputs, so this plans first.{why}"));
        Ok(None)
    }

    /// The first of `views` that was planned from this checkout, with these arguments.
    fn of_these_inputs<'v>(&self, views: &'v [View], key: &DigestKey) -> Result<Option<&'v View>> {
        if views.is_empty() {
            return Ok(None);
        }
        let seal = self.seal(key)?;
        let (checkout, arguments) = (seal.digest(Part::CHECKOUT), seal.digest(&[Part::Arguments]));
        let none_given = self.lasting_arguments().deciding().is_empty();
        Ok(views.iter().find(|view| {
            let attempt = &view.change.latest;
            // Nobody retypes the flags of a plan that is approved, or that sprag itself made.
            let stands_out = !attempt.approvals.is_empty()
                || attempt.number > 1
                || view.change.surgery.is_some();
            attempt.checkout == checkout
                && (attempt.arguments == arguments || none_given && stands_out)
        }))
    }
}
