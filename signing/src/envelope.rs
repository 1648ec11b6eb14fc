//! DSSE envelopes: <https://github.com/secure-systems-lab/dsse>.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use kpm_format::Digest;
use kpm_format::document::{self, Document};
use kpm_format::limits::{self, Limit};
use kpm_format::release::Release;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{PrivateKey, PublicKey, TrustError};

const SIGNATURES: Limit = Limit::new("signatures on a document", 64);

/// One of the four signed documents. Its [`Document::NAME`] is part of its payload type.
pub trait Signed: Document {
    fn payload_type() -> String {
        format!("application/vnd.kpm.{}.v1+json", Self::NAME)
    }
}

impl Signed for Release {}

/// A payload with signatures that have not been checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    #[serde(rename = "payloadType")]
    payload_type: String,
    payload: Base64,
    signatures: Vec<Signature>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Signature {
    /// Says which key to try. It proves nothing.
    keyid: String,
    sig: Base64,
}

impl Signature {
    fn unknown_algorithm(&self) -> Option<String> {
        self.keyid.parse::<PublicKey>().ok()?.unknown_algorithm().map(kpm_format::text::excerpt)
    }

    /// The key that made it, if it is valid for `message`.
    fn signer(&self, message: &[u8]) -> Option<PublicKey> {
        self.keyid.parse().ok().filter(|key: &PublicKey| key.verifies(message, &self.sig.0))
    }
}

impl Envelope {
    pub fn sign<T: Signed>(document: &T, keys: &[PrivateKey]) -> Self {
        let payload = Base64(document.to_json());
        Self { payload_type: T::payload_type(), payload, signatures: Vec::new() }.signed_by(keys)
    }

    /// Adds signatures. The payload, and so the digest, stay as they are.
    pub fn signed_by(mut self, keys: &[PrivateKey]) -> Self {
        let message = self.signed_message();
        for key in keys {
            let keyid = key.public().to_string();
            self.signatures.retain(|signature| signature.keyid != keyid);
            self.signatures.push(Signature { keyid, sig: Base64(key.sign(&message)) });
        }
        self
    }

    /// Adds `other`'s signatures that are valid for this payload, up to the limit on signatures.
    pub fn with_signatures_of(mut self, other: Self) -> Self {
        let (message, max) = (self.signed_message(), SIGNATURES.max as usize);
        for signature in other.signatures.into_iter().take(max) {
            let is_wanted = self.signatures.len() < max && !self.signatures.contains(&signature);
            if is_wanted && signature.signer(&message).is_some() {
                self.signatures.push(signature);
            }
        }
        self
    }

    /// Keeps one valid signature by each key that `counts`, and no other.
    pub fn signed_only_by(mut self, counts: impl Fn(&PublicKey) -> bool) -> Self {
        let (message, mut seen) = (self.signed_message(), BTreeSet::new());
        self.signatures.retain(|signature| {
            signature.signer(&message).is_some_and(|key| counts(&key) && seen.insert(key))
        });
        self
    }

    pub fn from_json(bytes: &[u8]) -> Result<Self, TrustError> {
        limits::DOCUMENT_BYTES.check(bytes.len() as u64)?;
        serde_json::from_slice(bytes).map_err(TrustError::Malformed)
    }

    pub fn to_json(&self) -> Vec<u8> {
        document::to_json(self)
    }

    /// The document's digest. It covers the payload alone, so signing again changes no ID.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.payload.0)
    }

    /// Whether it is a release whose every signature is valid, whoever made them.
    pub fn is_intact_release(&self) -> bool {
        self.signers::<Release>()
            .is_ok_and(|signers| !signers.is_empty() && signers.len() == self.signatures.len())
    }

    /// The keys whose signatures are valid. The caller decides whether they are trusted.
    pub(crate) fn signers<T: Signed>(&self) -> Result<BTreeSet<PublicKey>, TrustError> {
        self.expect_type::<T>()?;
        SIGNATURES.check(self.signatures.len() as u64)?;
        let message = self.signed_message();
        let signers: BTreeSet<_> =
            self.signatures.iter().filter_map(|signature| signature.signer(&message)).collect();
        let unknown = || self.signatures.iter().find_map(Signature::unknown_algorithm);
        match signers.is_empty().then(unknown).flatten() {
            Some(algorithm) => Err(TrustError::UnknownAlgorithm { document: T::NAME, algorithm }),
            None => Ok(signers),
        }
    }

    /// Parses exactly the bytes that [`Self::signers`] checks.
    pub(crate) fn parse<T: Signed>(&self) -> Result<T, TrustError> {
        self.expect_type::<T>()?;
        Ok(T::from_json(&self.payload.0)?)
    }

    /// See [`Document::check_rewritable`].
    pub(crate) fn check_rewritable<T: Signed>(&self, parsed: &T) -> Result<(), TrustError> {
        Ok(parsed.check_rewritable(&self.payload.0)?)
    }

    fn expect_type<T: Signed>(&self) -> Result<(), TrustError> {
        if self.payload_type == T::payload_type() {
            return Ok(());
        }
        Err(TrustError::mismatch("document type", T::payload_type(), &self.payload_type))
    }

    /// DSSE's pre-authentication encoding.
    fn signed_message(&self) -> Vec<u8> {
        let (kind, payload) = (&self.payload_type, &self.payload.0);
        [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), payload].concat()
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Base64(Vec<u8>);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let bytes = STANDARD.decode(&text).or_else(|_| URL_SAFE.decode(&text));
        bytes.map(Self).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signed_message_is_the_one_in_the_dsse_specification() {
        let envelope = Envelope {
            payload_type: "http://example.com/HelloWorld".into(),
            payload: Base64(b"hello world".to_vec()),
            signatures: Vec::new(),
        };
        assert_eq!(
            envelope.signed_message(),
            b"DSSEv1 29 http://example.com/HelloWorld 11 hello world"
        );
    }
}
