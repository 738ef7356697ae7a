//! Reading and writing small files: text that people edit, and files that hold secrets.

pub mod key_file;
pub mod private_file;
pub mod text;
