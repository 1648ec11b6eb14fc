//! Passphrases of private keys: from the environment, or typed at a terminal.

use std::io::{self, IsTerminal};

use console::Term;
use kpm_format::{Error, Result};
use kpm_signing::{KeyError, PrivateKey};

const VARIABLE: &str = "KPM_KEY_PASSPHRASE";
const ATTEMPTS: usize = 3;

/// Reads a key, and asks for its passphrase if it has one. `name` is for the prompt.
pub(super) fn unlock(text: &str, name: &str) -> Result<PrivateKey> {
    let mut key = PrivateKey::from_openssh(text, None);
    if !matches!(key, Err(KeyError::NeedsPassphrase)) {
        return Ok(key?);
    }
    if let Some(passphrase) = from_environment()? {
        // Space at its ends may be part of a passphrase, or may have come with the pasting.
        let open = |passphrase| PrivateKey::from_openssh(text, Some(passphrase));
        let key = match open(&passphrase) {
            Err(_) if passphrase.trim() != passphrase => open(passphrase.trim()),
            key => key,
        };
        return key.map_err(|error| Error::from(error).with_hint(format!("check ${VARIABLE}")));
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
    if let Some(passphrase) = from_environment()? {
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

/// A secret from a file often has a byte order mark or a line break, which nobody can type.
fn from_environment() -> Result<Option<String>> {
    let value = std::env::var_os(VARIABLE).unwrap_or_default().into_string().map_err(|_| {
        Error::new(format!("${VARIABLE} is not UTF-8 text"))
            .with_hint("if it comes from a file, save that as UTF-8")
    })?;
    let value = value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    Ok((!value.is_empty()).then(|| value.to_owned()))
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
