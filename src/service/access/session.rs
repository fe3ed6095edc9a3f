//! The console's sessions. Each is stored, so that it holds on every node and signing out ends it.
//! It also ends with the token that began it.

use std::net::IpAddr;
use std::time::Duration;

use super::proof::{Identity, Observer};
use super::{Access, AccessError};
use crate::model::credentials::random_token;
use crate::model::key::TokenDigest;
use crate::model::time::Timestamp;
use crate::store::StoreError;
use crate::store::sessions::StoredSession;

pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);

pub struct Session {
    pub observer: Observer,
    ticket: TokenDigest,
    /// What this session's forms carry, to show that they come from its own pages.
    pub csrf_token: String,
}

/// The store alone must not help anyone to guess the ops token, so the ticket is mixed in.
fn proof_of(ticket: &str, token: TokenDigest) -> TokenDigest {
    TokenDigest::of(&[ticket.as_bytes(), &token.0].concat())
}

impl Access {
    /// Returns a new session's ticket.
    pub async fn sign_in(&self, address: IpAddr, offered: &[u8]) -> Result<String, AccessError> {
        let observer = self.observer_with(address, Some(offered)).await?;
        let ticket = random_token();
        let session = StoredSession {
            proof: proof_of(&ticket, TokenDigest::of(offered)),
            owner: observer.key_id(),
            ends_at: Timestamp::now().plus(SESSION_LIFETIME),
        };
        let sessions = self.core.store.sessions();
        sessions
            .add(TokenDigest::of(ticket.as_bytes()), &session)
            .await?;
        Ok(ticket)
    }

    pub async fn sign_out(&self, ticket: &str) -> Result<(), StoreError> {
        let sessions = self.core.store.sessions();
        sessions.remove(TokenDigest::of(ticket.as_bytes())).await
    }

    /// Whether a form is the one that the session has just sent, as after a double click.
    pub async fn is_repeat(&self, session: &Session, form: &[u8]) -> Result<bool, StoreError> {
        let sessions = self.core.store.sessions();
        Ok(!sessions
            .note_form(session.ticket, TokenDigest::of(form))
            .await?)
    }

    /// The session of a ticket that is genuine and current.
    pub async fn session(&self, ticket: &str) -> Result<Option<Session>, StoreError> {
        let sessions = self.core.store.sessions();
        let stored = sessions.get(TokenDigest::of(ticket.as_bytes())).await?;
        let Some(stored) = stored.filter(|it| it.ends_at > Timestamp::now()) else {
            return Ok(None);
        };
        let identity = self.identity_in(ticket, &stored);
        let observer = identity.and_then(|identity| Observer::of(identity).ok());
        let csrf_token = hex::encode(TokenDigest::of(format!("form {ticket}").as_bytes()).0);
        Ok(observer.map(|observer| Session {
            observer,
            ticket: TokenDigest::of(ticket.as_bytes()),
            csrf_token,
        }))
    }

    fn identity_in(&self, ticket: &str, stored: &StoredSession) -> Option<Identity> {
        let has_signed_in = |token: &TokenDigest| proof_of(ticket, *token) == stored.proof;
        let Some(id) = stored.owner else {
            let token = TokenDigest::of(self.core.settings.ops_token.as_ref()?.expose());
            return has_signed_in(&token).then_some(Identity::UNLIMITED);
        };
        let now = Timestamp::now();
        let keys = self.core.keys.table();
        let key = keys.get(id).filter(|key| !key.is_expired(now))?;
        let previous = key.previous_token.map(|token| token.digest);
        let token = previous
            .into_iter()
            .chain([key.token])
            .find(has_signed_in)?;
        key.has_token(token, now)
            .then(|| Identity::of_key(key, token))
    }
}
