//! Pure folds from events to state, and their store.
