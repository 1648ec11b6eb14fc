//! A bucket's endpoint and credentials, from the environment. Nothing is discovered automatically.
//!
//! By default the S3 library asks the machine's metadata service for credentials. [`Settings`]
//! always requires an explicit kind of credentials, and every kind rules that out.

use std::collections::BTreeMap;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting};
use reqwest::Url;

use crate::RegistryError;

const CHOICE: &str = "KPM_S3_CREDENTIALS";
const ADDRESSING: &str = "KPM_S3_ADDRESSING";
const CHOICES: &str = "set $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY, or set \
    $KPM_S3_CREDENTIALS to `anonymous`, `web-identity` or `pod-identity`";

pub(super) struct Settings(Vec<(Setting, String)>);

/// The variables that apply to one bucket.
struct Variables<'a> {
    bucket: &'a str,
    values: BTreeMap<String, String>,
}

impl Settings {
    pub(super) fn read(
        bucket: &str,
        environment: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, RegistryError> {
        let variables = Variables::new(bucket, environment);
        let mut settings = variables.credentials()?;
        settings.extend(variables.place()?);
        // Object Lock takes no write without a checksum. The variable is that of Amazon's SDKs.
        let checksums = variables.first(&["AWS_REQUEST_CHECKSUM_CALCULATION"]);
        if !checksums.is_some_and(|it| it.eq_ignore_ascii_case("when_required")) {
            settings.push((Setting::Checksum, "sha256".into()));
        }
        Ok(Self(settings))
    }

    pub(super) fn region(&self) -> Option<String> {
        self.0.iter().find(|(key, _)| *key == Setting::Region).map(|(_, region)| region.clone())
    }

    pub(super) fn builder(self) -> AmazonS3Builder {
        let settings = self.0.into_iter();
        settings
            .fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value))
    }
}

impl<'a> Variables<'a> {
    /// If any variable ends in `_FOR_<BUCKET>`, only those that do count, so that two accounts'
    /// settings never mix.
    fn new(bucket: &'a str, environment: impl IntoIterator<Item = (String, String)>) -> Self {
        let suffix = format!("_FOR_{}", bucket.to_ascii_uppercase().replace(['-', '.'], "_"));
        let all: BTreeMap<_, _> = environment
            .into_iter()
            .map(|(name, value)| (name, value.trim().to_owned()))
            .filter(|(name, _)| name.starts_with("AWS_") || name.starts_with("KPM_S3_"))
            .filter(|(_, value)| !value.is_empty())
            .collect();
        let own: BTreeMap<_, _> = all
            .iter()
            .filter_map(|(name, value)| Some((name.strip_suffix(&suffix)?.into(), value.clone())))
            .collect();
        Self { bucket, values: if own.is_empty() { all } else { own } }
    }

