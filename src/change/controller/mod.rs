//! The calls about changes. Each resolves what it needs from the store, asks the rules, and
//! appends what they allow.

mod approve;
mod book;
mod claim;
mod conclude;
mod govern;
mod look;
mod pieces;
mod policy;
mod propose;

pub(crate) use approve::{Approve, Tally};
pub(crate) use book::check_free;
pub(crate) use claim::{Adopt, AskCancel, Claim, Void};
pub(crate) use conclude::{Abandon, BeginRecovery, Conclude};
pub(crate) use govern::{Expect, Expected, Freeze, RecordGate, Rule};
pub(crate) use look::{
    ListChanges, ListStacks, LookAtChange, LookAtStack, OpenStack, Overview, ReadChange, ReadRecord,
};
pub(crate) use pieces::{FetchFacts, FetchPiece, Piece, PutPiece, ReadProgress, ShipFacts};
pub(crate) use policy::{Floor, ListPolicies, SetPolicy};
pub(crate) use propose::Propose;

use crate::control::Registry;

pub(crate) fn register(calls: &mut impl Registry) {
    calls.add::<OpenStack>().add::<LookAtStack>().add::<ListStacks>();
    calls.add::<LookAtChange>().add::<ListChanges>().add::<ReadChange>().add::<ReadRecord>();
    calls.add::<Propose>().add::<Approve>().add::<Tally>().add::<Void>();
    calls.add::<Claim>().add::<Adopt>().add::<AskCancel>();
    calls.add::<Conclude>().add::<BeginRecovery>().add::<Abandon>();
    calls.add::<Expect>().add::<Freeze>().add::<RecordGate>().add::<Rule>();
    calls.add::<PutPiece>().add::<FetchPiece>();
    calls.add::<ShipFacts>().add::<FetchFacts>().add::<ReadProgress>();
    calls.add::<SetPolicy>().add::<ListPolicies>();
}

#[cfg(test)]
mod tests;
