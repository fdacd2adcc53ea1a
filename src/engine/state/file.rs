//! The state file: a heading, a version, the contents in postcard's encoding, and a checksum.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use tempfile::NamedTempFile;

use super::rules::SavedRule;
use crate::clock::Nanos;

const HEADING: &[u8] = b"tower-sentinel state\n";
const VERSION: u32 = 1;

/// Why the state could not be saved, from [`Sentinel::save_state`](crate::Sentinel::save_state).
#[derive(Debug, thiserror::Error)]
#[error("can't write the state file {path:?}: {cause}")]
pub struct StateError {
    path: PathBuf,
    cause: io::Error,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Contents {
    /// What the hashes of keys and of rules are keyed with.
    pub(super) secret: [u8; 16],
    /// The engine's time and the date, at one moment.
    pub(super) now: Nanos,
    pub(super) date: Nanos,
    pub(super) rules: Vec<SavedRule>,
    /// What operators have done, as the dashboard writes it. It takes the rest of the contents.
    #[serde(skip)]
    pub(super) journal: Vec<u8>,
}

pub(super) fn checksum(bytes: &[u8]) -> u64 {
    SipHasher13::new().hash(bytes)
}

/// Gives `None` if there is no file. The error reads on from the file's name.
pub(super) fn read(path: &Path) -> Result<Option<Contents>, String> {
    let unreadable = |error| format!("can't be read: {error}");
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(unreadable)?,
    };
    // The start alone, so that a large file of another kind is turned down at once.
    let mut start = Vec::new();
    (&mut file).take(HEADING.len() as u64 + 4).read_to_end(&mut start).map_err(unreadable)?;
    let damaged = |how: &str| {
        format!("is damaged: {how}. Put a good copy there, or delete it to start afresh")
    };
    match start.strip_prefix(HEADING).map(|version| version.try_into().map(u32::from_le_bytes)) {
        Some(Ok(VERSION)) => {}
        Some(Ok(other)) => {
            return Err(format!(
                "has the format version {other}, and this release reads only {VERSION}"
            ));
        }
        _ if start.is_empty() => return Err(damaged("it is empty")),
        None if !HEADING.starts_with(&start) => {
            return Err("is no state file, or is damaged at its start".into());
        }
        _ => return Err(damaged("it is cut off")),
    }
    let mut rest = Vec::new();
    file.read_to_end(&mut rest).map_err(unreadable)?;
    let whole = rest.split_last_chunk().filter(|(body, sum)| checksum(body).to_le_bytes() == **sum);
    let (body, _) = whole.ok_or_else(|| damaged("its checksum does not match"))?;
    let (contents, journal) =
        postcard::take_from_bytes(body).map_err(|error| damaged(&error.to_string()))?;
    Ok(Some(Contents { journal: journal.to_vec(), ..contents }))
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A new file beside the state file, which only its owner can read.
pub(super) fn draft(path: &Path) -> io::Result<NamedTempFile> {
    // Always the same name, so that what a killed process has left does not stay for good.
    let mut name = path.file_name().unwrap_or_default().to_owned();
    name.push(".tmp");
    let _ = fs::remove_file(path.with_file_name(&name));
    tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in(folder(path))
}

/// The file is whole at every moment, also through a power cut.
pub(super) fn write(path: &Path, contents: &Contents) -> Result<(), StateError> {
    let write = || -> io::Result<()> {
        let mut body = postcard::to_stdvec(contents).map_err(io::Error::other)?;
        body.extend(&contents.journal);
        let mut draft = draft(path)?;
        for part in [HEADING, &VERSION.to_le_bytes(), &body, &checksum(&body).to_le_bytes()] {
            draft.write_all(part)?;
        }
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        #[cfg(unix)]
        File::open(folder(path))?.sync_all()?;
        Ok(())
    };
    write().map_err(|cause| StateError { path: path.into(), cause })
}

/// The file itself, where the path is a link, and whatever the working directory becomes.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    if path.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    // On the first run, a link leads to no file yet.
    let target = || fs::read_link(path).map_or(path.to_owned(), |link| folder(path).join(link));
    fs::canonicalize(path).or_else(|_| std::path::absolute(target()))
}
