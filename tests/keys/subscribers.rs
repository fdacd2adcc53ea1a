//! A `tracing` subscriber is the application's code, so the engine holds no lock while it runs.

use std::cell::Cell;
use std::sync::{Once, mpsc};
use std::thread;
use std::time::Duration;

use tower_sentinel::{Breaker, IntoRules, Key, Limit, Outcome, Rules, Sentinel};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::support::*;

/// Only a test that fails waits this long.
const STUCK: Duration = Duration::from_secs(10);

thread_local! {
    static ON_NEXT_EVENT: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

struct Hook;

impl<S: Subscriber> Layer<S> for Hook {
    fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
        if let Some(hook) = ON_NEXT_EVENT.take() {
            hook();
        }
    }
}

/// An engine that is about to log something.
struct Scene {
    sentinel: Sentinel,
    /// Makes it log.
    cause: fn(&Sentinel),
    /// Whether client 0 is admitted by the time that it logs.
    admits: bool,
}

impl Scene {
    fn new(rules: impl IntoRules, cause: fn(&Sentinel), admits: bool) -> Self {
        Self { sentinel: engine(rules).0, cause, admits }
    }

    /// Runs the cause on a thread whose subscriber calls `hook`. The channel tells of its end.
    fn start(&self, hook: impl FnOnce() + Send + 'static) -> mpsc::Receiver<()> {
        // One global subscriber, because `tracing` caches for all threads whether anyone listens.
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let subscriber = tracing_subscriber::registry().with(Hook);
            tracing::subscriber::set_global_default(subscriber).unwrap();
        });
        tracing::callsite::rebuild_interest_cache();

        let (sentinel, cause) = (self.sentinel.clone(), self.cause);
        let (end, ended) = mpsc::channel();
        thread::spawn(move || {
            ON_NEXT_EVENT.set(Some(Box::new(hook)));
            cause(&sentinel);
            _ = end.send(());
        });
        ended
    }

    /// Work that needs every lock that a cause can take, and sends whether client 0 was admitted.
    fn requests(&self) -> (impl FnOnce() + Send + use<>, mpsc::Receiver<bool>) {
        let (sentinel, (answer, answered)) = (self.sentinel.clone(), mpsc::channel());
        let work = move || {
            let is_admitted = admitted(&sentinel, 0, 1) == 1;
            flood(&sentinel, 0..100);
            drop((sentinel.rule_status(), sentinel.diagnostics()));
            _ = answer.send(is_admitted);
        };
        (work, answered)
    }

    fn a_subscriber_may_enter(self) {
        let (work, answered) = self.requests();
        self.start(work).recv_timeout(STUCK).expect("the subscriber is deadlocked");
        assert_eq!(answered.try_recv().expect("nothing was logged"), self.admits);
    }

    fn a_slow_subscriber_stalls_nobody_else(self) {
        let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let ended = self.start(move || {
            arrive.send(()).unwrap();
            _ = released.recv();
        });
        arrived.recv_timeout(STUCK).expect("nothing was logged");

        let (work, answered) = self.requests();
        thread::spawn(work);
        let is_admitted = answered.recv_timeout(STUCK).expect("requests wait for the subscriber");
        assert_eq!(is_admitted, self.admits);
        drop(release);
        ended.recv_timeout(STUCK).unwrap();
    }
}

fn fail(sentinel: &Sentinel) {
    call(sentinel, 0).enter().unwrap().finish(Outcome::Exception);
}

fn call_twice(sentinel: &Sentinel) {
    admitted(sentinel, 0, 2);
}

fn roomy() -> Limit {
    Limit::per_hour(1_000).by(Key::ClientIp)
}

/// A breaker that has been open for long enough to let a probe through.
fn due_for_a_probe(cause: fn(&Sentinel)) -> Scene {
    let (sentinel, clock) = engine(Breaker::error_count(1).open_for(MINUTE));
    fail(&sentinel);
    clock.advance(MINUTE);
    Scene { sentinel, cause, admits: false }
}

macro_rules! scenes {
    ($($name:ident: $scene:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn a_subscriber_may_enter() {
                $scene.a_subscriber_may_enter();
            }

            #[test]
            fn a_slow_subscriber_stalls_nobody_else() {
                $scene.a_slow_subscriber_stalls_nobody_else();
            }
        }
    )*};
}

scenes! {
    when_a_breaker_opens: Scene::new(Breaker::error_count(1), fail, false);
    when_a_keys_breaker_opens: Scene::new(Breaker::error_count(1).by(Key::ClientIp), fail, false);
    when_a_breaker_is_probed: due_for_a_probe(call_twice);
    when_a_rule_refuses: Scene::new(Limit::per_hour(1).by(Key::ClientIp), call_twice, false);
    when_a_shadow_rule_would_refuse:
        Scene::new(Limit::per_hour(1).by(Key::ClientIp).shadow(), call_twice, true);
    when_a_shadow_rule_would_refuse_behind_another: Scene::new(
        Rules::builder().rule("*", roomy()).rule("*", Limit::per_hour(1).shadow()),
        call_twice,
        true,
    );
    when_the_table_is_full: Scene::new(roomy().max_keys(10), |it| _ = flood(it, 0..100), true);
    when_a_key_is_missing: Scene::new(roomy(), |it| drop(it.enter("job")), true);
    when_rules_are_reloaded: Scene::new(roomy(), |it| it.reload(Limit::per_hour(0)).unwrap(), false);
    when_a_reload_fails:
        Scene::new(roomy(), |it| _ = it.reload(roomy().by(Key::named("unknown"))), true);
}