    fn credentials(&self) -> Result<Vec<(Setting, String)>, RegistryError> {
        const KEYS: [(Setting, &str); 2] = [
            (Setting::AccessKeyId, "AWS_ACCESS_KEY_ID"),
            (Setting::SecretAccessKey, "AWS_SECRET_ACCESS_KEY"),
        ];
        let has_keys = KEYS.iter().any(|(_, name)| self.values.contains_key(*name));
        let choice = self.first(&[CHOICE]).map(|it| it.to_ascii_lowercase().replace('_', "-"));
        match choice.as_deref().or(has_keys.then_some("keys")) {
            Some("keys") => self.require(KEYS, &[(Setting::Token, "AWS_SESSION_TOKEN")]),
            // The empty keys are never used. They keep the library from choosing others.
            Some("anonymous") => Ok(vec![
                (Setting::SkipSignature, "true".into()),
                (Setting::AccessKeyId, String::new()),
                (Setting::SecretAccessKey, String::new()),
            ]),
            Some("web-identity") => self.require(
                [
                    (Setting::WebIdentityTokenFile, "AWS_WEB_IDENTITY_TOKEN_FILE"),
                    (Setting::RoleArn, "AWS_ROLE_ARN"),
                ],
                &[
                    (Setting::RoleSessionName, "AWS_ROLE_SESSION_NAME"),
                    (Setting::StsEndpoint, "AWS_ENDPOINT_URL_STS"),
                ],
            ),
            Some("pod-identity") => self.require(
                [
                    (Setting::ContainerCredentialsFullUri, "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
                    (
                        Setting::ContainerAuthorizationTokenFile,
                        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
                    ),
                ],
                &[],
            ),
            Some(_) => Err(self.unusable(&format!("${CHOICE} names no kind of them"), CHOICES)),
            None => Err(self.unusable("no credentials are configured", CHOICES)),
        }
    }

    fn require(
        &self,
        required: [(Setting, &str); 2],
        optional: &[(Setting, &str)],
    ) -> Result<Vec<(Setting, String)>, RegistryError> {
        if let Some((_, name)) = required.iter().find(|(_, name)| self.first(&[name]).is_none()) {
            return Err(self.unusable(&format!("its credentials lack ${name}"), CHOICES));
        }
        let named = required.iter().chain(optional);
        Ok(named.filter_map(|(setting, name)| Some((*setting, self.first(&[name])?))).collect())
    }

    fn place(&self) -> Result<Vec<(Setting, String)>, RegistryError> {
        const HINT: &str = "set $AWS_REGION for Amazon S3, or $AWS_ENDPOINT_URL for another \
            service, such as https://s3.example.com";
        let endpoint = self.first(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
        let region = self.first(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
        if endpoint.is_none() && region.is_none() {
            return Err(self.unusable("neither a region nor an endpoint is configured", HINT));
        }
        let is_name =
            |it: &str| it.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
        if !region.as_deref().is_none_or(is_name) {
            return Err(self.unusable("its region is not a region's name", HINT));
        }
        let mut place = vec![(Setting::Bucket, self.bucket.to_owned())];
        place.extend(region.map(|region| (Setting::Region, region)));
        let is_virtual = match self.first(&[ADDRESSING]).map(|it| it.to_lowercase()).as_deref() {
            None | Some("path") => false,
            Some("virtual") => true,
            Some(_) => {
                return Err(self.unusable(
                    &format!("${ADDRESSING} is unknown"),
                    "set it to `path` or `virtual`",
                ));
            }
        };
        place.extend(is_virtual.then(|| (Setting::VirtualHostedStyleRequest, "true".into())));
        if let Some(endpoint) = endpoint {
            let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none();
            let url = Url::parse(&endpoint).ok().filter(is_plain);
            let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
            let mut url =
                url.ok_or_else(|| self.unusable("its endpoint is not a plain URL", HINT))?;
            if is_virtual {
                let host = url.domain().map(|host| format!("{}.{host}", self.bucket));
                host.and_then(|host| url.set_host(Some(&host)).ok()).ok_or_else(|| {
                    self.unusable("a virtual host needs an endpoint with a domain name", HINT)
                })?;
            }
            place.push((Setting::Endpoint, url.as_str().trim_end_matches('/').into()));
        }
        Ok(place)
    }

    fn first(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.values.get(*name).cloned())
    }

    fn unusable(&self, why: &str, hint: &str) -> RegistryError {
        let problem = format!("cannot use the bucket `{}`: {why}", self.bucket);
        RegistryError::Setting { problem, hint: hint.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only reads settings: no client is built.
    fn read(environment: &str) -> Result<Vec<String>, String> {
        let pairs = environment.split(' ').filter_map(|pair| pair.split_once('='));
        let settings = Settings::read("my-bucket", pairs.map(|(a, b)| (a.into(), b.into())));
        let values = |settings: Settings| settings.0.into_iter().map(|(_, it)| it).collect();
        settings.map(values).map_err(|error| error.to_string())
    }

    #[test]
    fn credentials_are_never_guessed() {
        for (environment, problem) in [
            ("AWS_REGION=r", "no credentials"),
            ("AWS_REGION=r AWS_ACCESS_KEY_ID= AWS_SECRET_ACCESS_KEY=", "no credentials"),
            ("AWS_REGION=r AWS_ROLE_ARN=a AWS_WEB_IDENTITY_TOKEN_FILE=f", "no credentials"),
            ("AWS_REGION=r AWS_ACCESS_KEY_ID=k", "lack $AWS_SECRET_ACCESS_KEY"),
            ("AWS_REGION=r KPM_S3_CREDENTIALS=web-identity AWS_ROLE_ARN=a", "lack $AWS_WEB"),
            ("AWS_REGION=r KPM_S3_CREDENTIALS=pod-identity", "lack $AWS_CONTAINER"),
            ("AWS_REGION=r KPM_S3_CREDENTIALS=auto", "names no kind"),
            ("KPM_S3_CREDENTIALS=anonymous", "neither a region nor an endpoint"),
            ("KPM_S3_CREDENTIALS=anonymous AWS_ENDPOINT_URL=host:9000", "not a plain URL"),
        ] {
            assert!(read(environment).unwrap_err().contains(problem), "{environment}");
        }
    }

    #[test]
    fn a_buckets_own_variables_replace_all_the_others() {
        let shared =
            "AWS_REGION=r AWS_ACCESS_KEY_ID=k AWS_SECRET_ACCESS_KEY=s\n AWS_SESSION_TOKEN=t";
        assert_eq!(read(shared).unwrap(), ["k", "s", "t", "my-bucket", "r", "sha256"]);
        let own = "AWS_REGION_FOR_MY_BUCKET=R AWS_ACCESS_KEY_ID_FOR_MY_BUCKET=K \
            AWS_SECRET_ACCESS_KEY_FOR_MY_BUCKET=S";
        assert_eq!(
            read(&format!("{shared} {own}")).unwrap(),
            ["K", "S", "my-bucket", "R", "sha256"]
        );
    }
}
