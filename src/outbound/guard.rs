//! Keeps callbacks away from addresses that are not on the public internet, and keeps what is
//! confidential from crossing that without TLS.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use tokio::net::lookup_host;

use super::dial::without_brackets;
use super::shortage::{is_out_of_descriptors, is_shortage};
use super::special_addresses::{classify, effective_address, is_local};
use crate::model::callback::Callback;
use crate::model::credentials::Credentials;
use crate::settings::{CallbackSettings, PlainHttp};

/// Something in a call that others must not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Confidential {
    #[error("credentials")]
    Credentials,
    #[error("hub.secret in its challenge")]
    EchoedSecret,
    #[error("events that are not public")]
    Events,
}

impl Confidential {
    /// Those credentials that go with every call.
    pub fn among(credentials: &Credentials) -> Option<Self> {
        let has_any = credentials.authorization.is_some()
            || credentials.oauth2.is_some()
            || credentials.api_key.is_some()
            || credentials.x_api_key.is_some();
        has_any.then_some(Self::Credentials)
    }
}

/// Which of the permitted addresses a call may go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Anywhere,
    /// It has no TLS to protect this.
    PrivateNetworks(Confidential),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// With the kind of address, such as `loopback`.
    #[error(
        "points to a {0} address; the operator can allow that with \
         CALLBACK_ALLOW_PRIVATE_NETS=true or CALLBACK_ALLOWED_NETS"
    )]
    Address(&'static str),
    #[error("must use https, because CALLBACK_ALLOW_INSECURE_HTTP is false")]
    Insecure,
    #[error(
        "must use https, because it would be sent {0}, and is outside the allowed private \
         networks; the operator can allow plain http with CALLBACK_ALLOW_INSECURE_HTTP=true"
    )]
    Exposed(Confidential),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("the host name does not resolve")]
    Unknown,
    #[error("the hub has run out of open files")]
    Shortage,
    #[error("the callback {0}")]
    Refused(#[from] Refusal),
}

#[derive(Clone, Debug)]
pub struct Guard {
    allow_all_addresses: bool,
    /// Allowed even where they are not public.
    allowed_nets: Vec<IpNet>,
    plain_http: PlainHttp,
    has_proxy: bool,
}

impl Guard {
    pub fn new(settings: &CallbackSettings) -> Self {
        Self {
            allow_all_addresses: settings.allow_private_nets,
            allowed_nets: settings.allowed_nets.clone(),
            plain_http: settings.plain_http,
            has_proxy: settings.proxy.is_some(),
        }
    }

    /// Checks what the URL alone shows: its scheme, and its host if that is an IP literal.
    pub fn check(
        &self,
        callback: &Callback,
        carried: Option<Confidential>,
    ) -> Result<Reach, Refusal> {
        let literal: Option<IpAddr> = without_brackets(callback.host()).parse().ok();
        if let Some(address) = literal {
            self.check_address(address)?;
        }
        if callback.as_str().starts_with("https:") {
            return Ok(Reach::Anywhere);
        }
        match (self.plain_http, carried) {
            (PlainHttp::Nothing, _) => Err(Refusal::Insecure),
            (PlainHttp::Anything, _) | (PlainHttp::WhatIsPublic, None) => Ok(Reach::Anywhere),
            (PlainHttp::WhatIsPublic, Some(carried)) => {
                if literal.is_some_and(|address| !self.is_private(address)) {
                    return Err(Refusal::Exposed(carried));
                }
                Ok(Reach::PrivateNetworks(carried))
            }
        }
    }

    /// Those of a host's permitted addresses that a call may dial, of which there is at least one.
    pub fn within(
        &self,
        reach: Reach,
        mut addresses: Vec<SocketAddr>,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        let Reach::PrivateNetworks(carried) = reach else {
            return Ok(addresses);
        };
        // A proxy chooses among the addresses by itself.
        let proxy_could_leave = self.has_proxy && !self.are_private(&addresses);
        addresses.retain(|address| self.is_private(address.ip()));
        if addresses.is_empty() || proxy_could_leave {
            return Err(Refusal::Exposed(carried));
        }
        Ok(addresses)
    }

    pub(super) fn are_private(&self, addresses: &[SocketAddr]) -> bool {
        addresses.iter().all(|it| self.is_private(it.ip()))
    }

    /// The host's permitted addresses, of which there is at least one. Connecting to exactly these
    /// leaves DNS no chance to change its answer.
    pub async fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, ResolveError> {
        let found = match lookup_host((without_brackets(host), port)).await {
            Ok(found) => found,
            Err(error) if is_shortage(&error) || is_out_of_descriptors() => {
                return Err(ResolveError::Shortage);
            }
            Err(_) => return Err(ResolveError::Unknown),
        };
        let mut permitted = Vec::new();
        let mut error = ResolveError::Unknown;
        for address in found {
            match self.check_address(address.ip()) {
                Ok(()) => permitted.push(address),
                Err(refusal) => error = ResolveError::Refused(refusal),
            }
        }
        if permitted.is_empty() {
            return Err(error);
        }
        Ok(permitted)
    }

    fn check_address(&self, address: IpAddr) -> Result<(), Refusal> {
        if self.allow_all_addresses || self.is_in_allowed_net(address) {
            return Ok(());
        }
        match classify(address) {
            Some(kind) => Err(Refusal::Address(kind)),
            None => Ok(()),
        }
    }

