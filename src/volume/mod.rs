//! The volume job.

use crate::control::Registry;

pub(crate) fn register(_calls: &mut impl Registry) {}
