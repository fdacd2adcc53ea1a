//! Numbers as header values, without an allocation for each.

use std::sync::OnceLock;

use http::HeaderValue;

const DIGITS: usize = 6;
const PAGE: usize = 1000;

/// The numbers below a million, with leading zeros. A page is written when it is first needed.
static PAGES: [OnceLock<Box<str>>; PAGE] = [const { OnceLock::new() }; PAGE];

#[inline]
pub(super) fn value(number: u64) -> HeaderValue {
    let (page, line) = (number / PAGE as u64, (number % PAGE as u64) as usize);
    let Some(text) = usize::try_from(page).ok().and_then(|at| PAGES.get(at)) else {
        return number.into();
    };
    let text = text.get_or_init(|| (0..PAGE).map(|line| format!("{page:03}{line:03}")).collect());
    let (end, digits) = ((line + 1) * DIGITS, number.checked_ilog10().map_or(1, |it| it + 1));
    HeaderValue::from_static(&text[end - digits as usize..end])
}
