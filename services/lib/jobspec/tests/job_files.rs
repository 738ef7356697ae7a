//! Compares the reader with Nomad on job files from outside the project.
//!
//! `ORCH_TEST_JOB_FILES` names a directory in which each `NAME.nomad.hcl` has a `NAME.json` beside it: what
//! `nomad job run -output` printed for it, with or without its nulls.

use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use orch_jobspec::file::{self, Options};
use serde_json::Value;

#[test]
fn job_files_give_the_values_that_nomad_gives() -> Result<(), Box<dyn Error>> {
    let Some(directory) = env::var_os("ORCH_TEST_JOB_FILES").map(PathBuf::from) else {
        // This writes to stderr directly, because the test runner captures `eprintln!`.
        writeln!(io::stderr(), "SKIPPED: set ORCH_TEST_JOB_FILES to a directory of job files to compare with Nomad")?;
        return Ok(());
    };
    let mut names = Vec::new();
    for entry in fs::read_dir(&directory)? {
        names.extend(entry?.file_name().to_string_lossy().strip_suffix(".nomad.hcl").map(str::to_owned));
    }
    names.sort();
    assert!(!names.is_empty(), "{} holds no *.nomad.hcl file", directory.display());

    let mut differences = Vec::new();
    for name in &names {
        let expected: Value = serde_json::from_slice(&fs::read(directory.join(format!("{name}.json")))?)?;
        for file in [format!("{name}.nomad.hcl"), format!("{name}.json")] {
            match read(&directory, &file) {
                Ok(job) => compare(&format!("{file}: "), &expected["Job"], &job, &mut differences),
                Err(error) => differences.push(error.to_string()),
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    writeln!(io::stderr(), "{} job files give what Nomad gives", names.len())?;
    Ok(())
}

fn read(directory: &Path, name: &str) -> Result<Value, Box<dyn Error>> {
    let options = Options { base_dir: Some(directory.to_owned()), ..Options::default() };
    Ok(file::read(name, &fs::read(directory.join(name))?, &options)?.job)
}

/// Appends each difference between the two values to `differences`. A key that is missing counts as null.
fn compare(path: &str, expected: &Value, actual: &Value, differences: &mut Vec<String>) {
    match (expected, actual) {
        (Value::Object(wanted), Value::Object(found)) => {
            for key in wanted.keys().chain(found.keys().filter(|key| !wanted.contains_key(*key))) {
                compare(&format!("{path}/{key}"), &expected[key], &actual[key], differences);
            }
        }
        (Value::Array(wanted), Value::Array(found)) if wanted.len() == found.len() => {
            for (index, (wanted, found)) in wanted.iter().zip(found).enumerate() {
                compare(&format!("{path}/{index}"), wanted, found, differences);
            }
        }
        _ if expected == actual => {}
        _ => differences.push(format!("{path}: Nomad gives {expected}, orch gives {actual}")),
    }
}
