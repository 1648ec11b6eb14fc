//! Which proxy a request goes through, as the environment says.

use hyper_util::client::proxy::matcher::Matcher;
use kpm_format::Environment;
use reqwest::Url;

use crate::RegistryError;

/// It has no `Debug`, since a proxy's URL may hold a password.
#[derive(Clone)]
pub(super) struct Proxies {
    http: Option<Proxy>,
    https: Option<Proxy>,
    exceptions: String,
}

#[derive(Clone)]
pub(super) struct Proxy {
    variable: String,
    /// `None` if the variable is no proxy's URL.
    pub(super) url: Option<Url>,
}

impl Proxies {
    pub(super) fn new(environment: &Environment) -> Self {
        let read = |name: &str| {
            let mut spellings = [name.to_owned(), name.to_lowercase()].into_iter();
            spellings.find_map(|name| Some((environment.text(&name)?, name)))
        };
        let proxy = |name| {
            let (value, variable) = read(name).or_else(|| read("ALL_PROXY"))?;
            let value = if value.contains("://") { value } else { format!("http://{value}") };
            let schemes = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];
            let is_known = |url: &Url| url.has_host() && schemes.contains(&url.scheme());
            Some(Proxy { variable, url: value.parse().ok().filter(is_known) })
        };
        let exceptions = read("NO_PROXY").map(|(list, _)| list).unwrap_or_default();
        Self { http: proxy("HTTP_PROXY"), https: proxy("HTTPS_PROXY"), exceptions }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.http.is_none() && self.https.is_none()
    }

    pub(super) fn for_url(&self, url: &Url) -> Option<&Proxy> {
        let proxy = if url.scheme() == "https" { &self.https } else { &self.http };
        proxy.as_ref().filter(|_| !self.is_exception(url))
    }

    /// The library matches hosts and networks, and knows nothing of ports.
    fn is_exception(&self, url: &Url) -> bool {
        let hosts = self.exceptions.split([',', ' ']).filter_map(|entry| {
            let (host, port) = match entry.rsplit_once(':') {
                Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                    (host, port.parse().ok())
                }
                _ => (entry, url.port_or_known_default()),
            };
            let host = host.trim_matches(['[', ']']);
            (port == url.port_or_known_default()).then_some(host.strip_prefix("*.").unwrap_or(host))
        });
        let hosts = Vec::from_iter(hosts);
        let matcher = Matcher::builder().all("http://proxy").no(hosts.join(",")).build();
        let origin = url.origin().ascii_serialization();
        hosts.contains(&"*") || origin.parse().is_ok_and(|uri| matcher.intercept(&uri).is_none())
    }
}

impl Proxy {
    /// Fails if it cannot be used, since going around a proxy is never what was meant.
    pub(super) fn check(&self) -> Result<&Url, RegistryError> {
        self.url.as_ref().ok_or_else(|| RegistryError::Setting {
            problem: format!("${} is not a proxy's URL", self.variable),
            hint: "write it like http://proxy.example.com:3128 or socks5h://localhost:1080".into(),
        })
    }

    /// Without its password.
    pub(super) fn describe(&self) -> String {
        let host = self.url.as_ref().and_then(Url::host_str).unwrap_or_default();
        let port = self.url.as_ref().and_then(Url::port).map(|port| format!(":{port}"));
        format!("the proxy {host}{}, from ${}", port.unwrap_or_default(), self.variable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_with_a_port_is_for_that_port_alone() {
        let list = "a.test:8470, *.b.test,[::1]:81,10.0.0.0/8,::2 c.test:443";
        let proxies =
            Proxies::new(&[("all_proxy", "p:1"), ("no_proxy", list)].into_iter().collect());
        let is_direct = |url: &str| proxies.for_url(&url.parse().unwrap()).is_none();
        for url in ["http://a.test:8470", "http://x.b.test:1", "http://[::1]:81", "https://c.test"]
        {
            assert!(is_direct(url), "{url}");
        }
        assert!(is_direct("http://10.1.2.3:5") && is_direct("http://[::2]"));
        for url in ["http://a.test", "http://xb.test", "http://[::1]:82", "http://c.test"] {
            assert!(!is_direct(url), "{url}");
        }
    }
}
