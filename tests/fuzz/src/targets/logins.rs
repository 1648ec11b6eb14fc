//! `.netrc` and Docker's config. No credential helper is started.

use kpm_format::text;
use kpm_project::docker_login::Entry;
use kpm_registry::storage::{Credentials, Logins};

use crate::checks::as_utf16;

const HOST: &str = "host.test";

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "# a\nmacdef m\nb\n\nmachine host.test\n\tlogin me account \"a \\\"b\" password secret\ndefault user c",
        r#"{"auths":{"https://host.test/v1/":{"auth":"bWU6c2VjcmV0"},"host.test/a":{"identitytoken":"secret"}}}"#,
        r#"{"auths":{"host.test":{"username":"<token>","password":"secret"}},"credsStore":null}"#,
        r#"{"credHelpers":{"host.test":"a"},"credsStore":"b"}"#,
    ];
    seeds.map(Into::into).into()
}

/// Each reads the same as Windows saves it, and no error quotes it.
pub(super) fn run(input: &[u8]) -> bool {
    let outcomes = (netrc(input), docker(input));
    for message in [outcomes.0.as_ref().err(), outcomes.1.as_ref().err()].into_iter().flatten() {
        assert!(!message.contains("secret"), "{message}");
    }
    if let Ok(text) = text::decode(input) {
        let saved = as_utf16(&text.replace("\r\n", "\n").replace('\n', "\r\n"));
        assert_eq!(netrc(&saved).ok(), outcomes.0.clone().ok());
        assert_eq!(docker(&saved).ok(), outcomes.1.clone().ok());
    }
    matches!(outcomes, (Ok(true), _) | (_, Ok(Some(_))))
}

fn netrc(input: &[u8]) -> Result<bool, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs_err::write(file.path(), input).unwrap();
    let logins = Logins::new(None, &[("NETRC", file.path())].into_iter().collect());
    let find = |scheme| logins.find(&format!("{scheme}://{HOST}/").parse().unwrap());
    assert!(find("http").unwrap().is_none());
    find("https").map(|login| login.is_some()).map_err(|error| error.to_string())
}

fn docker(input: &[u8]) -> Result<Option<[String; 2]>, String> {
    let entry = Entry::read(input, HOST, "a/b").map_err(|error| error.message)?;
    Ok(entry.map(|entry| match entry {
        Entry::Stored(Credentials::Password { user, password }) => [user, password],
        Entry::Stored(Credentials::IdentityToken(token)) => [String::new(), token],
        Entry::Helper { name, key } => [name, key],
    }))
}
