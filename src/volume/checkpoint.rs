//! The named points between the steps of a handoff, where tests interrupt it.

pub(super) const VARIABLE: &str = "SPRAG_STOP_AT";

/// In a debug build, stops the process if `SPRAG_STOP_AT` names this point.
pub(super) fn checkpoint(name: &str) {
    if cfg!(debug_assertions) && std::env::var(VARIABLE).is_ok_and(|wanted| wanted == name) {
        eprintln!("stopped {}", std::process::id());
        let _ = signal_hook::low_level::raise(signal_hook::consts::SIGSTOP);
    }
}
