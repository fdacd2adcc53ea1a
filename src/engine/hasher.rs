//! From the values of a key to its place in a table, in a way that clients can't predict.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::{FoldHasher, RandomState};
#[cfg(feature = "state")]
use siphasher::sip::SipHasher13;

#[derive(Clone)]
pub(super) enum KeyHasher {
    Fast(RandomState),
    /// For a state file, whose hashes must be the same in every process and every release.
    #[cfg(feature = "state")]
    Stable([u8; 16]),
}

pub(super) enum KeyHash {
    Fast(FoldHasher<'static>),
    #[cfg(feature = "state")]
    Stable(SipHasher13),
}

impl Default for KeyHasher {
    fn default() -> Self {
        Self::Fast(RandomState::default())
    }
}

impl KeyHasher {
    #[inline(always)]
    pub(super) fn start(&self) -> KeyHash {
        match self {
            Self::Fast(state) => KeyHash::Fast(state.build_hasher()),
            #[cfg(feature = "state")]
            Self::Stable(secret) => KeyHash::Stable(SipHasher13::new_with_key(secret)),
        }
    }
}

macro_rules! write_number {
    ($name:ident: $type:ty) => {
        #[inline(always)]
        fn $name(&mut self, number: $type) {
            match self {
                Self::Fast(hash) => hash.$name(number),
                #[cfg(feature = "state")]
                Self::Stable(hash) => hash.write(&number.to_be_bytes()),
            }
        }
    };
}

impl Hasher for KeyHash {
    write_number!(write_u64: u64);
    write_number!(write_u128: u128);

    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        match self {
            Self::Fast(hash) => hash.write(bytes),
            #[cfg(feature = "state")]
            Self::Stable(hash) => hash.write(bytes),
        }
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        match self {
            Self::Fast(hash) => hash.finish(),
            #[cfg(feature = "state")]
            Self::Stable(hash) => hash.finish(),
        }
    }
}
