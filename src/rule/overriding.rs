use std::sync::Arc;

use super::Rule;
use crate::clock::Nanos;

/// Makes a rule from the one of its name, if there is any. It is given the rule's position, for its errors.
type Edit = Arc<dyn Fn(Option<&Rule>, usize) -> Result<Rule, String> + Send + Sync>;

/// An operator's edit of one rule, which lies on top of whatever rules are loaded.
#[derive(Clone)]
pub(crate) struct Override {
    #[cfg_attr(not(feature = "dashboard"), expect(dead_code))]
    pub(crate) id: u64,
    pub(crate) rule: String,
    pub(crate) until: Nanos,
    pub(crate) edit: Edit,
    /// Why it does not fit the rules that are loaded, if it does not.
    pub(crate) problem: Option<String>,
}
