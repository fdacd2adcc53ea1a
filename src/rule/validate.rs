//! What makes a rule valid.

use std::time::Duration;

use super::describe::Time;
use super::{
    Action, BreakerSpec, Fault, Key, LimitSpec, Pattern, Rule, Signal, Trigger, Window, parse_range,
};

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_secs(366 * 86_400);

fn require(holds: bool, field: &'static str, problem: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::new(field, problem)) }
}

fn time(field: &'static str, value: Duration, least: Duration) -> Result<(), Fault> {
    if (least..=LONGEST).contains(&value) {
        return Ok(());
    }
    let (least, value) = (Time(least), Time(value));
    Err(Fault::new(field, format!("needs a time from {least} to 366 days, not {value}")))
}

fn ratio(field: &'static str, value: f64) -> Result<(), Fault> {
    require((0.0..=1.0).contains(&value), field, "must be from 0 to 1, such as 0.5 for 50%")
}

fn window(field: &'static str, window: Window, period: Duration) -> Result<(), Fault> {
    let Window::Sentinel { buckets } = window else { return Ok(()) };
    let even = (1..=1000).contains(&buckets) && period.as_nanos().is_multiple_of(buckets.into());
    require(even, field, "needs 1 to 1000 buckets that divide the period evenly")
}

fn listed<'a>(
    field: &'static str,
    key: &Key,
    mut values: impl Iterator<Item = &'a String>,
) -> Result<(), Fault> {
    match key {
        Key::All(_) => Err(Fault::new(field, "needs a single key, not a combination")),
        Key::ClientIp => values.find(|value| parse_range(value).is_err()).map_or(Ok(()), |value| {
            let problem = "is not an address or a range such as \"10.0.0.0/8\"";
            Err(Fault::new(field, format!("value {:?} {problem}", masked(value))))
        }),
        Key::Header(_) => require(
            values.all(|value| value.trim_ascii() == value),
            field,
            "has a value with spaces around it, which no header can have",
        ),
        _ => Ok(()),
    }
}

/// Enough of a listed value to find it by. One that is long and nothing like an address may be an
/// API key in the wrong list, and errors reach the log.
fn masked(value: &str) -> String {
    let like_address = value.len() <= 64
        && value.contains(['.', ':'])
        && value.chars().all(|it| it.is_ascii_hexdigit() || ".:/*-, ".contains(it));
    if like_address || value.len() < 16 {
        return value.to_owned();
    }
    value.chars().take(4).chain(['…']).collect()
}

fn key(field: &'static str, key: &Key, patterns: &[Pattern]) -> Result<(), Fault> {
    let token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let problem = match key {
        Key::Header(name) | Key::Cookie(name) if name.is_empty() || !name.bytes().all(token) => {
            // What follows the first odd character may be a value, as in "x-api-key = 123".
            let end = name.find(|it: char| !u8::try_from(it).is_ok_and(token));
            let shown = match end.map(|end| name.split_at(end)) {
                Some((valid, rest)) if name.len() >= 16 => format!("{valid}{rest:.1}…"),
                _ => name.clone(),
            };
            format!("has {shown:?}, which is not a valid name for a header or a cookie")
        }
        Key::Query(name) | Key::Named(name) if name.is_empty() || name.trim() != name => {
            format!("has the name {name:?}, which is empty or has spaces around it")
        }
        Key::Path(name) if !patterns.iter().all(|pattern| pattern.has_parameter(name)) => {
            format!("reads the path parameter {name:?}, but the pattern has no `{{{name}}}`")
        }
        _ => return Ok(()),
    };
    Err(Fault::new(field, problem))
}

impl Rule {
    /// The rule's own pattern, and then that of the traffic that it relates to.
    pub(crate) fn patterns(&self) -> Result<Vec<Pattern>, Fault> {
        let related = self.limit().and_then(|limit| limit.relate.as_ref());
        let fields = [("resource", Some(&self.resource)), ("relate", related)].into_iter();
        let parse =
            |field, text| Pattern::parse(text).map_err(|problem| Fault::new(field, problem));
        fields.filter_map(|(field, text)| Some(parse(field, text?))).collect()
    }

