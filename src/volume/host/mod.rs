//! What a node does to its machine, and asks of its kernel.

mod mounts;
pub(super) mod users;
pub(super) mod vault;