    /// Whether it lies in an allowed private network. Listing a public range does not make it one.
    fn is_private(&self, address: IpAddr) -> bool {
        let is_listed = self.is_in_allowed_net(address) && classify(address).is_some();
        is_listed || (self.allow_all_addresses && is_local(address))
    }

    fn is_in_allowed_net(&self, address: IpAddr) -> bool {
        let effective = effective_address(address);
        self.allowed_nets
            .iter()
            .any(|net| net.contains(&address) || net.contains(&effective))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guard(allowed_nets: &[&str]) -> Guard {
        let allowed_nets = allowed_nets.iter().map(|net| net.parse().unwrap());
        Guard {
            allow_all_addresses: false,
            allowed_nets: allowed_nets.collect(),
            plain_http: PlainHttp::WhatIsPublic,
            has_proxy: false,
        }
    }

    fn check(guard: &Guard, host: &str) -> Result<(), Refusal> {
        let (callback, _) = Callback::parse(&format!("http://{host}/")).unwrap();
        guard.check(&callback, None).map(drop)
    }

    fn assert_refused_as(kind: &'static str, hosts: &[&str]) {
        for host in hosts {
            let outcome = check(&guard(&[]), host);
            assert_eq!(outcome, Err(Refusal::Address(kind)), "{host}");
        }
    }

    #[test]
    fn special_addresses_are_refused_in_every_spelling() {
        assert_refused_as(
            "loopback",
            &[
                "127.9.9.9",
                "2130706433",
                "0x7f.1",
                "0177.0.0.1",
                "127.0.0.1.",
                "[::1]",
                "[::ffff:127.0.0.1]",
                "①②⑦.0.0.1",
            ],
        );
        assert_refused_as(
            "private",
            &[
                "10.0.0.1",
                "172.31.255.255",
                "192.168.1.1",
                "100.100.100.200",
                "[fd00::1]",
                "[64:ff9b::a00:1]",
                "[2002:c0a8:101::]",
            ],
        );
        assert_refused_as(
            "link-local",
            &["169.254.0.1", "0xa9fe0001", "[fe80::1]", "[::ffff:a9fe:1]"],
        );
        assert_refused_as("multicast", &["224.0.0.1", "[ff02::1]"]);
        assert_refused_as(
            "reserved",
            &[
                "0",
                "0.0.0.0",
                "255.255.255.255",
                "198.19.0.1",
                "[::]",
                "[::10.0.0.1]",
                "[64:ff9b:1::1]",
                "[2001::1]",
            ],
        );
    }

    #[test]
    fn public_addresses_and_listed_ranges_pass() {
        for host in [
            "172.32.0.1",
            "100.128.0.1",
            "[2a00::1]",
            "[64:ff9b::808:808]",
            "10.1.2.3",
            "[::ffff:10.1.0.1]",
        ] {
            assert_eq!(check(&guard(&["10.1.0.0/16"]), host), Ok(()), "{host}");
        }
        assert!(check(&guard(&["10.1.0.0/16"]), "10.2.0.1").is_err());
    }

    const EVENTS: Option<Confidential> = Some(Confidential::Events);
    const EXPOSED: Refusal = Refusal::Exposed(Confidential::Events);
    const CONFINED: Reach = Reach::PrivateNetworks(Confidential::Events);

    #[test]
    fn plain_http_carries_what_is_confidential_only_where_the_settings_say() {
        use PlainHttp::*;

        let anywhere = Ok(Reach::Anywhere);
        for (plain_http, url, carried, expected) in [
            (WhatIsPublic, "http://172.32.0.1/", EVENTS, Err(EXPOSED)),
            (WhatIsPublic, "http://[2a00::1]/", EVENTS, Err(EXPOSED)),
            (WhatIsPublic, "http://172.32.0.1/", None, anywhere.clone()),
            (
                WhatIsPublic,
                "https://172.32.0.1/",
                EVENTS,
                anywhere.clone(),
            ),
            (WhatIsPublic, "http://10.1.0.1/", EVENTS, Ok(CONFINED)),
            (WhatIsPublic, "http://a.test/", EVENTS, Ok(CONFINED)),
            (Anything, "http://172.32.0.1/", EVENTS, anywhere.clone()),
            (Nothing, "http://10.1.0.1/", None, Err(Refusal::Insecure)),
            (Nothing, "https://a.test/", EVENTS, anywhere),
        ] {
            let guard = Guard {
                plain_http,
                ..guard(&["10.1.0.0/16"])
            };
            let outcome = guard.check(&Callback::from_stored(url), carried);
            assert_eq!(outcome, expected, "{plain_http:?} {url} {carried:?}");
        }
    }

    #[test]
    fn a_confined_call_dials_only_the_private_addresses_of_a_name() {
        let [private, public]: [SocketAddr; 2] =
            ["10.1.0.1:80", "172.32.0.1:80"].map(|it| it.parse().unwrap());
        let allowing_all = Guard {
            allow_all_addresses: true,
            ..guard(&[])
        };
        for mut guard in [guard(&["10.1.0.0/16"]), guard(&["0.0.0.0/0"]), allowing_all] {
            let both = vec![public, private];
            assert_eq!(guard.within(CONFINED, both.clone()), Ok(vec![private]));
            assert_eq!(guard.within(CONFINED, vec![public]), Err(EXPOSED));
            assert_eq!(
                guard.within(Reach::Anywhere, both.clone()),
                Ok(both.clone())
            );

            guard.has_proxy = true;
            assert_eq!(guard.within(CONFINED, both), Err(EXPOSED));
            assert_eq!(guard.within(CONFINED, vec![private]), Ok(vec![private]));
        }
    }
}
