//! Sprag makes infrastructure changes safe to interrupt: every effect is claimed before it
//! happens, happens under a fence, is verified afterwards, and leaves a signed record.
//!
//! Most of it is used through the `sprag` binary. This library offers what other programs need:
//! [`ledger`] checks an exported ledger offline.

#![cfg_attr(not(test), warn(clippy::unwrap_used))]

mod cli;
mod config;
mod control;
mod error;
mod lease;
pub mod ledger;
mod process;
mod record;
mod store;

#[doc(hidden)]
pub use cli::run;
pub use error::{Error, Result};
