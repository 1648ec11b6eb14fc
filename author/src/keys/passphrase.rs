//! Passphrases of private keys: from the environment, or typed at a terminal.

use kpm_format::{Error, Result};
use kpm_project::Context;
use kpm_signing::{KeyError, PrivateKey};

const VARIABLE: &str = "KPM_KEY_PASSPHRASE";
const ATTEMPTS: usize = 3;

/// Reads a key, and asks for its passphrase if it has one. `name` is for the prompt.
pub(super) fn unlock(cx: &Context, text: &str, name: &str) -> Result<PrivateKey> {
    let mut key = PrivateKey::from_openssh(text, None);
    if !matches!(key, Err(KeyError::NeedsPassphrase)) {
        return Ok(key?);
    }
    if let Some(passphrase) = from_environment(cx)? {
        // Surrounding whitespace may be part of the passphrase, or pasted by accident.
        let open = |passphrase| PrivateKey::from_openssh(text, Some(passphrase));
        let key = match open(&passphrase) {
            Err(_) if passphrase.trim() != passphrase => open(passphrase.trim()),
            key => key,
        };
        return key.map_err(|error| Error::from(error).with_hint(format!("check ${VARIABLE}")));
    }
    for _ in 0..ATTEMPTS {
        key = PrivateKey::from_openssh(text, Some(&ask(cx, &format!("Passphrase for {name}: "))?));
        if !matches!(key, Err(KeyError::WrongPassphrase)) {
            break;
        }
    }
    Ok(key?)
}

/// The passphrase for a new key.
pub(super) fn choose(cx: &Context) -> Result<String> {
    if let Some(passphrase) = from_environment(cx)? {
        return Ok(passphrase);
    }
    let passphrase = ask(cx, "New passphrase: ")?;
    if passphrase.is_empty() {
        return Err(Error::new("the passphrase is empty")
            .with_hint("leave out `--passphrase` to make a key without one"));
    }
    if ask(cx, "Repeat the passphrase: ")? != passphrase {
        return Err(Error::new("the two passphrases differ, so no key was made"));
    }
    Ok(passphrase)
}

/// A secret from a file often has a byte order mark or a line break, which nobody can type.
fn from_environment(cx: &Context) -> Result<Option<String>> {
    let value = cx.environment.get(VARIABLE).unwrap_or_default().to_str().ok_or_else(|| {
        Error::new(format!("${VARIABLE} is not UTF-8 text"))
            .with_hint("if it comes from a file, save that as UTF-8")
    })?;
    let value = value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    Ok((!value.is_empty()).then(|| value.to_owned()))
}

fn ask(cx: &Context, prompt: &str) -> Result<String> {
    cx.reporter.ask_secret(prompt)?.ok_or_else(|| {
        Error::new("the key needs a passphrase, and there is no terminal to ask at")
            .with_hint(format!("put it in ${VARIABLE}"))
    })
}
