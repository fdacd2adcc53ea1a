//! A handler's handle on its request's entry.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{fmt, thread};

use axum_core::extract::FromRequestParts;
use http::request::Parts;
use http::{Extensions, StatusCode};
use smallvec::SmallVec;

use super::head::RequestId;
use crate::control::Outcome;
use crate::engine::{LateEntry, Reservations};
use crate::sync::Mutex;

/// A handler's handle on the request that it was admitted for.
///
/// While it or a clone is alive, the request keeps its slots of [limits in
/// flight](crate::Limit::in_flight). Move it into the task of a WebSocket, or into any work that
/// goes on after the response. It can also [settle a cost](Self::settle), and [say how the request
/// went](Self::set_outcome). One that a panic drops makes the request an exception.
///
/// ```
/// use axum::extract::WebSocketUpgrade;
/// use axum::response::Response;
/// use tower_sentinel::Admission;
///
/// async fn echo(admission: Admission, upgrade: WebSocketUpgrade) -> Response {
///     upgrade.on_upgrade(async move |mut socket| {
///         while let Some(Ok(message)) = socket.recv().await {
///             let _ = socket.send(message).await;
///         }
///         drop(admission); // the slot is free again
///     })
/// }
/// ```
///
/// As an extractor it needs no set-up, and stands for the request in all the layers that are running
/// the handler.
///
/// Without axum, take it from the request's extensions: see
/// [`expose_admission`](crate::SentinelLayer::expose_admission).
pub struct Admission(pub(super) Arc<AdmissionState>);

/// What a request's admissions share with its layers.
#[derive(Default)]
pub(super) struct AdmissionState {
    pub(super) request: Option<RequestId>,

    /// How many admissions there are. The layers' own references don't count.
    handles: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    outcome: Option<Outcome>,
    /// One for each layer that has seen the response, and left the rest to the handler. An entry is
    /// out of its place while it is told an outcome.
    entries: SmallVec<[Place; 1]>,
    /// One for each layer that has a cost to settle.
    reservations: SmallVec<[Reservations; 1]>,
}

struct Place {
    entry: Option<LateEntry>,
    untold: VecDeque<Outcome>,
}

impl Admission {
    /// Says how the request went, instead of its status or [`classify`](crate::SentinelLayer::classify).
    ///
    /// ```
    /// use axum::response::Redirect;
    /// use tower_sentinel::{Admission, Outcome};
    ///
    /// async fn login(admission: Admission, password: String) -> Redirect {
    ///     if password != "open sesame" {
    ///         // Counts under `only_failures`, although the status is 303.
    ///         admission.set_outcome(Outcome::ClientError);
    ///         return Redirect::to("/login");
    ///     }
    ///     Redirect::to("/")
    /// }
    /// ```
    ///
    /// Until the response, a later call replaces an earlier one. After it, as from a socket's task,
    /// [`only_failures`] goes by the first outcome, or by the response's once the last clone is
    /// dropped. Breakers have by then judged the response, and only an exception changes their
    /// verdict.
    ///
    /// [`only_failures`]: crate::Limit::only_failures
    pub fn set_outcome(&self, outcome: Outcome) {
        self.0.tell(None, outcome);
    }

    /// Replaces the request's estimate of a named number with the true amount, for each rule that has
    /// that number as its [cost](crate::Limit::cost).
    ///
    /// A surplus comes back, and an excess is owed, so later requests wait for it. This works at any
    /// time, also from a stream or after the client has left. To settle again replaces the amount
    /// again, and an estimate that is never settled stands.
    ///
    /// ```
    /// use tower_sentinel::Admission;
    ///
    /// async fn chat(admission: Admission, prompt: String) -> String {
    ///     let answer = format!("You said: {prompt}");
    ///     admission.settle("tokens", (prompt.len() + answer.len()) as u64 / 4);
    ///     answer
    /// }
    /// ```
    pub fn settle(&self, number: &str, actual: u64) {
        let mut state = self.0.state.lock();
        state.reservations.iter_mut().for_each(|it| it.settle(number, actual));
        let check = state.reservations.last().map(Reservations::name_check);
        drop(state);
        if let Some(check) = check {
            check(number);
        }
    }

    /// The request's handle, which is made if there is none yet.
    pub(super) fn expose(extensions: &mut Extensions) -> &Self {
        let request = RequestId::of(extensions);
        extensions.get_or_insert_with(|| {
            Self::new(AdmissionState { request, ..AdmissionState::default() }.into())
        })
    }

    pub(super) fn new(shared: Arc<AdmissionState>) -> Self {
        shared.handles.fetch_add(1, Relaxed);
        Self(shared)
    }
}

