use std::cell::RefCell;
use std::io;
use std::sync::Once;

thread_local! {
    static WRITTEN: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct ThisThread;

impl io::Write for ThisThread {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        WRITTEN.with_borrow_mut(|written| written.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The lines that `work` logs on this thread.
pub(crate) fn logged(work: impl FnOnce()) -> Vec<String> {
    // One global subscriber, because `tracing` caches for all threads whether anyone listens.
    static INSTALL: Once = Once::new();
    INSTALL
        .call_once(|| tracing_subscriber::fmt().with_ansi(false).with_writer(|| ThisThread).init());
    tracing::callsite::rebuild_interest_cache();

    WRITTEN.take();
    work();
    String::from_utf8(WRITTEN.take()).unwrap().lines().map(String::from).collect()
}
