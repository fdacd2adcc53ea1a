//! Headless Chromium or Firefox, driven through `chromedriver` or `geckodriver`.

use std::fs;
use std::path::Path;
use std::process::Command;

use axum::http::Request;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::programs::Program;
use crate::support::{eventually, get, send};

pub(crate) const TAB: &str = "\u{e004}";
pub(crate) const ENTER: &str = "\u{e007}";
pub(crate) const ESCAPE: &str = "\u{e00c}";
pub(crate) const LEFT: &str = "\u{e012}";

/// One browser at a time is enough for a small machine.
static TURN: Mutex<()> = Mutex::const_new(());

pub(crate) struct Browser {
    session: String,
    pub(crate) is_firefox: bool,
    _driver: Program,
    _profile: tempfile::TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Browser {
    pub(crate) async fn start() -> Self {
        let turn = TURN.lock().await;
        let mut command = Command::new("chromedriver");
        command.arg("--port=0");
        let driver = Program::start(command, "started successfully on port ");
        let root = format!("http://127.0.0.1:{}/session", driver.announced.trim_end_matches('.'));

        let profile = tempfile::tempdir().unwrap();
        let profile_flag = format!("--user-data-dir={}", profile.path().display());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--hide-scrollbars",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            // Chromium ends when this pipe closes, so it can't outlive the driver.
            "--remote-debugging-pipe",
            &profile_flag,
        ];
        // Chromium does not start as root with its sandbox.
        if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
            args.push("--no-sandbox");
        }
        let wanted = json!({ "goog:chromeOptions": { "args": args } });
        let session = post(&root, json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        let session = format!("{root}/{}", session["sessionId"].as_str().unwrap());
        let browser =
            Self { session, is_firefox: false, _driver: driver, _profile: profile, _turn: turn };
        browser.resize(1440, 960).await;
        browser
    }

    pub(crate) async fn firefox() -> Self {
        let (turn, profile) = (TURN.lock().await, tempfile::tempdir().unwrap());
        let mut command = Command::new("geckodriver");
        command.args(["--port=0", "--websocket-port=0", "--profile-root"]).arg(profile.path());
        let driver = Program::start(command, "Listening on ");
        let root = format!("http://{}/session", driver.announced);
        let wanted = json!({ "moz:firefoxOptions": { "args": ["-headless"] } });
        let session = post(&root, json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        let session = format!("{root}/{}", session["sessionId"].as_str().unwrap());
        let browser =
            Self { session, is_firefox: true, _driver: driver, _profile: profile, _turn: turn };
        browser.resize(1440, 960).await;
        browser
    }

    async fn command(&self, path: &str, body: Value) -> Value {
        post(&format!("{}/{path}", self.session), body).await
    }

    async fn devtools(&self, method: &str, params: Value) -> Value {
        self.command("goog/cdp/execute", json!({ "cmd": method, "params": params })).await
    }

    pub(crate) async fn visit(&self, url: &str) {
        self.command("url", json!({ "url": url })).await;
    }

    pub(crate) async fn back(&self) {
        self.command("back", json!({})).await;
    }

    pub(crate) async fn reload(&self) {
        self.command("refresh", json!({})).await;
    }

    pub(crate) async fn resize(&self, width: u32, height: u32) {
        if self.is_firefox {
            return drop(
                self.command("window/rect", json!({ "width": width, "height": height })).await,
            );
        }
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", size).await;
    }

    pub(crate) async fn prefer(&self, scheme: &str) {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.devtools("Emulation.setEmulatedMedia", features).await;
    }

    pub(crate) async fn evaluate(&self, expression: &str) -> Value {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        self.command("execute/sync", script).await
    }

    /// The text of each visible element that `selector` finds.
    pub(crate) async fn texts(&self, selector: &str) -> Vec<String> {
        let found = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = format!("{found}.filter(it => it.checkVisibility()).map(it => it.textContent)");
        serde_json::from_value(self.evaluate(&texts).await).unwrap()
    }

    pub(crate) async fn shows(&self, selector: &str, texts: &[&str]) {
        eventually(async || self.texts(selector).await, texts).await;
    }

    pub(crate) async fn click(&self, selector: &str) {
        self.to_element(selector, "click", json!({})).await;
    }

    /// Replaces what a field holds.
    pub(crate) async fn fill(&self, selector: &str, text: &str) {
        self.to_element(selector, "clear", json!({})).await;
        self.to_element(selector, "value", json!({ "text": text })).await;
    }

    /// Touches an element, so many pixels to the right of its middle.
    pub(crate) async fn tap(&self, selector: &str, x: i32) {
        let steps = json!([
            { "type": "pointerMove", "origin": self.element(selector).await, "x": x, "y": 0 },
            { "type": "pointerDown", "button": 0 },
            { "type": "pointerUp", "button": 0 },
        ]);
        let finger = json!({ "type": "pointer", "id": "finger", "parameters": { "pointerType": "touch" }, "actions": steps });
        self.command("actions", json!({ "actions": [finger] })).await;
    }

    /// Waits until it shows.
    async fn element(&self, selector: &str) -> Value {
        eventually(async || (selector, self.texts(selector).await.is_empty()), (selector, false))
            .await;
        let found = format!("[...document.querySelectorAll({})]", json!(selector));
        self.evaluate(&format!("{found}.find(it => it.checkVisibility())")).await
    }

    async fn to_element(&self, selector: &str, command: &str, body: Value) {
        let element = self.element(selector).await;
        let id = element.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.command(&format!("element/{id}/{command}"), body).await;
    }

    pub(crate) async fn assert_fits(&self) {
        let overflow = "[document.documentElement, ...document.querySelectorAll('dialog[open]')].map(it => it.scrollWidth - it.clientWidth)";
        assert_eq!(self.evaluate(&format!("Math.max(...{overflow})")).await, 0);
    }

    pub(crate) async fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|way| json!({ "type": way, "value": key }));
        let strokes: Vec<Value> = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.command("actions", json!({ "actions": [keyboard] })).await;
    }

    /// No script has failed, no request either, and the content security policy blocked nothing.
    pub(crate) async fn assert_no_errors(&self) {
        assert_eq!(self.command("se/log", json!({ "type": "browser" })).await, json!([]));
    }

    /// Saves a picture under `target/tmp`, for whoever changes the page.
    pub(crate) async fn screenshot(&self, name: &str) {
        let shot = send(get(&format!("{}/screenshot", self.session))).await.json();
        let name = if self.is_firefox { format!("{name}-firefox") } else { name.to_owned() };
        let png = BASE64_STANDARD.decode(shot["value"].as_str().unwrap()).unwrap();
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("dashboard-{name}.png"));
        fs::write(path, png).unwrap();
    }
}

impl Drop for Browser {
    /// Firefox would outlive its driver.
    fn drop(&mut self) {
        if self.is_firefox {
            let _ = Command::new("curl")
                .args(["--silent", "--max-time", "30", "-X", "DELETE", &self.session])
                .output();
        }
    }
}

async fn post(url: &str, body: Value) -> Value {
    send(Request::post(url).body(body.to_string().into()).unwrap()).await.json()["value"].take()
}
