//! Checks a rule file, and prints its rules as TOML. Exits with 1 if the file has an error.
//!
//! ```sh
//! cargo run --example check_rules --all-features -- rules.toml
//! cargo run --example check_rules --all-features -- flow.json --sentinel flow > rules.toml
//! ```
//!
//! With `--sentinel`, the file is Java Sentinel's JSON. Its origin and parameters become the named
//! keys `origin`, `param0`, `param1` and so on.

use std::env;
use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use tower_sentinel::Rules;
use tower_sentinel::config::{Import, Kind};

const USAGE: &str =
    "usage: check_rules FILE [--sentinel flow|degrade|param|authority|system|gateway]";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let (mut file, mut kind) = (None, None::<Kind>);
    let mut arguments = env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.to_string_lossy().as_ref() {
            "-h" | "--help" => return Ok(writeln!(io::stdout(), "{USAGE}")?),
            "--sentinel" => kind = Some(arguments.next().ok_or(USAGE)?.to_string_lossy().parse()?),
            other if other.starts_with('-') || file.is_some() => return Err(USAGE.into()),
            _ => file = Some(PathBuf::from(&argument)),
        }
    }

    let file = file.ok_or(USAGE)?;
    let rules = match kind {
        None => Rules::from_file(file)?,
        Some(kind) => {
            let imported = Import::new().file(kind, file).load()?;
            imported.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            imported.rules
        }
    };
    Ok(io::stdout().write_all(rules.to_toml().as_bytes())?)
}
