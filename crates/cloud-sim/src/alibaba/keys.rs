//! Access keys, lasting and temporary, and which account a signed request may open.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    ACCESS_KEY_ID, ACCESS_KEY_SECRET, OTHER_ACCOUNTS_KEY_ID, OTHER_ACCOUNTS_KEY_SECRET,
    account::Refusal, signatures::Claim,
};

const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);

pub(super) struct Keys {
    by_id: HashMap<String, Key>,
    nonces: HashSet<String>,
    pub(super) used: Vec<String>,
}

struct Key {
    secret: String,
    security_token: Option<String>,
    expiry: Option<Timestamp>,
}

impl Default for Keys {
    fn default() -> Self {
        let mut keys = Self { by_id: HashMap::new(), nonces: HashSet::new(), used: Vec::new() };
        keys.add(ACCESS_KEY_ID, ACCESS_KEY_SECRET, None, None);
        keys.add(OTHER_ACCOUNTS_KEY_ID, OTHER_ACCOUNTS_KEY_SECRET, None, None);
        keys
    }
}

impl Keys {
    pub(super) fn add(
        &mut self,
        id: &str,
        secret: &str,
        security_token: Option<&str>,
        expiry: Option<Timestamp>,
    ) {
        let security_token = security_token.map(str::to_owned);
        self.by_id.insert(id.into(), Key { secret: secret.into(), security_token, expiry });
    }

    pub(super) fn revoke(&mut self, id: &str) {
        self.by_id.remove(id);
    }

    pub(super) fn admit(&mut self, claim: &Claim) -> Result<(), Refusal> {
        let unknown = || Refusal::not_found("InvalidAccessKeyId.NotFound", "access key");
        let key = self.by_id.get(&claim.key_id).ok_or_else(unknown)?;
        let now = crate::clock::now();
        let signed_at = claim.time.parse::<Timestamp>().ok().filter(|_| claim.time.ends_with('Z'));
        let (code, message) = if !claim.is_signed_with(&key.secret) {
            ("SignatureDoesNotMatch", "the signature is not the one that the server computed")
        } else if key.security_token.is_some() && claim.security_token.is_none() {
            ("MissingSecurityToken", "a temporary key needs its security token")
        } else if key.security_token != claim.security_token {
            ("InvalidSecurityToken.MismatchWithAccessKey", "the security token is another key's")
        } else if key.expiry.is_some_and(|it| it <= now) {
            ("InvalidSecurityToken.Expired", "the security token has expired")
        } else if signed_at.is_none() {
            ("InvalidTimeStamp.Format", "the time must be ISO 8601, in UTC")
        } else if signed_at.is_some_and(|it| now.duration_since(it).abs() > CLOCK_SKEW) {
            ("InvalidTimeStamp.Expired", "the time is too far from the server's")
        } else if !self.nonces.insert(claim.nonce.clone()) {
            ("SignatureNonceUsed", "the nonce has been used before")
        } else {
            self.used.push(claim.key_id.clone());
            return Ok(());
        };
        Err(Refusal::bad(code, message))
    }
}
