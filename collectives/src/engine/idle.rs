//! Whether a rank that waits has anything under way.

use super::Engine;

impl Engine {
    /// Whether no message is being moved, so that only another rank's program can end a wait.
    pub fn is_idle(&self) -> bool {
        self.messaging.is_idle()
    }
}