    pub(crate) fn validate(&self) -> Result<(), Fault> {
        let scope = &self.scope;
        let patterns = self.patterns()?;
        if let [own, related] = &patterns[..] {
            let differs = own.text != related.text || own.methods != related.methods;
            require(differs, "relate", "must differ from `resource`")?;
        }
        if let Some(name) = &scope.name {
            require(!name.trim().is_empty() && name.len() <= 256, "name", "needs 1 to 256 bytes")?;
        }
        self.keys().try_for_each(|(field, each)| key(field, each, &patterns))?;
        for (field, tests) in [("when", &scope.when), ("unless", &scope.unless)] {
            tests.iter().try_for_each(|test| listed(field, &test.key, test.values.iter()))?;
        }
        if let Some(by) = &scope.by {
            let keyed = !matches!(self.action, Action::Deny(()) | Action::System(_));
            require(keyed, "by", "has no meaning for a deny or system rule")?;
            require(!by.parts().is_empty(), "by", "needs at least one key")?;
            let room = scope.max_keys.is_none_or(|keys| (1..=100_000_000).contains(&keys));
            require(room, "max_keys", "must be from 1 to 100000000")?;
        } else {
            require(!scope.skip_missing, "skip_missing", "needs `by`")?;
            require(scope.max_keys.is_none(), "max_keys", "needs `by`")?;
        }

        match &self.action {
            Action::Limit(limit) => limit.validate(scope.by.as_ref()),
            Action::Breaker(breaker) => breaker.validate(),
            Action::Adaptive(adaptive) => {
                require(adaptive.min >= 1, "adaptive.min", "must be at least 1")?;
                require(adaptive.max >= adaptive.min, "adaptive.max", "must be at least `min`")
            }
            Action::System(system) => match system.signal {
                Signal::MeanRt(threshold) => time("system.mean_rt", threshold, Duration::ZERO),
                Signal::Cpu(threshold) => ratio("system.cpu", threshold),
                Signal::Load(load) => {
                    require(load.is_finite() && load >= 0.0, "system.load", "must be 0 or more")
                }
            },
            Action::Deny(()) => Ok(()),
        }
    }
}

impl LimitSpec {
    fn validate(&self, by: Option<&Key>) -> Result<(), Fault> {
        if !self.tiers.is_empty() {
            listed("tier", by.ok_or_else(|| Fault::new("tier", "needs `by`"))?, self.tiers.keys())?;
        }
        let windowed =
            [("window", self.window != Window::Sliding), ("only_failures", self.only_failures)];
        let shaped = [
            ("pace", self.pace.is_some()),
            ("burst", self.burst.is_some()),
            ("warm_up", self.warm_up.is_some()),
        ];
        let forbid = |fields: &[(&'static str, bool)], problem| {
            fields.iter().try_for_each(|&(field, set)| require(!set, field, problem))
        };

        let Some(period) = self.period else {
            return forbid(
                &[&windowed[..], &shaped, &[("cluster", self.cluster)]].concat(),
                "needs a rate, not a limit in flight",
            );
        };
        time("rate", period, SHORTEST)?;
        window("window", self.window, period)?;
        if self.is_paced() {
            forbid(&windowed, "can't be combined with `pace` or `burst`")?;
        }
        if self.cluster {
            let others = [windowed[0], ("relate", self.relate.is_some())];
            forbid(&[&shaped[..], &others].concat(), "can't be combined with `cluster`")?;
        }
        if self.relate.is_some() {
            forbid(&shaped, "can't be combined with `relate`")?;
        }
        if let Some(max_wait) = self.pace {
            time("pace", max_wait, Duration::ZERO)?;
        }
        require(self.burst != Some(0), "burst", "must be at least 1")?;
        if let Some(warm_up) = self.warm_up {
            time("warm_up", warm_up, SHORTEST)?;
            let problem = "must be at least the rate's period; write the rate over a shorter one";
            require(warm_up >= period, "warm_up", problem)?;
        }
        Ok(())
    }
}

impl BreakerSpec {
    fn validate(&self) -> Result<(), Fault> {
        match self.trigger {
            Trigger::ErrorRatio(threshold) => ratio("breaker.error_ratio", threshold)?,
            Trigger::ErrorCount(count) => {
                require(count >= 1, "breaker.error_count", "must be at least 1")?;
            }
            Trigger::SlowRatio { ratio: threshold, slower_than } => {
                ratio("breaker.slow_ratio", threshold)?;
                time("breaker.slower_than", slower_than, Duration::ZERO)?;
            }
        }
        require(self.min_requests >= 1, "breaker.min_requests", "must be at least 1")?;
        require((1..=1000).contains(&self.probes), "breaker.probes", "must be from 1 to 1000")?;
        time("breaker.over", self.over, SHORTEST)?;
        time("breaker.open_for", self.open_for, SHORTEST)?;
        time("breaker.probe_timeout", self.probe_timeout, SHORTEST)?;
        window("breaker.window", self.window, self.over)
    }
}
