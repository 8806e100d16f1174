//! The types of `fork.rs` for a system that has no `fork`, where they have nothing to do.

/// The process in which a value was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(());

impl Process {
    /// The calling process.
    pub fn current() -> Self {
        Self(())
    }

    /// Always true, as no other process has a copy.
    pub fn is_current(self) -> bool {
        true
    }
}

/// Would make any `fork` wait.
pub struct NoFork(());

impl NoFork {
    /// Returns at once.
    pub fn enter() -> Self {
        Self(())
    }
}
