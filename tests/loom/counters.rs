//! A resource's counters, on their way from the threads into its windows.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::SECOND;
use crate::model::{both, model};
use crate::stats::{Observation, Resource};
use crate::window::Geometry;

fn resource() -> Arc<Resource> {
    Arc::new(Resource::new("job".into(), Geometry::default(), 0))
}

#[test]
fn an_event_is_counted_once_while_another_thread_crosses_an_edge() {
    model(|| {
        let resource = resource();
        let [one, other] = [0, 1].map(|thread| resource.clone().recorder(thread));
        one.record(Observation::Pass, 0, true);
        both(
            move || other.record(Observation::Pass, SECOND, true),
            || one.record(Observation::Pass, SECOND - 1, true),
        );
        let stats = resource.stats(SECOND);
        assert_eq!((stats.total.pass, stats.minute.pass), (3, 3));
    });
}

#[test]
fn a_request_that_ends_on_another_thread_does_not_overwrite_its_owners_counts() {
    model(|| {
        let resource = resource();
        let recorder = Arc::new(resource.clone().recorder(0));
        recorder.record(Observation::Pass, 0, true);
        let visitor = recorder.clone();
        both(
            move || visitor.record(Observation::Complete { rt: 3 }, 0, false),
            || recorder.record(Observation::Complete { rt: 4 }, 0, true),
        );
        let total = resource.stats(0).total;
        assert_eq!((total.complete, total.rt_sum), (2, Duration::from_nanos(7)));
    });
}

#[test]
fn a_snapshot_does_not_lose_the_least_response_time() {
    model(|| {
        let resource = resource();
        let recorder = resource.clone().recorder(0);
        recorder.record(Observation::Complete { rt: 9 }, 0, true);
        both(
            move || recorder.record(Observation::Complete { rt: 2 }, 0, true),
            || resource.history(0),
        );
        assert_eq!(resource.stats(0).total.min_rt, Some(Duration::from_nanos(2)));
    });
}
