use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

/// An option that nearly every request leaves empty.
///
/// The compiler's own code to drop an option saves the registers for its contents before it looks
/// whether there are any. Over a request's few options, that is a twentieth of the layer's cost.
pub(crate) struct Rare<T>(ManuallyDrop<Option<T>>);

impl<T> Drop for Rare<T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn clear<T>(option: &mut Option<T>) {
            *option = None;
        }
        if self.0.is_some() {
            clear(&mut self.0);
        }
    }
}

impl<T> Default for Rare<T> {
    #[inline(always)]
    fn default() -> Self {
        None.into()
    }
}

impl<T> From<Option<T>> for Rare<T> {
    #[inline(always)]
    fn from(option: Option<T>) -> Self {
        Self(ManuallyDrop::new(option))
    }
}

impl<T> Deref for Rare<T> {
    type Target = Option<T>;

    #[inline(always)]
    fn deref(&self) -> &Option<T> {
        &self.0
    }
}

impl<T> DerefMut for Rare<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Option<T> {
        &mut self.0
    }
}
