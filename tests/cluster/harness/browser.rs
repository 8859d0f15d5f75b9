//! Headless Chromium, through the few WebDriver commands that the tests need.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use axum::http::Request;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Process, binaries, eventually, free_port, http, post_json, text};

pub struct Browser {
    port: u16,
    session: String,
    _driver: Process,
}

impl Browser {
    pub async fn start(directory: &Path) -> Self {
        let ([chromium, driver], port) = (binaries::browser(), free_port());
        let driver = Process::spawn(
            directory,
            "/usr/bin/env",
            ["PATH=/usr/bin:/bin", driver.to_str().unwrap(), &format!("--port={port}")],
        );
        let status =
            || Request::get(format!("http://127.0.0.1:{port}/status")).body("".into()).unwrap();
        eventually("chromedriver", async || http(status()).await.0 == 200).await;
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars --window-size=1440,1180";
        let profile = format!("--user-data-dir={}", directory.join("profile").display());
        let as_root = (directory.metadata().unwrap().uid() == 0).then_some("--no-sandbox");
        let args: Vec<&str> = quiet.split(' ').chain([&*profile]).chain(as_root).collect();
        let wishes = json!({"goog:chromeOptions": {"binary": chromium, "args": args}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let reply = post_json(
            &format!("http://127.0.0.1:{port}/session"),
            &json!({"capabilities": {"alwaysMatch": wishes}}),
        )
        .await;
        Self {
            port,
            session: format!("/session/{}", text(&reply["value"]["sessionId"])),
            _driver: driver,
        }
    }

    fn url(&self, command: &str) -> String {
        format!("http://127.0.0.1:{}{}/{command}", self.port, self.session)
    }

    async fn send(&self, command: &str, body: Value) -> Value {
        post_json(&self.url(command), &body).await["value"].take()
    }

    pub async fn open(&self, url: &str) {
        self.send("url", json!({"url": url})).await;
    }

    /// The window is then as high as a phone's, or as a large screen's.
    pub async fn set_width(&self, width: u32) {
        let params = json!({"width": width, "height": if width < 1000 { 667 } else { 1000 }, "deviceScaleFactor": 1, "mobile": false});
        self.send(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        )
        .await;
    }

    pub async fn back(&self) {
        self.send("back", json!({})).await;
    }

    /// `key` is a character, or one of WebDriver's codes for the other keys.
    pub async fn press(&self, key: char) {
        let actions = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        self.send(
            "actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]}),
        )
        .await;
    }

    pub async fn wait_until(&self, expression: &str) {
        eventually(expression, async || self.eval(expression).await == true).await;
    }

    /// Waits until all of the element is in the window, with nothing over it.
    pub async fn expect_in_view(&self, selector: &str) {
        let test = "(it, box = it?.getClientRects()[0]) => Boolean(box) && box.right <= innerWidth && box.bottom <= innerHeight \
            && it.contains(document.elementFromPoint(box.left + 3, box.top + 3))";
        self.wait_until(&format!("({test})(document.querySelector({}))", json!(selector))).await;
    }

    /// Replaces the text in the search box, and waits for the results.
    pub async fn search(&self, text: &str) {
        self.act("#search", "clear", json!({})).await;
        self.type_into("#search", text).await;
        self.expect("#results h2", &format!("“{text}”")).await;
        self.expect_in_view("#results h2").await;
    }

    pub async fn eval(&self, expression: &str) -> Value {
        self.send("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    pub async fn count(&self, selector: &str) -> u64 {
        self.eval(&format!("document.querySelectorAll({}).length", json!(selector)))
            .await
            .as_u64()
            .unwrap()
    }

    /// Waits until the element shows this text.
    pub async fn expect(&self, selector: &str, part: &str) {
        let shown = format!(
            "(it => it?.checkVisibility() ? it.innerText : '')(document.querySelector({}))",
            json!(selector)
        );
        eventually(&format!("{part:?} in {selector}"), async || {
            text(&self.eval(&shown).await).contains(part)
        })
        .await;
    }

    pub async fn click(&self, selector: &str) {
        self.wait_until(&format!(
            "Boolean(document.querySelector({})?.checkVisibility())",
            json!(selector)
        ))
        .await;
        self.act(selector, "click", json!({})).await;
    }

    pub async fn type_into(&self, selector: &str, keys: &str) {
        self.act(selector, "value", json!({"text": keys})).await;
    }

    async fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.send("element", json!({"using": "css selector", "value": selector})).await;
        let id = found.as_object().unwrap().values().next().unwrap();
        self.send(&format!("element/{}/{action}", text(id)), body).await;
    }

    /// The console's warnings and errors, which include anything that the page's policy blocked.
    pub async fn complaints(&self) -> Value {
        self.send("se/log", json!({"type": "browser"})).await
    }

    /// Into the directory that `SCREENSHOTS` names, if any.
    pub async fn screenshot(&self, name: &str) {
        let Some(directory) = std::env::var_os("SCREENSHOTS") else { return };
        let reply: Value = http(Request::get(self.url("screenshot")).body("".into()).unwrap())
            .await
            .1
            .parse()
            .unwrap();
        let image = BASE64_STANDARD.decode(text(&reply["value"])).unwrap();
        std::fs::write(Path::new(&directory).join(name).with_extension("png"), image).unwrap();
    }
}

/// Chromium would outlive a driver that is only killed.
impl Drop for Browser {
    fn drop(&mut self) {
        if let Ok(mut driver) = TcpStream::connect(("127.0.0.1", self.port)) {
            let _ = write!(driver, "DELETE {} HTTP/1.1\r\nHost: localhost\r\n\r\n", self.session);
            let _ = driver.peek(&mut [0]);
        }
    }
}
