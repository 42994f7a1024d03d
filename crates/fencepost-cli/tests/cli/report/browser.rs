//! Headless Chromium, driven through ChromeDriver.

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use testkit::process::{Scratch, Server, find, output};

pub(crate) const LEFT: &str = "\u{e012}";
pub(crate) const RIGHT: &str = "\u{e014}";
pub(crate) const TAB: &str = "\u{e004}";
pub(crate) const ENTER: &str = "\u{e007}";

const FLAGS: [&str; 10] = [
    "--headless",
    // With a pipe and not a port, Chromium ends when its driver does.
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];

/// A tab with no page, no emulation and an empty console. Tests take turns in one browser.
pub(crate) struct Browser(MutexGuard<'static, Option<Session>>);

struct Session {
    _driver: Server,
    url: String,
}

impl Session {
    fn start() -> Self {
        let driver = Server::start(Scratch::new("chromedriver"), |folder, port| {
            let mut command = Command::new(find("chromedriver", "chromium-driver"));
            command
                .arg(format!("--port={port}"))
                .env("HOME", folder.path());
            command
        });
        let mut flags = FLAGS.map(String::from).to_vec();
        flags.push(format!(
            "--user-data-dir={}/profile",
            driver.folder().path().display()
        ));
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox".to_owned());
        }
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"binary": find("chromium", "chromium"), "args": flags},
            "goog:loggingPrefs": {"browser": "ALL"},
        }}});
        let url = format!("http://127.0.0.1:{}/session", driver.port());
        let url = format!(
            "{url}/{}",
            post(&url, &wanted)["sessionId"].as_str().unwrap()
        );
        Self {
            _driver: driver,
            url,
        }
    }
}

impl Browser {
    pub(crate) fn take() -> Self {
        static SHARED: Mutex<Option<Session>> = Mutex::new(None);
        let mut session = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        session.get_or_insert_with(Session::start);
        let browser = Self(session);
        browser.send("url", json!({"url": "about:blank"}));
        browser.allow_scripts(true);
        browser.resize(1200, 900);
        browser.prefer("prefers-color-scheme", "light");
        browser.console();
        browser
    }

    pub(crate) fn open(&self, page: &Path) {
        assert!(page.is_file(), "no {page:?}");
        self.send("url", json!({"url": format!("file://{}", page.display())}));
    }

    pub(crate) fn resize(&self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.emulate("setDeviceMetricsOverride", size);
    }

    pub(crate) fn prefer(&self, feature: &str, value: &str) {
        self.emulate(
            "setEmulatedMedia",
            json!({"features": [{"name": feature, "value": value}]}),
        );
    }

    pub(crate) fn allow_scripts(&self, allowed: bool) {
        self.emulate("setScriptExecutionDisabled", json!({"value": !allowed}));
    }

    /// Clicks as a mouse would, so it fails if the element is hidden or covered.
    pub(crate) fn click(&self, selector: &str) {
        let found = self.send(
            "element",
            json!({"using": "css selector", "value": selector}),
        );
        let id = found.as_object().unwrap().values().next().unwrap();
        self.send(
            &format!("element/{}/click", id.as_str().unwrap()),
            json!({}),
        );
    }

    pub(crate) fn press(&self, key: &str) {
        let strokes = ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}));
        self.send(
            "actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}),
        );
    }

    /// `$` is `querySelector`.
    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        let script = format!("const $ = (s) => document.querySelector(s); return {expression}");
        self.send("execute/sync", json!({"script": script, "args": []}))
    }

    /// What can be seen of an element, with single spaces.
    pub(crate) fn text(&self, selector: &str) -> String {
        let found = format!("$({})", json!(selector));
        let text = self.evaluate(&format!(
            "{found}.checkVisibility() ? {found}.innerText : ''"
        ));
        let words: Vec<_> = text.as_str().unwrap().split_whitespace().collect();
        words.join(" ")
    }

    /// What was logged since the last call.
    pub(crate) fn console(&self) -> Value {
        self.send("se/log", json!({"type": "browser"}))
    }

    fn emulate(&self, what: &str, how: Value) {
        self.send(
            "goog/cdp/execute",
            json!({"cmd": format!("Emulation.{what}"), "params": how}),
        );
    }

    fn send(&self, command: &str, body: Value) -> Value {
        post(
            &format!("{}/{command}", self.0.as_ref().unwrap().url),
            &body,
        )
    }
}

fn post(url: &str, body: &Value) -> Value {
    let mut curl = Command::new(find("curl", "curl"));
    curl.args([
        "-sS",
        "--fail-with-body",
        "--noproxy",
        "*",
        "--max-time",
        "300",
    ]);
    curl.args(["-H", "Content-Type: application/json", "--data-raw"]);
    let answer = output(curl.arg(body.to_string()).arg(url));
    serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
}