impl AdmissionState {
    pub(super) fn outcome(&self) -> Option<Outcome> {
        self.state.lock().outcome
    }

    pub(super) fn reserve(&self, reservations: Reservations) {
        self.state.lock().reservations.push(reservations);
    }

    /// Whether the application still has an admission.
    pub(super) fn is_kept(&self) -> bool {
        self.handles.load(Acquire) > 0
    }

    /// Keeps an entry until the last admission is dropped, and returns its number.
    pub(super) fn keep(&self, entry: LateEntry) -> usize {
        let mut state = self.state.lock();
        state.entries.push(Place { entry: Some(entry), untold: VecDeque::new() });
        let (number, given) = (state.entries.len() - 1, state.outcome);
        drop(state);
        given.inspect(|outcome| self.tell(Some(number), *outcome));
        number
    }

    /// Gives an outcome to one entry, or as the handler's to all. That can emit events, so it is
    /// done outside the lock, by whichever thread has the entry.
    pub(super) fn tell(&self, only: Option<usize>, outcome: Outcome) {
        let mut state = self.state.lock();
        state.outcome = if only.is_none() { Some(outcome) } else { state.outcome };
        for number in only.map_or(0..state.entries.len(), |number| number..number + 1) {
            state.entries[number].untold.push_back(outcome);
            let Some(mut entry) = state.entries[number].entry.take() else { continue };
            while let Some(outcome) = state.entries[number].untold.pop_front() {
                drop(state);
                entry.set_outcome(outcome);
                state = self.state.lock();
            }
            state.entries[number].entry = Some(entry);
        }
    }
}

impl Clone for Admission {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if thread::panicking() {
            self.set_outcome(Outcome::Exception);
        }
        self.0.handles.fetch_sub(1, Release);
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission").finish_non_exhaustive()
    }
}

impl<S: Sync> FromRequestParts<S> for Admission {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let is_exposed = parts.extensions.get::<Self>().is_some();
        let admission = Self::expose(&mut parts.extensions).clone();
        if announce(&admission.0) || is_exposed {
            return Ok(admission);
        }
        parts.extensions.remove::<Self>();
        let problem = "This handler takes an `Admission`, but no `SentinelLayer` runs it. Add the \
            layer after the route. If a layer in between spawns a task, set `expose_admission`.";
        Err((StatusCode::INTERNAL_SERVER_ERROR, problem))
    }
}

// A handle in every request's extensions would cost two allocations, and a layer can't know which
// handlers want one. So the extractor makes it, and leaves it here for the layers that are polling.
thread_local! {
    /// How many layers are polling on this thread, and how many entries `EXTRACTED` has.
    static COUNTS: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
    /// Each with the number of layers around it that have yet to hear of it.
    static EXTRACTED: RefCell<Vec<(u32, Arc<AdmissionState>)>> = const { RefCell::new(Vec::new()) };
}

/// Says whether any layer is there to hear of it.
fn announce(admission: &Arc<AdmissionState>) -> bool {
    let (layers, extracted) = COUNTS.get();
    if layers > 0 {
        EXTRACTED.with_borrow_mut(|all| all.push((layers, admission.clone())));
        COUNTS.set((layers, extracted + 1));
    }
    layers > 0
}

/// The time during which a layer polls its inner service. At its end, even by a panic, the closure
/// is given each admission that a handler has extracted meanwhile.
pub(super) struct PollScope<F: FnMut(Arc<AdmissionState>)>(F);

impl<F: FnMut(Arc<AdmissionState>)> PollScope<F> {
    #[inline(always)]
    pub(super) fn enter(adopt: F) -> Self {
        COUNTS.with(|counts| counts.update(|(layers, extracted)| (layers + 1, extracted)));
        Self(adopt)
    }
}

impl<F: FnMut(Arc<AdmissionState>)> Drop for PollScope<F> {
    #[inline(always)]
    fn drop(&mut self) {
        let (layers, extracted) = COUNTS.get();
        COUNTS.set((layers - 1, extracted));
        if extracted > 0 {
            pass_outwards(layers, &mut self.0);
        }
    }
}

#[cold]
fn pass_outwards(layer: u32, adopt: &mut dyn FnMut(Arc<AdmissionState>)) {
    let mut all = EXTRACTED.take();
    for (layers, admission) in all.iter_mut().filter(|(layers, _)| *layers == layer) {
        adopt(admission.clone());
        *layers -= 1;
    }
    all.retain(|(layers, _)| *layers > 0);
    COUNTS.set((layer - 1, all.len() as u32));
    EXTRACTED.set(all);
}
