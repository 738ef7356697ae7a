//! The orchd and orchctl programs.
