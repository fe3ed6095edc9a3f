//! Opens connections to callbacks' servers, directly or through the proxy.

use std::net::SocketAddr;
use std::sync::Arc;

use super::call_error::CallError;
use super::connection::{Connection, Writing};
use super::dial;
use super::origin::Origin;
use super::proxy::Proxy;
use super::threads::opening_for_deliveries;
use super::tls::{TlsFileError, client_config};
use crate::settings::{CallbackSettings, TlsFiles};

pub struct Connector {
    tls: Arc<rustls::ClientConfig>,
    proxy: Option<Proxy>,
}

impl Connector {
    pub fn new(settings: &CallbackSettings) -> Result<Self, TlsFileError> {
        let files = TlsFiles {
            ca: settings.ca_file.clone(),
            identity: None,
        };
        let tls = Arc::new(client_config(&files)?);
        let proxy = settings.proxy.as_ref().map(|url| Proxy::new(url, &tls));
        Ok(Self { tls, proxy })
    }

    /// The proxy, if it reads and forwards the origin's requests. HTTPS passes it in a tunnel.
    pub fn forwarding_proxy(&self, origin: &Origin) -> Option<&Proxy> {
        if origin.https {
            return None;
        }
        self.proxy.as_ref()
    }

    pub async fn connect(
        &self,
        origin: &Origin,
        addresses: &[SocketAddr],
        writing: Writing,
    ) -> Result<Connection, CallError> {
        let open = async {
            match &self.proxy {
                None => dial::tcp(addresses).await,
                Some(proxy) if origin.https => proxy.tunnel(&origin.host, origin.port).await,
                Some(proxy) => proxy.connect().await,
            }
        };
        let mut socket = opening_for_deliveries(open).await?;
        if origin.https {
            socket = dial::start_tls(socket, &origin.host, &self.tls).await?;
        }
        Ok(Connection::over(socket, writing).await?)
    }
}
