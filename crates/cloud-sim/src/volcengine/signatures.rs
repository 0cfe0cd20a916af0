//! The HMAC-SHA256 signature, and the keys that it is checked against.

use std::collections::{BTreeMap, HashMap};

use axum::http::request::Parts;
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::Offset};
use ring::hmac;

use crate::rpc::{
    Refusal,
    signing::{Pairs, canonical, sha256},
};

const ALGORITHM: &str = "HMAC-SHA256";
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);

/// Who a request says that it is from, and its proof.
pub(super) struct Claim<'a> {
    pub(super) access_key: &'a str,
    pub(super) region: &'a str,
    pub(super) service: &'a str,
    session_token: Option<&'a str>,
    time: &'a str,
    scope: &'a str,
    string_to_sign: String,
    pub(super) signature: &'a str,
}

impl<'a> Claim<'a> {
    pub(super) fn read(head: &'a Parts, query: &Pairs, body: &[u8]) -> Option<Self> {
        let header = |name: &str| head.headers.get(name)?.to_str().ok();
        let parts = header("authorization")?.strip_prefix(ALGORITHM)?.split(',');
        let parts: BTreeMap<_, _> = parts.filter_map(|it| it.trim().split_once('=')).collect();
        let (access_key, scope) = parts.get("Credential")?.split_once('/')?;
        let [day, region, service, "request"] = scope.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (names, time) = (*parts.get("SignedHeaders")?, header("x-date")?);
        let is_signed = |name| names.split(';').any(|it| it == name);
        if !(is_signed("host") && is_signed("x-date") && time.starts_with(day)) {
            return None;
        }
        let line = |name| Some(format!("{name}:{}\n", header(name)?.trim()));
        let lines: String = names.split(';').map(line).collect::<Option<_>>()?;
        let (method, query, body) = (&head.method, canonical(query), sha256(body));
        let request = format!("{method}\n/\n{query}\n{lines}\n{names}\n{body}");
        Some(Self {
            access_key,
            region,
            service,
            session_token: header("x-security-token"),
            time,
            scope,
            string_to_sign: format!("{ALGORITHM}\n{time}\n{scope}\n{}", sha256(request.as_bytes())),
            signature: parts.get("Signature")?,
        })
    }

    fn is_signed_with(&self, secret: &str) -> bool {
        let links = self.scope.split('/').chain([self.string_to_sign.as_str()]);
        let signature = links.fold(secret.as_bytes().to_vec(), |key, link| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), link.as_bytes()).as_ref().to_vec()
        });
        hex::encode(signature) == self.signature
    }

    fn is_recent(&self) -> bool {
        DateTime::strptime("%Y%m%dT%H%M%SZ", self.time)
            .and_then(|it| Offset::UTC.to_timestamp(it))
            .is_ok_and(|it| crate::clock::now().duration_since(it).abs() <= CLOCK_SKEW)
    }
}

#[derive(Default)]
pub(super) struct Keys {
    /// The secret, the session token and the end of the key's life.
    by_id: HashMap<String, (String, Option<String>, Option<Timestamp>)>,
    pub(super) used: Vec<String>,
}

impl Keys {
    pub(super) fn add(
        &mut self,
        id: &str,
        secret: &str,
        token: Option<&str>,
        end: Option<Timestamp>,
    ) {
        self.by_id.insert(id.into(), (secret.into(), token.map(str::to_owned), end));
    }

    pub(super) fn revoke(&mut self, id: &str) {
        self.by_id.remove(id);
    }

    pub(super) fn admit(&mut self, claim: &Claim) -> Result<(), Refusal> {
        let unknown = || Refusal::new(401, "InvalidAccessKey", "the access key is not known");
        let (secret, token, end) = self.by_id.get(claim.access_key).ok_or_else(unknown)?;
        if !claim.is_signed_with(secret) {
            let message = "the signature is not the one that the server computed";
            return Err(Refusal::new(403, "SignatureDoesNotMatch", message));
        }
        if token.as_deref() != claim.session_token
            || end.is_some_and(|it| it <= crate::clock::now())
        {
            let message = "the session token is missing, another key's, or has expired";
            return Err(Refusal::new(401, "InvalidSecretToken", message));
        }
        if !claim.is_recent() {
            return Err(Refusal::bad("InvalidTimestamp", "the time is too far from the server's"));
        }
        self.used.push(claim.access_key.into());
        Ok(())
    }
}
