//! The plans that a thread has used lately, found faster than a hash map can.

use std::sync::Arc;

use super::Name;
use super::plan::Plan;

const SLOT_BITS: u32 = 8;
/// Longer names are not remembered.
const MAX_LENGTH: usize = 128;

/// Each name has one place here, which the next name with that place takes over.
pub(super) struct Recent(Box<[Slot; 1 << SLOT_BITS]>);

#[derive(Default)]
#[repr(align(64))]
struct Slot {
    print: Fingerprint,
    plan: Option<Arc<Plan>>,
    /// The name, if the fingerprint does not cover all of it.
    long_name: Vec<u8>,
}

/// The start, middle and end of a name, its length and its kind.
#[derive(Clone, Copy, Default)]
struct Fingerprint([u64; 4]);

impl Fingerprint {
    const COVERS: usize = 24;

    #[inline(always)]
    fn of(name: Name<'_>) -> (Self, &[u8]) {
        let (kind, text) = match name {
            Name::Route(text) => (0, text.as_bytes()),
            Name::Given(text) => (1, text.as_bytes()),
            Name::Path(text) => (2, text.as_bytes()),
        };
        let shape = (text.len() as u64) << 2 | kind;
        let words = match text.first_chunk().zip(text.last_chunk()) {
            Some((first, last)) => {
                let middle = text[(text.len() - 8) / 2..].first_chunk().unwrap_or(last);
                [*first, *middle, *last].map(u64::from_le_bytes)
            }
            None => [text.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)), 0, 0],
        };
        (Self([words[0], words[1], words[2], shape]), text)
    }

    #[inline(always)]
    fn slot(self) -> usize {
        let [a, b, c, shape] = self.0;
        let mixed = a.wrapping_add(shape) ^ b.rotate_left(21) ^ c.rotate_left(42);
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
    }
}

impl Recent {
    #[inline(always)]
    pub(super) fn get(&self, name: Name<'_>) -> Option<&Arc<Plan>> {
        let (print @ Fingerprint([a, b, c, d]), text) = Fingerprint::of(name);
        let Slot { print: Fingerprint(known), plan, long_name } = &self.0[print.slot()];
        if (known[0] ^ a) | (known[1] ^ b) | (known[2] ^ c) | (known[3] ^ d) != 0
            || text.len() > Fingerprint::COVERS && long_name != text
        {
            return None;
        }
        plan.as_ref()
    }

    pub(super) fn put(&mut self, name: Name<'_>, plan: &Arc<Plan>) {
        let (print, text) = Fingerprint::of(name);
        if text.len() > MAX_LENGTH {
            return;
        }
        let slot = &mut self.0[print.slot()];
        (slot.print, slot.plan) = (print, Some(plan.clone()));
        if text.len() > Fingerprint::COVERS {
            slot.long_name.clear();
            slot.long_name.reserve_exact(MAX_LENGTH);
            slot.long_name.extend_from_slice(text);
        }
    }

    pub(super) fn clear(&mut self) {
        self.0.iter_mut().for_each(|slot| slot.plan = None);
    }
}

impl Default for Recent {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| Slot::default())))
    }
}
