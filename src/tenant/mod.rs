//! The tenant job.

use crate::control::Registry;

pub(crate) fn register(_calls: &mut impl Registry) {}

/// Starts the work that a server does for tenants unasked, if `dir`'s sprag.toml has `[tenants]`.
/// It ends when the returned guard is dropped.
pub(crate) fn start_background(
    _link: &crate::control::Link,
    _dir: &std::path::Path,
) -> crate::error::Result<impl Send + use<>> {
    Ok(())
}
