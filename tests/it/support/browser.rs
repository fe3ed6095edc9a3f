//! What a person does and sees in a browser.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::wait::until;
use super::webdriver::Session;
use super::world::World;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

/// Reaches only 127.0.0.1, and ends when dropped.
pub struct Browser {
    session: Session,
}

impl Browser {
    pub async fn new() -> Self {
        Self {
            session: Session::start().await,
        }
    }

    /// On the console's overview.
    pub async fn signed_in(world: &World, token: &str) -> Self {
        let browser = Self::new().await;
        browser.open(&world.url("/console")).await;
        browser.click("[name=token]").await;
        browser.press(&format!("{token}{ENTER}")).await;
        browser.shows("Overview").await;
        browser
    }

    /// Returns once the page has loaded.
    pub async fn open(&self, url: &str) {
        self.session.command("/url", json!({"url": url})).await;
    }

    /// Runs the body of a function in the page. A promise that it returns is awaited.
    pub async fn execute(&self, script: &str) -> Value {
        let call = json!({"script": script, "args": []});
        self.session.command("/execute/sync", call).await
    }

    /// Waits until a JavaScript expression is true, whatever pages load meanwhile.
    pub async fn reaches(&self, expression: &str) {
        let script = format!("return Boolean({expression})");
        until(expression, async || {
            let call = json!({"script": script, "args": []});
            let outcome = self.session.try_command("/execute/sync", call).await;
            outcome == Ok(Value::Bool(true))
        })
        .await;
    }

    /// Waits until the page has this text, as a reader sees it.
    pub async fn shows(&self, text: &str) {
        let expression = format!("document.body.innerText.includes({})", json!(text));
        self.reaches(&expression).await;
    }

    /// Waits until an element has this text.
    pub async fn shows_in(&self, selector: &str, text: &str) {
        let element = format!("document.querySelector({})", json!(selector));
        self.reaches(&format!("{element}.textContent.includes({})", json!(text)))
            .await;
    }

    /// Clicks with the mouse. It looks again if the page has replaced the element meanwhile.
    pub async fn click(&self, selector: &str) {
        self.click_found(json!({"using": "css selector", "value": selector}))
            .await;
    }

    /// Clicks the first button, link or summary whose text starts so.
    pub async fn click_on(&self, text: &str) {
        let path = format!("(//button|//a|//summary)[starts-with(normalize-space(), \"{text}\")]");
        self.click_found(json!({"using": "xpath", "value": path}))
            .await;
    }

    /// Replaces what a field holds.
    pub async fn fill(&self, name: &str, text: &str) {
        let field = format!("document.querySelector('main [name={name}]')");
        self.reaches(&field).await;
        let event = "new Event('input', {bubbles: true})";
        let script = format!(
            "{field}.value = {}; {field}.dispatchEvent({event})",
            json!(text)
        );
        self.execute(&script).await;
    }

    async fn click_found(&self, search: Value) {
        let what = format!("{} takes a click", search["value"]);
        until(&what, async || self.try_click(search.clone()).await.is_ok()).await;
    }

    async fn try_click(&self, search: Value) -> Result<Value, Value> {
        let element = self.session.try_command("/element", search).await?;
        // An element is an object with one field, whose value is its id.
        let id = element.as_object().unwrap().values().next().unwrap();
        let path = format!("/element/{}/click", id.as_str().unwrap());
        self.session.try_command(&path, json!({})).await
    }

    /// Presses each key in turn, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let mut strokes = Vec::new();
        for key in keys.chars() {
            strokes.push(json!({"type": "keyDown", "value": key}));
            strokes.push(json!({"type": "keyUp", "value": key}));
        }
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes});
        let actions = json!({"actions": [keyboard]});
        self.session.command("/actions", actions).await;
    }

    /// Drags the mouse between two offsets from an element's centre.
    pub async fn drag(&self, selector: &str, from: [i32; 2], to: [i32; 2]) {
        let search = json!({"using": "css selector", "value": selector});
        let origin = self.session.command("/element", search).await;
        let move_to =
            |[x, y]: [i32; 2]| json!({"type": "pointerMove", "origin": origin, "x": x, "y": y});
        let steps = [
            move_to(from),
            json!({"type": "pointerDown", "button": 0}),
            move_to(to),
            json!({"type": "pointerUp", "button": 0}),
        ];
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": steps});
        self.session
            .command("/actions", json!({"actions": [mouse]}))
            .await;
    }

    /// Moves each finger from one point of the window to another, all at once.
    pub async fn swipe(&self, fingers: &[[[i64; 2]; 2]]) {
        const STEPS: i64 = 10;
        let points_at = |step: i64| {
            let points = fingers.iter().zip(0..).map(|([from, to], id)| {
                let [x, y] = [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * step / STEPS);
                json!({"id": id, "x": x, "y": y})
            });
            Vec::from_iter(points)
        };
        let moves = (1..=STEPS).map(|step| ("touchMove", points_at(step)));
        let events = [("touchStart", points_at(0))].into_iter().chain(moves);
        for (kind, points) in events.chain([("touchEnd", Vec::new())]) {
            let event = json!({"type": kind, "touchPoints": points});
            self.session
                .devtools("Input.dispatchTouchEvent", event)
                .await;
        }
    }

    /// Clicks twice at one spot, whatever lies there by the second time.
    pub async fn double_click(&self, selector: &str) {
        let search = json!({"using": "css selector", "value": selector});
        let origin = self.session.command("/element", search).await;
        let [down, up] =
            ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        let pause = json!({"type": "pause", "duration": 150});
        let steps = json!([{"type": "pointerMove", "origin": origin, "x": 0, "y": 0}, down, up, pause, down, up]);
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": steps});
        self.session
            .command("/actions", json!({"actions": [mouse]}))
            .await;
    }

    pub async fn text_of(&self, selector: &str) -> String {
        let script = format!(
            "return document.querySelector({}).textContent",
            json!(selector)
        );
        self.execute(&script).await.as_str().unwrap().to_owned()
    }

    pub async fn use_time_zone(&self, name: &str) {
        let zone = json!({"timezoneId": name});
        self.session
            .devtools("Emulation.setTimezoneOverride", zone)
            .await;
    }

    /// `scheme` is `light` or `dark`.
    pub async fn emulate(&self, width: u32, scheme: &str) {
        let screen =
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.session
            .devtools("Emulation.setDeviceMetricsOverride", screen)
            .await;
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.session
            .devtools("Emulation.setEmulatedMedia", features)
            .await;
    }

    /// Saves the window as `target/tmp/screenshots/<name>.png`, for a person to look at.
    pub async fn screenshot(&self, name: &str) {
        let capture = self
            .session
            .devtools("Page.captureScreenshot", json!({}))
            .await;
        let encoded = capture["data"].as_str().unwrap();
        let picture = BASE64_STANDARD.decode(encoded).unwrap();
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{name}.png")), picture).unwrap();
    }

    /// The warnings and errors since the last call: script errors, failed loads and CSP violations.
    pub async fn complaints(&self) -> Vec<String> {
        let request = json!({"type": "browser"});
        let entries = self.session.command("/se/log", request).await;
        let mut messages = Vec::new();
        for entry in entries.as_array().unwrap() {
            messages.push(entry["message"].as_str().unwrap().to_owned());
        }
        messages
    }
}
