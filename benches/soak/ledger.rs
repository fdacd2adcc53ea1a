//! What the clients saw.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tower_sentinel::{Counts, Sentinel};

use crate::shop::RATES;

#[derive(Clone, Copy, PartialEq)]
pub enum Seen {
    Passed,
    Failed,
    Refused,
    /// The client left before any answer.
    Nothing,
}

#[derive(Default)]
struct Page {
    /// One count for each kind of [`Seen`].
    counts: [u64; 4],
    /// When the latest admitted calls were sent.
    sent: VecDeque<Instant>,
    excesses: u64,
}

/// The totals of made-up names, which leave the statistics once they are idle.
#[derive(Default)]
pub struct Retired {
    live: HashMap<Arc<str>, Counts>,
    sum: Counts,
}

impl Retired {
    /// A name is idle for a minute before it goes, so a look each second sees its last total.
    pub fn watch(&mut self, sentinel: &Sentinel) {
        let names = sentinel.all_stats().into_iter().filter(|it| it.resource.starts_with('#'));
        let before =
            mem::replace(&mut self.live, names.map(|it| (it.resource, it.total)).collect());
        let gone = before.into_iter().filter(|(name, _)| !self.live.contains_key(name));
        self.sum = gone.fold(self.sum, |sum, (_, total)| sum + total);
    }
}

#[derive(Default)]
pub struct Ledger(Mutex<BTreeMap<&'static str, Page>>);

impl Ledger {
    /// `sent` is given for the calls that share the allowance that is being watched.
    pub fn note(&self, resource: &'static str, seen: Seen, sent: Option<Instant>) {
        let mut pages = self.0.lock().unwrap();
        let page = pages.entry(resource).or_default();
        page.counts[seen as usize] += 1;
        let limit = RATES.iter().find(|(name, _)| *name == resource);
        if let (Seen::Passed, Some(sent), Some((_, limit))) = (seen, sent, limit) {
            page.sent.push_back(sent);
            if page.sent.len() > *limit as usize {
                let all_within = page.sent.iter().min().unwrap().elapsed();
                page.excesses += u64::from(all_within < Duration::from_secs(1));
                page.sent.pop_front();
            }
        }
    }

    pub fn requests(&self) -> u64 {
        self.0.lock().unwrap().values().flat_map(|page| page.counts).sum()
    }

    pub fn check(&self, sentinel: &Sentinel, retired: &Retired) {
        let all = sentinel.all_stats();
        for (resource, Page { counts, excesses, .. }) in &*self.0.lock().unwrap() {
            // Made-up names and paths are counted under many resources.
            let ours = all.iter().filter(|stats| match *resource {
                "made up" => stats.resource.starts_with(['#', '<']) || &*stats.resource == "/*",
                _ => &*stats.resource == *resource,
            });
            let gone = (*resource == "made up").then_some(retired.sum);
            let total = ours.map(|stats| stats.total).chain(gone).reduce(|a, b| a + b).unwrap();
            let [passed, failed, refused, unanswered] = *counts;
            println!(
                "{resource}: {passed} passed, {failed} failed, {refused} refused, {unanswered} left"
            );

            assert_eq!(*excesses, 0, "{resource} exceeded its limit");
            assert_eq!(total.exception, failed, "{resource}");
            if unanswered == 0 {
                assert_eq!((total.pass, total.block), (passed + failed, refused), "{resource}");
            } else {
                // A request that is given up while it waits for its turn is counted nowhere.
                assert!(total.pass > passed && total.block >= refused, "{resource}");
                assert!(total.pass + total.block <= counts.iter().sum(), "{resource}");
            }
        }
    }
}
