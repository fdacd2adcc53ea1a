//! Cutting a resource's name into the segments that patterns are matched against.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use smallvec::{SmallVec, smallvec};

pub(crate) type Segments<'a> = SmallVec<[Cow<'a, str>; 12]>;

/// A way to read a path. Services disagree on what an odd path means, so a rule applies if it
/// matches either reading.
///
/// In both, a path's first segment is `/`, and a name that is no path is a single segment.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reading {
    /// As a router sees it: `..` and `a%2Fb` are ordinary segments.
    Literal,
    /// As a file server or a proxy may see it: decoded first, then with dot segments resolved.
    Resolved,
}

impl Reading {
    /// Whether the name means the same to every reader.
    pub(crate) fn is_normal(name: &str) -> bool {
        match name.strip_prefix('/') {
            None | Some("") => true,
            Some(path) => {
                !path.bytes().any(|byte| byte == b'%' || byte == b'\\')
                    && !path.split('/').any(|segment| matches!(segment, "" | "." | ".."))
            }
        }
    }

    pub(crate) fn segments(self, name: &str) -> Segments<'_> {
        if !name.starts_with('/') {
            return smallvec![name.into()];
        }
        let mut segments: Segments<'_> = smallvec!["/".into()];
        match self {
            Self::Literal => segments.extend(name.split('/').filter(|s| !s.is_empty()).map(decode)),
            Self::Resolved => {
                for segment in decode(name).split(['/', '\\']) {
                    match segment {
                        "" | "." => {}
                        ".." => segments.truncate((segments.len() - 1).max(1)),
                        _ => segments.push(segment.to_owned().into()),
                    }
                }
            }
        }
        segments
    }
}

pub(super) fn decode(text: &str) -> Cow<'_, str> {
    if text.contains('%') { percent_decode_str(text).decode_utf8_lossy() } else { text.into() }
}
