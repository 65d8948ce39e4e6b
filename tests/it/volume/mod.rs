//! Volume handoffs on real directories, processes and mounts. They pass with and without root.

mod attach;
mod campaign;
mod cutover;
mod hold;
mod interrupted;
mod postgresql;
pub mod rig;
