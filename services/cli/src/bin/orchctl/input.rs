//! What users hand in: files, standard input, and pairs of a key and a value.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::output;

/// More than the API takes of any text but a job file.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

pub fn name(path: &Path) -> String {
    if path == "-" { "<stdin>".to_owned() } else { output::printable(&path.to_string_lossy()) }
}

/// `-` is standard input.
pub fn bytes(path: &Path, most: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(most as u64 + 1).read_to_end(&mut bytes);
    let length =
        if path == "-" { read(&mut io::stdin()) } else { File::open(path).and_then(|mut file| read(&mut file)) };
    let length = length.with_context(|| format!("cannot read {}", name(path)))?;
    ensure!(length <= most, "{} is over the limit of {} KiB", name(path), most >> 10);
    Ok(bytes)
}

/// For a file that is read for what it says, however an editor saved it.
pub fn text(path: &Path, most: usize) -> Result<String> {
    orch_files::text::decode(&bytes(path, most)?).with_context(|| format!("cannot read {}", name(path)))
}

/// For a file that is stored byte for byte.
pub fn verbatim(path: &Path, most: usize) -> Result<String> {
    String::from_utf8(bytes(path, most)?).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        anyhow!("line {line} of {} is not UTF-8 text; save the file as UTF-8, or encode it with base64", name(path))
    })
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("it has no `=` before its value")
}
