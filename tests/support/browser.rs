//! Headless Chromium, driven over the DevTools protocol. The variable `CHROMIUM` names another
//! binary than the `chromium` on the path.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tungstenite::{Message, WebSocket};

use super::connection::connect;
use super::{Dir, Process, is_root, wait_until};

const FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--hide-scrollbars",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
];

/// One tab in a browser of its own.
pub struct Browser {
    socket: WebSocket<TcpStream>,
    session: Option<Value>,
    last_id: u64,
    loads: usize,
    errors: Vec<String>,
    process: Process,
    profile: Dir,
}

impl Browser {
    pub fn start() -> Browser {
        Browser::with_flags(&["--disable-quic", "--ignore-certificate-errors"])
    }

    pub fn with_flags(flags: &[&str]) -> Browser {
        let profile = Dir::temporary();
        let mut command = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
        command.args(FLAGS).args(flags).arg(format!("--user-data-dir={}", profile.arg("")));
        // Chromium refuses to start its sandbox as root.
        command.args(is_root().then_some("--no-sandbox"));
        let process = Process::spawn(&mut command);

        let line = process.wait_for_lines("DevTools listening on ws://", 1);
        let url = line.rsplit(' ').next().unwrap();
        let address = url.split('/').nth(2).unwrap().parse().unwrap();
        let (socket, _) = tungstenite::client(url, connect(address).unwrap()).unwrap();
        let mut browser = Browser {
            socket,
            session: None,
            last_id: 0,
            loads: 0,
            errors: vec![],
            process,
            profile,
        };

        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Page", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1100, 800);
        browser
    }

    /// Opens `url` and waits for its load event.
    #[track_caller]
    pub fn navigate(&mut self, url: &str) {
        self.load("Page.navigate", json!({ "url": url }));
    }

    /// Reloads as the reload button does, with the browser's cache on.
    pub fn reload(&mut self) {
        self.load("Page.reload", json!({}));
    }

    /// Clicks the link or button with this text, less a trailing slash, and waits for the next page.
    #[track_caller]
    pub fn follow(&mut self, text: &str) {
        let text = json!(text);
        let link = format!("a => a.textContent.trim().replace(/\\/$/, '') == {text}");
        let click = format!("[...document.querySelectorAll('a, button')].find({link}).click()");
        self.load("Runtime.evaluate", json!({ "expression": click }));
    }

    /// The value of a JavaScript expression, awaited if it is a promise.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let options =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        self.call("Runtime.evaluate", options)["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_until(&mut self, expression: &str) {
        wait_until(expression, || self.evaluate(&format!("Boolean({expression})")) == true);
    }

    /// The text that the page shows.
    pub fn text(&mut self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap().to_owned()
    }

    /// Uncaught exceptions, `console.error` calls and failed loads so far.
    pub fn console_errors(&mut self) -> Vec<String> {
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))");
        self.errors.clone()
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    pub fn prefer_dark(&mut self) {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": "dark" }] });
        self.call("Emulation.setEmulatedMedia", features);
    }

    /// Saves the whole page as `target/tmp/NAME.png`.
    pub fn screenshot(&mut self, name: &str) {
        let shot = self.call("Page.captureScreenshot", json!({ "captureBeyondViewport": true }));
        let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png"));
        std::fs::write(path, png).unwrap();
    }

    /// Calls any DevTools method and returns its result.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut call = json!({ "id": self.last_id, "method": method, "params": params });
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        self.socket.send(Message::text(call.to_string())).unwrap();
        loop {
            let mut message = self.receive();
            if message["id"] == self.last_id {
                let result = message["result"].take();
                let failed = result.get("exceptionDetails").or(result.get("errorText"));
                assert_eq!(message.get("error").or(failed), None, "{call}");
                return result;
            }
        }
    }

    #[track_caller]
    fn load(&mut self, method: &str, params: Value) {
        self.wait_until("document.readyState == 'complete'");
        let before = self.loads;
        self.call(method, params);
        while self.loads == before {
            self.receive();
        }
    }

    fn receive(&mut self) -> Value {
        let message: Value =
            serde_json::from_slice(&self.socket.read().unwrap().into_data()).unwrap();
        let params = &message["params"];
        let is_error = match message["method"].as_str() {
            Some("Page.loadEventFired") => {
                self.loads += 1;
                false
            }
            Some("Runtime.exceptionThrown") => true,
            Some("Runtime.consoleAPICalled") => params["type"] == "error",
            Some("Log.entryAdded") => params["entry"]["level"] == "error",
            _ => false,
        };
        self.errors.extend(is_error.then(|| params.to_string()));
        message
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // A killed browser's helpers would go on writing to the profile while it is removed.
        let close = json!({ "id": 0, "method": "Browser.close" }).to_string();
        if self.socket.send(Message::text(close)).is_ok() && !std::thread::panicking() {
            self.process.finish();
        }
    }
}
