//! The rules, against the real fold.
