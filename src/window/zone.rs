//! Time zones. Without the feature, UTC is the only one.

/// Times are in seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Zone(Option<Named>);

impl Zone {
    /// The error reads on from the name of a field.
    pub(crate) fn named(name: &str) -> Result<Self, String> {
        match name.trim() {
            utc if utc.eq_ignore_ascii_case("utc") => Ok(Self::default()),
            name => Named::get(name).map(|zone| Self(Some(zone))),
        }
    }

    /// How far local time is ahead of UTC.
    pub(super) fn offset(&self, time: i64) -> i64 {
        self.0.as_ref().map_or(0, |zone| zone.offset(time))
    }

    /// When the zone's clocks first show a local time, or jump over it.
    pub(super) fn first_time_at(&self, local: i64) -> i64 {
        // No zone changes its offset twice in two days.
        let [before, after] = [-86_400, 86_400].map(|it| local - self.offset(local + it));
        let shows_it = |time: i64| time + self.offset(time) == local;
        if !shows_it(before) && shows_it(after) { after } else { before }
    }
}

#[cfg(feature = "time-zones")]
#[derive(Clone, Debug, PartialEq)]
struct Named(jiff::tz::TimeZone);

#[cfg(feature = "time-zones")]
impl Named {
    fn get(name: &str) -> Result<Self, String> {
        let problem =
            || format!("has the unknown zone {name:?}; write a name such as \"Asia/Tokyo\"");
        jiff::tz::TimeZone::get(name)
            .ok()
            .filter(|zone| !zone.is_unknown())
            .map(Self)
            .ok_or_else(problem)
    }

    fn offset(&self, time: i64) -> i64 {
        jiff::Timestamp::from_second(time).map_or(0, |time| self.0.to_offset(time).seconds().into())
    }
}

#[cfg(not(feature = "time-zones"))]
#[derive(Clone, Debug, PartialEq)]
enum Named {}

#[cfg(not(feature = "time-zones"))]
impl Named {
    fn get(name: &str) -> Result<Self, String> {
        Err(format!("has the zone {name:?}, which needs the `time-zones` feature"))
    }

    fn offset(&self, _: i64) -> i64 {
        match *self {}
    }
}
