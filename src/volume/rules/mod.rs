//! The decisions, as pure functions of status, request and time.
//!
//! A rule gives the record to append, `None` for a repeat of what is already recorded, or a
//! refusal.

pub(super) mod binding;
pub(super) mod cutover;
pub(super) mod handoff;
