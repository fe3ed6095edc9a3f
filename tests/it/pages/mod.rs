//! The hub's pages and streams, in headless Chromium.

mod actions;
mod console;
mod front;
mod keys;
mod snippets;
mod streams;
mod town;
mod trace;

use crate::support::World;
use crate::support::browser::Browser;

async fn open(browser: &Browser, world: &World, page: &str) {
    browser.open(&world.url(&format!("/console/{page}"))).await;
}

/// Waits for the banner in which an action reports.
async fn reports(browser: &Browser, text: &str) {
    let banner = "document.querySelector('#done').innerText";
    browser
        .reaches(&format!("{banner}.includes('{text}')"))
        .await;
}
