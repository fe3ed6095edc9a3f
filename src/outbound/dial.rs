//! Opens sockets: TCP, and TLS on top.

use std::convert::Infallible;
use std::error::Error;
use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::lookup_host;
use tokio_rustls::TlsConnector;
use tower::{ServiceExt, service_fn};

use super::shortage;
use crate::model::certificate::CertificateProblem;

/// How long one address gets while there are others to try.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_secs(2);

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A URL has an IPv6 address in brackets, and resolvers and TLS want it without.
pub fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

/// For hosts that the operator chose. It adds TLS if there is a configuration for it.
pub async fn unguarded(
    host: &str,
    port: u16,
    tls: Option<&Arc<rustls::ClientConfig>>,
) -> io::Result<Box<dyn Socket>> {
    let addresses: Vec<_> = lookup_host((without_brackets(host), port)).await?.collect();
    let socket = tcp(&addresses).await?;
    match tls {
        Some(tls) => start_tls(socket, host, tls).await,
        None => Ok(socket),
    }
}

pub async fn start_tls(
    socket: Box<dyn Socket>,
    host: &str,
    tls: &Arc<rustls::ClientConfig>,
) -> io::Result<Box<dyn Socket>> {
    let name = without_brackets(host).to_owned();
    let name = ServerName::try_from(name).map_err(io::Error::other)?;
    let connector = TlsConnector::from(Arc::clone(tls));
    match connector.connect(name, socket).await {
        Ok(secured) => Ok(Box::new(secured)),
        Err(error) => Err(CertificateProblem::behind(&error).map_or(error, io::Error::other)),
    }
}

/// Connects to one of a host's addresses, which all have the same port, and to nothing else.
///
/// An address that drops packets must not use up the caller's time while another would answer, so
/// each first gets a short try. A host that is merely slow would fail them all, so the last address
/// then gets as long as the caller will wait.
pub async fn tcp(addresses: &[SocketAddr]) -> io::Result<Box<dyn Socket>> {
    let Some(&last) = addresses.last() else {
        return Err(io::ErrorKind::AddrNotAvailable.into());
    };
    if addresses.len() > 1 {
        let limit = NEXT_ADDRESS_AFTER * addresses.len() as u32;
        if let Ok(socket) = connect_to_any(addresses.to_vec(), last.port(), Some(limit)).await {
            return Ok(socket);
        }
    }
    let outcome = connect_to_any(vec![last], last.port(), None).await;
    outcome.map_err(|error| shortage::clarify(error, last))
}

/// Races IPv6 against IPv4. The addresses of each are tried in turn, and share `limit` equally.
async fn connect_to_any(
    addresses: Vec<SocketAddr>,
    port: u16,
    limit: Option<Duration>,
) -> io::Result<Box<dyn Socket>> {
    let resolver = service_fn(move |_| ready(Ok::<_, Infallible>(addresses.clone().into_iter())));
    let mut connector = HttpConnector::new_with_resolver(resolver);
    connector.set_nodelay(true);
    connector.set_connect_timeout(limit);

    // The connector never sees the real host: given an IP literal it would skip the resolver, and
    // with it the guard's choice of addresses. Without the port it would turn port 0 into 80.
    let placeholder = format!("http://resolved.invalid:{port}");
    let placeholder = Uri::try_from(placeholder).map_err(io::Error::other)?;
    match connector.oneshot(placeholder).await {
        Ok(socket) => Ok(Box::new(socket.into_inner())),
        Err(error) => Err(io_cause(&error).unwrap_or_else(|| io::Error::other(error))),
    }
}

/// A copy of the I/O error inside one of hyper-util's, whose own text names only the failed step.
pub(super) fn io_cause(error: &dyn Error) -> Option<io::Error> {
    let cause: &io::Error = error.source()?.downcast_ref()?;
    if let Some(code) = cause.raw_os_error() {
        return Some(io::Error::from_raw_os_error(code));
    }
    Some(io::Error::new(cause.kind(), cause.to_string()))
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket, TcpStream};
    use tokio::time::timeout;

    use super::*;

    /// A port that is taken, and where nothing listens.
    fn bound_socket() -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        socket
    }

    #[tokio::test]
    async fn a_refused_connection_is_reported_in_the_systems_words() {
        let closed = bound_socket();
        let address = closed.local_addr().unwrap();
        let expected = TcpStream::connect(address).await.unwrap_err();

        for addresses in [vec![address], vec![address, address]] {
            let error = tcp(&addresses).await.err().unwrap();
            assert_eq!(error.kind(), expected.kind());
            assert_eq!(error.to_string(), expected.to_string());
        }
    }

    /// Only Linux has a whole range of loopback addresses.
    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn an_address_that_does_not_answer_gives_way_to_the_next() {
        // A listener whose backlog is full drops further attempts without a word.
        let silent = bound_socket().listen(0).unwrap();
        let first = silent.local_addr().unwrap();
        let _backlog = TcpStream::connect(first).await.unwrap();
        let answering = TcpListener::bind(("127.0.0.2", first.port()));
        let answering = answering.await.unwrap();
        let addresses = [first, answering.local_addr().unwrap()];

        let connect_and_accept = async {
            let _socket = tcp(&addresses).await.unwrap();
            answering.accept().await.unwrap();
        };
        let outcome = timeout(NEXT_ADDRESS_AFTER * 5, connect_and_accept).await;
        assert!(outcome.is_ok());
    }
}
