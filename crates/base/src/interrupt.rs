//! A way for the host program to end a long wait, as Python must at Ctrl-C.

use std::sync::OnceLock;

use crate::{Result, ensure};

static CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// Has a wait for another user of a gallery given up once `check` returns true. Only the first
/// call counts.
pub fn set_interrupt_check(check: fn() -> bool) {
    CHECK.get_or_init(|| check);
}

/// Fails if the host program wants the wait to end.
pub fn check() -> Result<()> {
    let give_up = CHECK.get().is_some_and(|check| check());
    ensure!(!give_up, Usage, "interrupted while waiting for another user of the gallery");
    Ok(())
}
