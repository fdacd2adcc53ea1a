//! The lock-free ring under the statistics.

use std::sync::Arc;

use crate::clock::SECOND;
use crate::model::{both, model};
use crate::window::Geometry;
use crate::window::ring::Ring;

/// A ring of two one-second buckets, the first of which holds 100.
fn used_ring() -> Arc<Ring<1>> {
    let ring = Ring::new(Geometry::of(2, SECOND));
    ring.update(0, |_, count| count + 100);
    Arc::new(ring)
}

fn count(ring: &Arc<Ring<1>>, second: u64) -> impl FnOnce() + use<> {
    let ring = ring.clone();
    move || ring.update(second * SECOND, |_, count| count + 1)
}

fn live(ring: &Ring<1>, second: u64) -> Vec<(u64, u64)> {
    ring.live(second * SECOND).map(|(start, [count])| (start / SECOND, count)).collect()
}

#[test]
fn two_writers_that_claim_one_slot_lose_nothing() {
    model(|| {
        let ring = used_ring();
        both(count(&ring, 2), count(&ring, 2));
        assert_eq!(live(&ring, 2), [(2, 2)]);
    });
}

#[test]
fn a_late_writer_neither_revives_an_old_bucket_nor_wipes_the_new_one() {
    model(|| {
        let ring = used_ring();
        both(count(&ring, 0), count(&ring, 2));
        assert!(matches!(live(&ring, 2)[..], [(2, 1 | 2)]));
    });
}

#[test]
fn a_reader_sees_a_bucket_whole_or_not_at_all_while_its_slot_is_claimed() {
    model(|| {
        let ring = used_ring();
        let ((), seen) = both(count(&ring, 2), || live(&ring, 1));
        assert!(matches!(seen[..], [] | [(0, 100)] | [(2, 0 | 1)]), "{seen:?}");
    });
}
