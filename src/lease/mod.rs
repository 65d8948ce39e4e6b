//! Leases say who is alive and working. They are mutable rows, changed by compare-and-swap.
//!
//! Sprag's own leases ([`own`]) and the witness's slots follow the same [`rules`] in separate
//! [`Space`]s.

mod keeper;
pub(crate) mod own;
mod rules;
mod table;

pub(crate) use keeper::Keeper;
pub(crate) use own::Fence;
pub(crate) use rules::{Lease, Tenure};

use crate::control::Registry;

pub(crate) fn register(calls: &mut impl Registry) {
    calls.add::<own::Take>().add::<own::Keep>().add::<own::Leave>();
}
