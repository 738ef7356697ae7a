//! Rotating, losing and removing keys.
