//! Who is asking, as extractors.
//!
//! Most proofs need only a bearer token. Name them first among a handler's arguments, so that a 401
//! comes before any other answer. A subscriber's token can be in the body and is checked after the
//! rate limit, so those handlers take a `Caller` and ask for the proof.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use http::request::Parts;
use ipnet::IpNet;

use super::problem::{Problem, Reply};
use crate::model::credentials::Secret;
use crate::service::Services;
use crate::service::access::{
    Administrator, Caller, Identity, Inspector, Manager, Observer, Sender,
};

/// Marks the routes at which a key's owner gets what an operator gets at others.
#[derive(Clone, Copy)]
pub struct ForOwners;

/// Whoever looks at the catalogue. It need not be anyone.
pub struct Visitor(pub Identity);

impl FromRequestParts<Arc<Services>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Arc<Services>) -> Reply<Self> {
        let ConnectInfo(peer) = parts
            .extensions
            .get::<ConnectInfo<SocketAddr>>()
            .expect("the server adds its peer to every request");
        let proxies = &services.settings().limits.trusted_proxies;
        Ok(Self {
            address: client_address(peer.ip(), &parts.headers, proxies),
            bearer: bearer(&parts.headers),
        })
    }
}

impl FromRequestParts<Arc<Services>> for Observer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Arc<Services>) -> Reply<Self> {
        let caller = Caller::from_request_parts(parts, services).await?;
        Ok(services.access.observer(&caller).await?)
    }
}

impl FromRequestParts<Arc<Services>> for Administrator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Arc<Services>) -> Reply<Self> {
        let observer = Observer::from_request_parts(parts, services).await?;
        Ok(observer.administrator()?)
    }
}

impl FromRequestParts<Arc<Services>> for Inspector {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Arc<Services>) -> Reply<Self> {
        let caller = Caller::from_request_parts(parts, services).await?;
        let access = &services.access;
        if parts.extensions.get::<ForOwners>().is_none() {
            return Ok(Self::Observer(access.observer(&caller).await?));
        }
        access.check_rate(&caller)?;
        Ok(Self::Owner(access.owner(&caller).await?))
    }
}

impl FromRequestParts<Arc<Services>> for Manager {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Arc<Services>) -> Reply<Self> {
        let inspector = Inspector::from_request_parts(parts, services).await?;
        Ok(inspector.manager()?)
    }
}

impl FromRequestParts<Arc<Services>> for Sender {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Arc<Services>) -> Reply<Self> {
        let caller = Caller::from_request_parts(parts, services).await?;
        Ok(services.access.sender(&caller).await?)
    }
}

impl FromRequestParts<Arc<Services>> for Visitor {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Arc<Services>) -> Reply<Self> {
        let caller = Caller::from_request_parts(parts, services).await?;
        Ok(Self(services.access.visitor(&caller).await?))
    }
}

fn bearer(headers: &HeaderMap) -> Option<Secret> {
    const SCHEME: &[u8] = b"Bearer ";
    let value = headers.get(AUTHORIZATION)?.as_bytes();
    let (scheme, token) = value.split_at_checked(SCHEME.len())?;
    if !scheme.eq_ignore_ascii_case(SCHEME) {
        return None;
    }
    Some(Secret::from(token.trim_ascii().to_vec()))
}

/// The nearest address in `X-Forwarded-For` that is not one of the operator's own proxies.
fn client_address(peer: IpAddr, headers: &HeaderMap, proxies: &[IpNet]) -> IpAddr {
    let mut hops = Vec::new();
    for value in headers.get_all("x-forwarded-for") {
        hops.extend(value.to_str().unwrap_or_default().split(','));
    }
    let mut client = peer.to_canonical();
    while proxies.iter().any(|proxy| proxy.contains(&client))
        && let Some(hop) = hops.pop()
        && let Some(address) = parse_hop(hop.trim())
    {
        client = address.to_canonical();
    }
    client
}

/// Some proxies add the port.
fn parse_hop(hop: &str) -> Option<IpAddr> {
    match hop.parse::<SocketAddr>() {
        Ok(with_port) => Some(with_port.ip()),
        Err(_) => hop.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwarded_addresses_count_only_behind_a_trusted_proxy() {
        let mut headers = HeaderMap::new();
        let hops = "192.0.2.9, 192.0.2.1, 10.0.0.2";
        headers.insert("x-forwarded-for", hops.parse().unwrap());
        let proxies = ["10.0.0.0/8".parse().unwrap()];
        let client = |peer: &str| client_address(peer.parse().unwrap(), &headers, &proxies);
        assert_eq!(client("::ffff:10.0.0.1").to_string(), "192.0.2.1");
        assert_eq!(client("192.0.2.7").to_string(), "192.0.2.7");
    }
}
