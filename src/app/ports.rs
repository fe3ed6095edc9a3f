//! The ports on which a node listens.

use std::net::SocketAddr;

use anyhow::Context;
use tokio::net::TcpListener;

use crate::adapters::listener::Port;
use crate::settings::Settings;

pub struct Ports {
    pub http: Port,
    pub line: Option<Port>,
}

impl Ports {
    pub fn bind(settings: &Settings, listener: Option<TcpListener>) -> anyhow::Result<Self> {
        let bind = |address: SocketAddr, names: &str| {
            Port::bind(address).with_context(|| format!("cannot listen on {address} ({names})"))
        };
        let http = match listener {
            Some(listener) => Port::Listening(listener),
            None => bind(settings.listen, "HUB_BIND, HUB_PORT")?,
        };
        let line = match settings.line_listen {
            Some(address) => Some(bind(address, "HUB_LINE_BIND, HUB_LINE_PORT")?),
            None => None,
        };
        Ok(Self { http, line })
    }
}
