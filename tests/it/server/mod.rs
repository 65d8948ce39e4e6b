//! The server, the lease witness and the store's upkeep.

mod tokens;
