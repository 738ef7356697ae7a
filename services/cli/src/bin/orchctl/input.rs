//! Reads what users pass to a command: files, standard input, and `KEY=VALUE` pairs. The path `-` is standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::output;

/// The limit for every file but a job file. It is above all of the API's own limits, so that the API enforces those.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// The name of a file as messages show it.
pub fn display_name(path: &Path) -> String {
    if path == "-" { "<stdin>".to_owned() } else { output::printable(&path.to_string_lossy()) }
}

pub fn read_bytes(path: &Path, max_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(max_bytes as u64 + 1).read_to_end(&mut bytes);
    let length =
        if path == "-" { read(&mut io::stdin()) } else { File::open(path).and_then(|mut file| read(&mut file)) };
    let length = length.with_context(|| format!("cannot read {}", display_name(path)))?;
    ensure!(length <= max_bytes, "{} is over the limit of {} KiB", display_name(path), max_bytes >> 10);
    Ok(bytes)
}

/// Reads text in the encodings that editors save, such as with a byte-order mark.
pub fn read_text(path: &Path, max_bytes: usize) -> Result<String> {
    let bytes = read_bytes(path, max_bytes)?;
    orch_files::text::decode(&bytes).with_context(|| format!("cannot read {}", display_name(path)))
}

/// Reads text that is to be stored byte for byte, and so must already be UTF-8.
pub fn read_verbatim(path: &Path, max_bytes: usize) -> Result<String> {
    String::from_utf8(read_bytes(path, max_bytes)?).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        let name = display_name(path);
        anyhow!("line {line} of {name} is not UTF-8 text; save the file as UTF-8, or encode it with base64")
    })
}

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("it has no `=` before its value")
}
