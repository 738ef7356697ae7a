//! Checks that the crate's modules use each other in one direction only, which the compiler does not require.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may use only the modules that come after it.
const LAYERS: [&str; 4] = ["leader", "reconcile", "placement", "round"];

fn files_of(module: &str) -> Vec<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module);
    match fs::read_dir(&path) {
        Ok(entries) => entries.map(|entry| entry.expect("the source tree is readable").path()).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn no_module_uses_a_module_above_it() {
    for (depth, module) in LAYERS.iter().enumerate() {
        for file in files_of(module) {
            let source = fs::read_to_string(&file).unwrap();
            for above in &LAYERS[..depth] {
                assert!(!source.contains(&format!("crate::{above}")), "{} uses `{above}`", file.display());
            }
        }
    }
}
