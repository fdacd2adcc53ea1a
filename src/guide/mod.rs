//! The manual: how to do each common task, and what the rules guarantee.
//!
//! Start with [`layers`] and [`controls`], or copy from the [`recipes`].

// The pages are the files of `docs/`, which link to each other by reference. Of two definitions of a
// link the first counts, so those of `links.md` replace a page's own here.
macro_rules! pages {
    ($($name:ident: $file:literal, $summary:literal $(, $end:expr)?;)*) => {$(
        #[doc = concat!($summary, "\n\n", include_str!("links.md"))]
        // Their code needs all features.
        #[cfg_attr(
            any(not(doctest), all(
                feature = "dashboard", feature = "metrics", feature = "redis", feature = "state", feature = "time-zones"
            )),
            doc = include_str!(concat!("../../docs/", $file, ".md"))
        )]
        $(#[doc = $end])?
        pub mod $name {}
    )*};
}

pages! {
    recipes: "recipes", "Logins, plans, LLM tokens, WebSockets, reqwest, CORS and exporting statistics.";
    layers: "layers", "Where to put the layer; refusals, failures, quota headers, HTTP clients and other code.";
    controls: "controls", "Rates, bursts, pacing, warm-up and breakers, and what each guarantees.";
    keys: "keys", "A limit for each client; tiers, lists, memory and floods.";
    quotas: "quotas", "Plans, token costs, calendars, support tools, lock-outs and the state file.";
    proxies: "proxies", "The client's address behind AWS, Google Cloud, Azure, Cloudflare, Fly and nginx.";
    load_shedding: "load-shedding", "Which rule to write for overload; queues, priority and fairness.";
    rules: "rules", "Every setting, in code and in files; reloading.";
    cluster: "cluster", "One limit for all replicas, in Redis, and what holds when that fails.";
    console: "console", "Who is refused and what happened; holds and overrides.";
    observability: "observability", "Metrics, statistics, diagnostics and events.";
    testing: "testing", "Tests of your limits that need no waiting.";
    coming_from_tower_governor: "coming-from-tower-governor", "What maps to what in tower-governor.";
    coming_from_sentinel: "coming-from-sentinel", "What maps to what in Java Sentinel, and importing its rules.";
    performance: "performance", "Measured costs, and how to measure them.",
        concat!("\n## Plot\n\n<div>", include_str!("../../docs/load-shedding.svg"), "</div>");
    comparison: "comparison", "When to pick something else.";
    architecture: "architecture", "The promises, and how the code keeps them.";
}

#[cfg(all(doctest, feature = "axum"))]
#[doc = include_str!("../../README.md")]
struct Readme;
