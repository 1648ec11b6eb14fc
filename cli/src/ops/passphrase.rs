//! Passphrases of private keys: from the environment, or typed at a terminal.

use std::io::{self, IsTerminal};

use console::Term;
use kpm_signing::{KeyError, PrivateKey};

use crate::error::{Error, Result};

const VARIABLE: &str = "KPM_KEY_PASSPHRASE";
const ATTEMPTS: usize = 3;

/// Reads a key, and asks for its passphrase if it has one. `name` is for the prompt.
pub(super) fn unlock(text: &str, name: &str) -> Result<PrivateKey> {
    let mut key = PrivateKey::from_openssh(text, None);
    if !matches!(key, Err(KeyError::NeedsPassphrase)) {
        return Ok(key?);
    }
    if let Some(passphrase) = from_environment() {
        return PrivateKey::from_openssh(text, Some(&passphrase))
            .map_err(|error| Error::from(error).with_hint(format!("check ${VARIABLE}")));
    }
    for _ in 0..ATTEMPTS {
        key = PrivateKey::from_openssh(text, Some(&ask(&format!("Passphrase for {name}: "))?));
        if !matches!(key, Err(KeyError::WrongPassphrase)) {
            break;
        }
    }
    Ok(key?)
}

/// The passphrase for a new key.
pub(crate) fn choose() -> Result<String> {
    if let Some(passphrase) = from_environment() {
        return Ok(passphrase);
    }
    let passphrase = ask("New passphrase: ")?;
    if passphrase.is_empty() {
        return Err(Error::new("the passphrase is empty")
            .with_hint("leave out `--passphrase` to make a key without one"));
    }
    if ask("The same again: ")? != passphrase {
        return Err(Error::new("the two passphrases differ, so no key was made"));
    }
    Ok(passphrase)
}

/// A secret that was pasted or read from a file often ends in a line break, which nobody can type.
fn from_environment() -> Option<String> {
    let value = std::env::var(VARIABLE).ok()?;
    Some(value.trim_end_matches(['\r', '\n']).to_owned()).filter(|value| !value.is_empty())
}

fn ask(prompt: &str) -> Result<String> {
    let terminal = Term::stderr();
    if !(io::stdin().is_terminal() && terminal.is_term()) {
        return Err(Error::new("the key needs a passphrase, and there is no terminal to ask at")
            .with_hint(format!("put it in ${VARIABLE}")));
    }
    terminal.write_str(prompt)?;
    Ok(terminal.read_secure_line()?)
}
