//! Headless Chromium, driven over WebDriver. It can reach nothing but 127.0.0.1.

use std::os::unix::fs::MetadataExt;

use reqwest::Method;
use serde_json::{Value, json};

use super::process::{PATIENCE, Process};
use super::{Terminal, tool};

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// Dropping it closes it.
pub(crate) struct Browser {
    session: String,
    driver: Process,
    _machine: Terminal,
}

impl Browser {
    /// `None` if the test has been reported as skipped.
    pub(crate) fn start(machine: &Terminal) -> Option<Self> {
        let (chromium, chromedriver) = (tool("CHROMIUM")?, tool("CHROMEDRIVER")?);
        let mut driver = Process::start(machine.command(chromedriver).arg("--port=0"));
        let port = driver.until("its port", |driver| {
            let printed = driver.outcome(None).stdout;
            Some(printed.split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        });
        let mut args = FLAGS.to_vec();
        // Chromium's sandbox refuses to start as root.
        if fs_err::metadata(machine.path(".")).unwrap().uid() == 0 {
            args.push("--no-sandbox");
        }
        let wanted = json!({
            "goog:chromeOptions": { "binary": chromium, "args": args },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let sessions = format!("http://127.0.0.1:{port}/session");
        let body = json!({ "capabilities": { "alwaysMatch": wanted } });
        let opened = call(Method::POST, &sessions, &body).unwrap();
        let session = format!("{sessions}/{}", opened["sessionId"].as_str().unwrap());
        Some(Self { session, driver, _machine: machine.clone() })
    }

    pub(crate) fn open(&self, url: &str) {
        self.post("url", json!({ "url": url }));
    }

    pub(crate) fn url(&self) -> String {
        self.eval("location.href").as_str().unwrap().into()
    }

    /// Clicks a link or a form's button, and waits for the page that follows.
    #[track_caller]
    pub(crate) fn follow(&mut self, selector: &str) {
        self.eval("window.isOldPage = true");
        self.post(&format!("{}/click", self.element(selector)), json!({}));
        let url = format!("{}/execute/sync", self.session);
        let script = script("!window.isOldPage && document.readyState == 'complete'");
        self.driver.until("the next page", |_| {
            call(Method::POST, &url, &script).ok().filter(|is_new| is_new == true)
        });
    }

    #[track_caller]
    pub(crate) fn fill(&self, selector: &str, text: &str) {
        let field = self.element(selector);
        self.post(&format!("{field}/clear"), json!({}));
        self.post(&format!("{field}/value"), json!({ "text": text }));
    }

    /// Presses these keys together, and lets go of them.
    pub(crate) fn press(&self, keys: &str) {
        let each = |kind| keys.chars().map(move |key| json!({ "type": kind, "value": key }));
        let actions = Vec::from_iter(each("keyDown").chain(each("keyUp")));
        self.post(
            "actions",
            json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": actions }] }),
        );
    }

    /// Presses Tab until an element that matches has the focus.
    #[track_caller]
    pub(crate) fn tab_to(&self, selector: &str) {
        let has_focus = format!("document.activeElement.matches({})", json!(selector));
        let is_reached = (0..60).any(|_| {
            self.press("\u{e004}");
            self.eval(&has_focus) == true
        });
        assert!(is_reached, "the keyboard does not reach {selector}");
    }

    /// The text of each element that matches, with single spaces.
    pub(crate) fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = format!(
            r"{all}.map(it => (it.matches('textarea') ? it.value : it.innerText).trim().replace(/\s+/g, ' '))"
        );
        serde_json::from_value(self.eval(&texts)).unwrap()
    }

    #[track_caller]
    pub(crate) fn shows(&self, selector: &str, text: &str) {
        let found = self.texts(selector);
        assert!(found.iter().any(|it| it.contains(text)), "no `{text}` in {selector}: {found:?}");
    }

    pub(crate) fn eval(&self, expression: &str) -> Value {
        self.post("execute/sync", script(expression))
    }

    pub(crate) fn cookies(&self) -> Value {
        call(Method::GET, &format!("{}/cookie", self.session), &Value::Null).unwrap()
    }

    /// Failed requests and breaches of the content security policy since the last call.
    pub(crate) fn take_errors(&self) -> Value {
        self.post("se/log", json!({ "type": "browser" }))
    }

    pub(crate) fn set_width(&self, pixels: u32) {
        let screen =
            json!({ "width": pixels, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
    }

    /// Adds these to every later request.
    pub(crate) fn send_headers(&self, headers: Value) {
        self.devtools("Network.enable", json!({}));
        self.devtools("Network.setExtraHTTPHeaders", json!({ "headers": headers }));
    }

    fn devtools(&self, command: &str, parameters: Value) {
        self.post("goog/cdp/execute", json!({ "cmd": command, "params": parameters }));
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.post("element", json!({ "using": "css selector", "value": selector }));
        let id = found.as_object().unwrap().values().next().unwrap();
        format!("element/{}", id.as_str().unwrap())
    }

    #[track_caller]
    fn post(&self, command: &str, body: Value) -> Value {
        call(Method::POST, &format!("{}/{command}", self.session), &body).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Killing the driver would leave Chromium running.
        let _ = call(Method::DELETE, &self.session, &Value::Null);
    }
}

fn script(expression: &str) -> Value {
    json!({ "script": format!("return {expression}"), "args": [] })
}

fn call(method: Method, url: &str, body: &Value) -> Result<Value, Box<dyn std::error::Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let request = client.timeout(PATIENCE).build()?.request(method, url);
        let response = if body.is_null() { request } else { request.json(body) }.send().await?;
        let succeeded = response.status().is_success();
        let value = response.json::<Value>().await?["value"].take();
        if succeeded { Ok(value) } else { Err(value["message"].to_string().into()) }
    })
}
