use std::sync::mpsc::{Sender, channel};
use std::thread;

type Job = Box<dyn FnOnce() + Send>;

/// Threads that take turns, so that a test meets each thread's own state in a repeatable order.
pub(crate) struct Crew(Vec<Sender<Job>>);

impl Crew {
    pub(crate) const SIZE: usize = 3;

    pub(crate) fn new() -> Self {
        let hire = |_| {
            let (sender, jobs) = channel::<Job>();
            thread::spawn(move || jobs.into_iter().for_each(|job| job()));
            sender
        };
        Self((0..Self::SIZE).map(hire).collect())
    }

    pub(crate) fn run<R: Send + 'static>(
        &self,
        thread: usize,
        job: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let (sender, result) = channel();
        self.0[thread].send(Box::new(move || sender.send(job()).unwrap())).unwrap();
        result.recv().expect("the job panicked")
    }
}
