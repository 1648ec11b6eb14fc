//! Ed25519 keys. Private keys are stored in OpenSSH's format.

use std::fmt;
use std::str::FromStr;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use kpm_format::{Diagnostic, ParseError};
use serde::{Deserialize, Serialize};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{Cipher, Kdf, LineEnding};

#[derive(Clone)]
pub struct PrivateKey(SigningKey);

impl PrivateKey {
    /// `seed` must be random.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    pub fn from_openssh(text: &str, passphrase: Option<&str>) -> Result<Self, KeyError> {
        let mut key =
            ssh_key::PrivateKey::from_openssh(tidy_pem(text)?).map_err(|error| match error {
                ssh_key::Error::AlgorithmUnknown => KeyError::Algorithm("unsupported".into()),
                other => KeyError::Unreadable(other),
            })?;
        if !key.algorithm().is_ed25519() {
            return Err(KeyError::Algorithm(key.algorithm().to_string()));
        }
        if key.is_encrypted() {
            let passphrase = passphrase.ok_or(KeyError::NeedsPassphrase)?;
            key = key.decrypt(passphrase).map_err(|_| KeyError::WrongPassphrase)?;
        }
        let pair = key.key_data().ed25519().ok_or(KeyError::NotAKey)?;
        SigningKey::try_from(pair).map(Self).map_err(KeyError::Unreadable)
    }

    pub fn to_openssh(&self) -> Result<impl AsRef<str> + use<>, KeyError> {
        self.as_ssh().and_then(|key| key.to_openssh(LineEnding::LF)).map_err(KeyError::Unreadable)
    }

    /// Encrypted as `ssh-keygen` does it. `salt` must be random.
    pub fn to_encrypted_openssh(
        &self,
        passphrase: &str,
        salt: [u8; 16],
    ) -> Result<impl AsRef<str> + use<>, KeyError> {
        let kdf = Kdf::Bcrypt { salt: salt.into(), rounds: 24 };
        // It only tells a wrong passphrase from the right one, so it need not be secret.
        let check = u32::from_le_bytes([salt[0], salt[1], salt[2], salt[3]]);
        self.as_ssh()
            .and_then(|key| key.encrypt_with(Cipher::Aes256Ctr, kdf, check, passphrase))
            .and_then(|key| key.to_openssh(LineEnding::LF))
            .map_err(KeyError::Unreadable)
    }

    fn as_ssh(&self) -> ssh_key::Result<ssh_key::PrivateKey> {
        ssh_key::PrivateKey::new(Ed25519Keypair::from(&self.0).into(), "kpm")
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(Algorithm::Ed25519(self.0.verifying_key().to_bytes()))
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.0.sign(message).to_bytes().to_vec()
    }
}

/// Restores a key's PEM layout, since pasting into a CI secret often indents it or joins its lines.
fn tidy_pem(text: &str) -> Result<String, KeyError> {
    const BEGIN: &str = "-----BEGIN OPENSSH PRIVATE KEY-----";
    const END: &str = "-----END OPENSSH PRIVATE KEY-----";
    const LINE_LENGTH: usize = 70;
    let (body, _) = text
        .split_once(BEGIN)
        .and_then(|(_, rest)| rest.split_once(END))
        .ok_or(KeyError::NotAKey)?;
    let digits: Vec<char> =
        body.replace("\\r", "").replace("\\n", "").chars().filter(|c| !c.is_whitespace()).collect();
    let lines: Vec<String> = digits.chunks(LINE_LENGTH).map(String::from_iter).collect();
    Ok(format!("{BEGIN}\n{}\n{END}\n", lines.join("\n")))
}

/// A public key, written `ALGORITHM:DATA`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey(Algorithm);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Algorithm {
    Ed25519([u8; 32]),
    /// From a newer kpm. It verifies nothing, so it counts toward no threshold.
    Unknown(String),
}

impl PublicKey {
    pub(crate) fn unknown_algorithm(&self) -> Option<&str> {
        let Algorithm::Unknown(text) = &self.0 else { return None };
        text.split(':').next()
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let Algorithm::Ed25519(bytes) = &self.0 else { return false };
        match (VerifyingKey::from_bytes(bytes), Signature::from_slice(signature)) {
            (Ok(key), Ok(signature)) => key.verify_strict(message, &signature).is_ok(),
            _ => false,
        }
    }
}

impl FromStr for PublicKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why| ParseError::new(text, "a public key", why);
        let shape = "write `ed25519:` and 64 hex digits";
        let (algorithm, data) = text.trim().split_once(':').ok_or_else(|| invalid(shape))?;
        if !algorithm.eq_ignore_ascii_case("ed25519") {
            return Ok(Self(Algorithm::Unknown(text.trim().to_owned())));
        }
        let mut bytes = [0; 32];
        hex::decode_to_slice(data, &mut bytes).map_err(|_| invalid(shape))?;
        match VerifyingKey::from_bytes(&bytes) {
            Ok(key) if !key.is_weak() => Ok(Self(Algorithm::Ed25519(bytes))),
            _ => Err(invalid("it is weak, or not on the curve")),
        }
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Algorithm::Ed25519(bytes) => write!(f, "ed25519:{}", hex::encode(bytes)),
            Algorithm::Unknown(text) => f.write_str(text),
        }
    }
}

impl TryFrom<String> for PublicKey {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it holds no `BEGIN OPENSSH PRIVATE KEY` block")]
    NotAKey,
    #[error("it is not a valid OpenSSH private key: {0}")]
    Unreadable(ssh_key::Error),
    #[error("it is an {0} key, and kpm signs with Ed25519")]
    Algorithm(String),
    #[error("it is protected by a passphrase")]
    NeedsPassphrase,
    #[error("the passphrase is wrong")]
    WrongPassphrase,
}

impl Diagnostic for KeyError {
    fn hint(&self) -> Option<String> {
        matches!(self, Self::NotAKey | Self::Algorithm(_))
            .then(|| "use a private key made by `kpm key new` or `ssh-keygen -t ed25519`".into())
    }
}
