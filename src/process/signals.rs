//! Ctrl-C and SIGTERM as a flag, and waiting on a condition.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::error::{Context, Result};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on Ctrl-C and SIGTERM set [`interrupted`] instead of ending the process.
pub(crate) fn watch_interrupts() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))
            .or_failed("handle signals")?;
    }
    Ok(())
}

pub(crate) fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Whether an interrupt has come since the last call. One that is taken counts as handled.
pub(crate) fn take_interrupt() -> bool {
    INTERRUPTED.swap(false, Ordering::Relaxed)
}

/// Polls until `ready` yields a value, or gives `None` once `limit` has passed.
///
/// The pause is a small share of the time waited so far, so short waits end promptly and long
/// ones cost nothing.
pub(crate) fn wait_for<T>(limit: Duration, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        if let Some(value) = ready() {
            return Some(value);
        }
        let waited = began.elapsed();
        if waited >= limit {
            return None;
        }
        std::thread::sleep(
            (waited / 64).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
}
