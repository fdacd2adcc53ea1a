//! Random traffic, held against plain logs of what was admitted.

use fastrand::Rng;
use tower_sentinel::Window;

use crate::*;

const PERIOD: u64 = 60_000;

fn sum_since(log: &[(u64, u64)], since: Option<u64>) -> u64 {
    log.iter().filter(|(time, _)| since.is_none_or(|it| *time > it)).map(|(_, count)| count).sum()
}

/// Times are in milliseconds.
fn pass(clock: &ManualClock, time: u64) -> u64 {
    clock.advance(Duration::from_millis(time));
    clock.now().as_millis() as u64
}

#[test]
fn each_request_is_held_to_the_amount_that_it_brings() {
    for seed in 0..60 {
        let (mut random, mut log) = (Rng::with_seed(seed), Vec::new());
        let (sentinel, clock) = engine(each(Limit::per_minute(1)).amount("rpm").cost("tokens"));
        let scale = 1 << random.u32(0..45);
        for _ in 0..600 {
            let now = pass(&clock, random.u64(0..PERIOD / 20));
            let (amount, cost) = (scale * random.u64(10..60), random.u64(1..=5 * scale));
            let call = sentinel
                .call("job")
                .key("user", "ann")
                .number("rpm", amount)
                .number("tokens", cost);
            if call.enter().is_ok() {
                assert!(sum_since(&log, now.checked_sub(PERIOD)) + cost <= amount, "seed {seed}");
                log.push((now, cost));
            } else {
                assert!(
                    sum_since(&log, now.checked_sub(PERIOD + PERIOD / 25)) + cost > amount,
                    "seed {seed}"
                );
            }
        }
    }
}

/// The log has each estimate at its admission, less any surplus, and each excess at its settlement.
#[test]
fn what_is_settled_is_paid_for_and_no_more() {
    const LIMIT: u64 = 1000;
    for seed in 0..120 {
        let (mut random, mut log, mut open) =
            (Rng::with_seed(seed), Vec::<(u64, u64)>::new(), Vec::new());
        let limit = Limit::per_minute(LIMIT);
        let limit = [limit.clone(), limit.clone().burst(LIMIT), limit.window(Window::Calendar)]
            [seed as usize % 3]
            .clone();
        let is_sliding = seed % 3 == 0;
        let (sentinel, clock) = engine(each(limit).cost("tokens"));
        let (most, mut has_owed) = (random.u64(1..3 * LIMIT), false);
        let is_honest = seed % 2 == 0;
        for _ in 0..400 {
            let (now, estimate) =
                (pass(&clock, random.u64(0..PERIOD / 10)), random.u64(0..LIMIT / 3));
            match chat(&sentinel, estimate) {
                Ok(entry) => {
                    open.push((entry, log.len()));
                    log.push((now, estimate));
                    // Nothing is admitted while any span that ends now holds more than its periods allow.
                    for periods in [1, 2, 5, 20] {
                        let allowed = LIMIT * if is_sliding { periods } else { periods + 1 };
                        assert!(
                            sum_since(&log, now.checked_sub(periods * PERIOD)) <= allowed,
                            "seed {seed}"
                        );
                    }
                }
                Err(_) if is_sliding && !has_owed => {
                    assert!(
                        sum_since(&log, now.checked_sub(PERIOD + PERIOD / 25)) + estimate > LIMIT,
                        "seed {seed}"
                    );
                }
                Err(blocked) if random.u8(..8) == 0 => {
                    let wait = blocked.retry_after().unwrap().as_nanos().div_ceil(1_000_000);
                    log.push((pass(&clock, wait as u64), estimate));
                    assert!(
                        chat(&sentinel, estimate).is_ok(),
                        "seed {seed}: Retry-After was too short"
                    );
                }
                Err(_) => {}
            }
            if !open.is_empty() && random.bool() {
                let (mut entry, at) = open.swap_remove(random.usize(..open.len()));
                let (estimate, now) = (log[at].1, pass(&clock, 0));
                let actual = random.u64(0..=if is_honest { estimate } else { most });
                entry.settle("tokens", actual);
                log[at].1 = estimate.min(actual);
                log.push((now, actual.saturating_sub(estimate)));
                has_owed |= actual > estimate;
            }
        }
    }
}

#[cfg(feature = "time-zones")]
#[test]
fn a_calendar_agrees_with_a_count_for_each_printed_date() {
    let zones = [
        "UTC",
        "Europe/Berlin",
        "America/Santiago",
        "Asia/Kathmandu",
        "Pacific/Kiritimati",
        "Asia/Beirut",
    ];
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let (limit, format, length) = match seed % 5 {
            0 => (Limit::per_minute(3).window(Window::Calendar), "%F %H:%M %z", 60),
            1 => (Limit::per_hour(3).window(Window::Calendar), "%F %H %z", 3600),
            2 => (Limit::per_calendar_day(3), "%F", 86_400),
            3 => (Limit::per_calendar_week(3), "%G %V", 604_800),
            _ => (Limit::per_calendar_month(3), "%Y %m", 2_600_000),
        };
        let zone = zones[random.usize(..zones.len())];
        let print = |second: u64| {
            let time = jiff::Timestamp::from_second(second as i64).unwrap();
            time.in_tz(zone).unwrap().strftime(format).to_string()
        };
        let (sentinel, clock) = engine(each(limit).zone(zone));
        let (mut now, mut counts) =
            (random.u64(1_700_000_000..4_200_000_000), std::collections::HashMap::new());
        clock.set_date(std::time::UNIX_EPOCH + secs(now));
        for _ in 0..1000 {
            let gap = random.u64(0..length / 2 + 1) * random.u64(0..2);
            clock.advance(secs(gap));
            now += gap;
            let count = counts.entry(print(now)).or_insert(0);
            *count += 1;
            let result = enter(&sentinel, "ann");
            assert_eq!(result.is_ok(), *count <= 3, "seed {seed}");
            if result.is_err() {
                let end = now + wait(result).as_secs();
                assert!(print(end - 1) == print(now) && print(end) != print(now), "seed {seed}");
            }
        }
    }
}
