//! The traffic: everyday customers, and one kind of trouble after another. It repeats each minute.

use std::sync::mpsc::Sender;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use crate::client::{Client, Flow, Tally};

struct Scene {
    story: &'static str,
    seconds: u64,
    /// These take the place of the everyday flows of the same senders, and are reported on.
    flows: &'static [Flow],
}

const fn flow(sender: &'static str, path: &'static str, per_second: f64) -> Flow {
    Flow { sender, path, per_second }
}

const fn calm(seconds: u64) -> Scene {
    Scene { story: "Everyday traffic, within every limit.", seconds, flows: &[] }
}

const POLITE_CLIENT: Flow = flow("polite client", "/orders/7", 25.0);
const PAYERS: Flow = flow("payers", "/pay", 20.0);

const EVERYDAY: &[Flow] = &[
    flow("searchers", "/search", 40.0),
    POLITE_CLIENT,
    flow("greedy client", "/orders/8", 10.0),
    PAYERS,
    flow("analysts", "/report?ms=60", 3.0),
    flow("listeners", "/events", 0.5),
    flow("chatters", "/socket", 0.2),
    flow("askers", "/chat?estimate=400&actual=150&plan=20000", 1.0),
    flow("designers", "/burn?ms=1", 2.0),
    flow("collectors", "/broken", 0.1),
    flow("load balancer", "/healthz", 1.0),
];

const SIGN_INS: Flow = flow("members", "/login", 1.0 / 15.0);

const SCENES: &[Scene] = &[
    calm(3),
    Scene {
        story: "A burst: 300 searches a second are clipped to 100.",
        seconds: 8,
        flows: &[flow("searchers", "/search", 300.0)],
    },
    calm(4),
    Scene {
        story: "A greedy client is held to 100 a second. A polite one notices nothing.",
        seconds: 9,
        flows: &[flow("greedy client", "/orders/8", 220.0), POLITE_CLIENT],
    },
    calm(4),
    Scene {
        story: "Payments start to fail. The breaker opens, and lets only probes through.",
        seconds: 12,
        flows: &[flow("payers", "/pay?status=500", 20.0)],
    },
    Scene {
        story: "Payments are mended. The next probe succeeds, and the breaker closes.",
        seconds: 8,
        flows: &[PAYERS],
    },
    Scene {
        story: "Slow reports pile up. Four run at once, and the rest are turned away.",
        seconds: 7,
        flows: &[flow("analysts", "/report?ms=480", 30.0)],
    },
    calm(5),
];

/// A line for the screen.
pub(crate) enum Narration {
    /// What is happening now.
    Scene(&'static str),
    /// What the senders in a scene got.
    Result(String),
}

pub(crate) async fn run(client: Client, narrator: Sender<Narration>) {
    let round = Duration::from_secs(SCENES.iter().map(|scene| scene.seconds).sum());
    let mut previous = None;
    loop {
        tokio::spawn(client.clone().play(SIGN_INS, round));
        for scene in SCENES {
            // A scene starts on time, but is told of only after the last answers of the one before.
            let (end, senders) = scene.start(&client);
            if let Some((scene, senders)) = previous.replace((scene, senders)) {
                scene.report(senders, &narrator).await;
            }
            let _ = narrator.send(Narration::Scene(scene.story));
            sleep_until(end).await;
        }
    }
}

impl Scene {
    fn start(&self, client: &Client) -> (Instant, Vec<JoinHandle<Tally>>) {
        let length = Duration::from_secs(self.seconds);
        let play = |flow: &Flow| tokio::spawn(client.clone().play(*flow, length));
        for everyday in EVERYDAY {
            if self.flows.iter().all(|flow| flow.sender != everyday.sender) {
                play(everyday);
            }
        }
        (Instant::now() + length, self.flows.iter().map(play).collect())
    }

    async fn report(&self, senders: Vec<JoinHandle<Tally>>, narrator: &Sender<Narration>) {
        for (flow, sender) in self.flows.iter().zip(senders) {
            let tally = sender.await.expect("a sender does not panic");
            let result = format!("{}, over {} s: {tally}", flow.sender, self.seconds);
            let _ = narrator.send(Narration::Result(result));
        }
    }
}
