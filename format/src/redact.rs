//! Hiding secrets in messages, which quote what people typed and end up in logs.

const HIDDEN: &str = "****";

/// `text` without private keys, kpm's tokens, or the credentials and query of a URL.
pub fn redact(text: &str) -> String {
    let ends_word = |c: char| c.is_whitespace() || "`\"".contains(c);
    let hide = |piece: &str| {
        let word = piece.trim_end_matches(ends_word);
        without_url_secrets(&without_tokens(word)) + &piece[word.len()..]
    };
    without_private_keys(text).split_inclusive(ends_word).map(hide).collect()
}

fn without_private_keys(text: &str) -> String {
    const MARKER_END: &str = "PRIVATE KEY-----";
    let mut is_inside = false;
    let hide = |piece: &str| {
        let was_inside = is_inside;
        is_inside = piece.ends_with(MARKER_END) && piece.contains("-----BEGIN ");
        // A marker with no key after it is kept, since the audit's messages quote one.
        let is_encoded = |word: &str| word.len() >= 40;
        let opening = piece.split(|c: char| !(c.is_ascii_alphanumeric() || "+/".contains(c)));
        if was_inside && opening.take(8).any(is_encoded) { HIDDEN.into() } else { piece.to_owned() }
    };
    text.split_inclusive(MARKER_END).map(hide).collect()
}

/// A token is `kpm_<name>_<64 hex digits>`. Half of one is hidden too.
fn without_tokens(word: &str) -> String {
    let Some((before, rest)) = word.split_once("kpm_") else { return word.into() };
    let hide = |part: &str| {
        let after = part.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        if part.len() - after.len() >= 32 { format!("{HIDDEN}{after}") } else { part.into() }
    };
    format!("{before}kpm_{}", rest.split_inclusive('_').map(hide).collect::<String>())
}

fn without_url_secrets(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else {
        return match word.rsplit_once('@') {
            Some((user, host)) if user.contains(':') && is_host(host) => format!("{HIDDEN}@{host}"),
            _ => word.into(),
        };
    };
    // A password may hold `/`, `?` or `@` unescaped. A path may hold `@` too, as in `h100@12.4`.
    let authority = rest.split('/').next().unwrap_or_default();
    let rest = match rest.rsplit_once('@') {
        Some((_, host))
            if authority.contains('@') || (authority.contains(':') && is_host(host)) =>
        {
            format!("{HIDDEN}@{host}")
        }
        _ => rest.into(),
    };
    match rest.split_once(['?', '#']) {
        Some((page, _)) => format!("{scheme}://{}{HIDDEN}", &rest[..=page.len()]),
        None => format!("{scheme}://{rest}"),
    }
}

/// Distinguishes a host after `user:password@` from a version after `gfx90a:xnack-@`.
fn is_host(text: &str) -> bool {
    let name = text.split(['/', ':', '\'']).next().unwrap_or_default();
    let is_domain = |(_, top): (_, &str)| top.starts_with(|c: char| c.is_ascii_alphabetic());
    let is_word = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    name.parse::<std::net::Ipv4Addr>().is_ok()
        || name.rsplit_once('.').is_some_and(is_domain)
        || (is_word && text[name.len()..].starts_with(['/', ':']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_and_their_surroundings_stay() {
        let hex = "0f".repeat(32);
        let key = format!("-----BEGIN X PRIVATE KEY-----\n{hex}\n-----END X PRIVATE KEY-----");
        for (text, shown) in [
            ("at `http://bob:pw@host:1/a`.", "at `http://****@host:1/a`."),
            ("https://token@host", "https://****@host"),
            ("https://bob:p/w@d?@example.com/a", "https://****@example.com/a"),
            ("bob:pw@example.com/kpm", "****@example.com/kpm"),
            ("url = \"https://host/a?sig=1\" # note", "url = \"https://host/a?****\" # note"),
            (&format!("no `kpm_ci_{hex}` here"), "no `kpm_ci_****` here"),
            (&format!("`{key}` is"), "`-----BEGIN X PRIVATE KEY-----****` is"),
        ] {
            assert_eq!(redact(text), shown);
        }
    }

    #[test]
    fn other_text_is_unchanged() {
        for text in [
            "gfx90a:xnack-@6.4 acme/blas@1.2.0-rc.1 vulkan:0@1.3 kpm_module_load",
            "http://127.0.0.1:8000/simple/h100@12.4/",
            "it holds `-----BEGIN RSA PRIVATE KEY-----`, on line 3",
        ] {
            assert_eq!(redact(text), text);
        }
    }
}
