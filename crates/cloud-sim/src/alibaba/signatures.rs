//! The two signature schemes: RPC V1 in the parameters, and ACS3 in the headers.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, Method, Uri};
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::hmac;

use crate::rpc::{
    Refusal,
    signing::{Pairs, canonical, escape, sha256},
};

const ACS3: &str = "ACS3-HMAC-SHA256";
/// The parameters that belong to RPC V1, and to no action.
const ENVELOPE: &str = "AccessKeyId Action Format SecurityToken Signature SignatureMethod \
                        SignatureNonce SignatureType SignatureVersion Timestamp Version";

/// A request as it arrived.
pub(super) struct Wire<'a> {
    method: &'a Method,
    uri: &'a Uri,
    headers: &'a HeaderMap,
    body: &'a [u8],
    query: Pairs,
    query_and_form: Pairs,
}

/// Who a request says that it is from, and its proof.
pub(super) struct Claim {
    pub(super) key_id: String,
    pub(super) security_token: Option<String>,
    pub(super) time: String,
    pub(super) nonce: String,
    is_acs3: bool,
    string_to_sign: String,
    pub(super) signature: String,
}

impl Claim {
    pub(super) fn is_signed_with(&self, secret: &str) -> bool {
        let sign = |algorithm, key: &str| {
            hmac::sign(&hmac::Key::new(algorithm, key.as_bytes()), self.string_to_sign.as_bytes())
        };
        let expected = if self.is_acs3 {
            hex::encode(sign(hmac::HMAC_SHA256, secret))
        } else {
            STANDARD.encode(sign(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &format!("{secret}&")))
        };
        expected == self.signature
    }
}

impl<'a> Wire<'a> {
    pub(super) fn new(
        method: &'a Method,
        uri: &'a Uri,
        headers: &'a HeaderMap,
        body: &'a [u8],
    ) -> Self {
        let pairs = |bytes| url::form_urlencoded::parse(bytes).into_owned();
        let query: Pairs = pairs(uri.query().unwrap_or_default().as_bytes()).collect();
        let mut wire = Self { method, uri, headers, body, query_and_form: query.clone(), query };
        let kind = wire.header("content-type").unwrap_or_default();
        if kind.starts_with("application/x-www-form-urlencoded") {
            wire.query_and_form.extend(pairs(body));
        }
        wire
    }

    pub(super) fn action(&self) -> &str {
        self.param("Action").or(self.header("x-acs-action")).unwrap_or_default()
    }

    pub(super) fn version(&self) -> &str {
        self.param("Version").or(self.header("x-acs-version")).unwrap_or_default()
    }

    pub(super) fn params_of_the_action(&self) -> Pairs {
        let mut params = self.query_and_form.clone();
        params.retain(|name, _| !ENVELOPE.split(' ').any(|it| it == name));
        params
    }

    pub(super) fn claim(&self) -> Result<Claim, Refusal> {
        let claim = match self.header("authorization") {
            Some(authorization) => self.acs3_claim(authorization),
            None => self.rpc_claim(),
        };
        claim.ok_or_else(|| Refusal::bad("IncompleteSignature", "the signature lacks a part"))
    }

    fn rpc_claim(&self) -> Option<Claim> {
        if (self.param("SignatureMethod")?, self.param("SignatureVersion")?) != ("HMAC-SHA1", "1.0")
        {
            return None;
        }
        let mut signed = self.query_and_form.clone();
        let signature = signed.remove("Signature")?;
        Some(Claim {
            key_id: self.param("AccessKeyId")?.into(),
            security_token: self.param("SecurityToken").map(str::to_owned),
            time: self.param("Timestamp")?.into(),
            nonce: self.param("SignatureNonce")?.into(),
            is_acs3: false,
            string_to_sign: format!("{}&%2F&{}", self.method, escape(&canonical(&signed))),
            signature,
        })
    }

    fn acs3_claim(&self, authorization: &str) -> Option<Claim> {
        let parts = authorization.strip_prefix(ACS3)?.trim_start().split(',');
        let parts: BTreeMap<_, _> = parts.filter_map(|it| it.split_once('=')).collect();
        let names = *parts.get("SignedHeaders")?;
        let must_be_signed =
            |name: &&str| name.starts_with("x-acs-") || ["host", "content-type"].contains(name);
        let mut vital = self.headers.keys().map(|it| it.as_str()).filter(must_be_signed);
        let body_hash = sha256(self.body);
        if !vital.all(|name| names.split(';').any(|it| it == name))
            || !names.split(';').is_sorted()
            || self.header("x-acs-content-sha256")? != body_hash
        {
            return None;
        }
        let line = |name| Some(format!("{name}:{}\n", self.header(name)?.trim()));
        let lines: String = names.split(';').map(line).collect::<Option<_>>()?;
        let (method, path, query) = (self.method, self.uri.path(), canonical(&self.query));
        let request = format!("{method}\n{path}\n{query}\n{lines}\n{names}\n{body_hash}");
        Some(Claim {
            key_id: (*parts.get("Credential")?).into(),
            security_token: self.header("x-acs-security-token").map(str::to_owned),
            time: self.header("x-acs-date")?.into(),
            nonce: self.header("x-acs-signature-nonce")?.into(),
            is_acs3: true,
            string_to_sign: format!("{ACS3}\n{}", sha256(request.as_bytes())),
            signature: (*parts.get("Signature")?).into(),
        })
    }

    fn header(&self, name: &str) -> Option<&'a str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn param(&self, name: &str) -> Option<&str> {
        self.query_and_form.get(name).map(String::as_str).filter(|it| !it.is_empty())
    }
}
