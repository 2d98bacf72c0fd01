//! Values that must not pass to a child of `fork`, which has none of its parent's threads.

use std::sync::OnceLock;

/// The process in which something was made.
#[derive(Clone)]
pub(crate) struct Origin(forkguard::Guard);

impl Origin {
    pub(crate) fn here() -> Self {
        Self(forkguard::new())
    }

    /// Whether this is a child of that process. It makes no system call.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.clone().detected_fork()
    }
}

/// A static of which each process has its own.
///
/// A child adds its value behind its parent's, and never touches that one: a thread that the child
/// lacks may have been using it at the moment of the fork.
pub(crate) struct PerProcess<T>(OnceLock<Box<(Origin, T, PerProcess<T>)>>);

impl<T: Default> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(crate) fn get(&self) -> &T {
        let first = || Box::new((Origin::here(), T::default(), Self::new()));
        let (origin, value, in_child) = &**self.0.get_or_init(first);
        if origin.is_inherited() {
            in_child.get()
        } else {
            value
        }
    }
}
