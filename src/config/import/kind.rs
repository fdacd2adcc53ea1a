use std::fmt;
use std::str::FromStr;

use crate::config::ConfigError;
use crate::config::node::is_spelling;

/// The kinds of rule that Java Sentinel keeps apart, in the order in which it checks them.
///
/// `FromStr` and `Display` use the names in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// White and black lists of origins.
    Authority,
    /// Thresholds for all inbound traffic.
    System,
    /// The API gateway's flow rules.
    Gateway,
    /// Hot-parameter rules.
    Param,
    /// Flow rules.
    Flow,
    /// Circuit breakers.
    Degrade,
}

impl Kind {
    pub(super) const ALL: [Self; 6] =
        [Self::Authority, Self::System, Self::Gateway, Self::Param, Self::Flow, Self::Degrade];

    fn name(self) -> &'static str {
        match self {
            Self::Authority => "authority",
            Self::System => "system",
            Self::Gateway => "gateway",
            Self::Param => "param",
            Self::Flow => "flow",
            Self::Degrade => "degrade",
        }
    }

    #[rustfmt::skip]
    pub(super) fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Authority => &["resource", "regex", "limitApp", "strategy"],
            // The first five are in the order of Java's checks. Early consoles wrote `avgLoad`.
            Self::System => &[
                "qps", "maxThread", "avgRt", "highestSystemLoad", "highestCpuUsage", "avgLoad",
                "resource", "regex", "limitApp",
            ],
            // Files often have a flow rule's `limitApp` and `strategy` too, at their defaults.
            Self::Gateway => &[
                "resource", "resourceMode", "grade", "count", "intervalSec", "interval",
                "intervalUnit", "burst", "controlBehavior", "maxQueueingTimeoutMs", "paramItem",
                "limitApp", "strategy",
            ],
            Self::Param => &[
                "resource", "regex", "limitApp", "paramIdx", "grade", "count", "durationInSec",
                "burstCount", "controlBehavior", "maxQueueingTimeMs", "paramFlowItemList",
                "clusterMode", "clusterConfig",
            ],
            Self::Flow => &[
                "resource", "regex", "limitApp", "grade", "count", "strategy", "refResource",
                "controlBehavior", "warmUpPeriodSec", "maxQueueingTimeMs", "clusterMode",
                "clusterConfig",
            ],
            Self::Degrade => &[
                "resource", "regex", "limitApp", "grade", "count", "timeWindow", "minRequestAmount",
                "slowRatioThreshold", "statIntervalMs", "passCount", "cut", "rtSlowRequestAmount",
            ],
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Kind {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::ALL.into_iter().find(|kind| is_spelling(text, kind.name())).ok_or_else(|| {
            let kinds = Self::ALL.map(Self::name).join(", ");
            ConfigError::new(None, format!("{text:?} is not a kind of rule; the kinds are {kinds}"))
        })
    }
}
