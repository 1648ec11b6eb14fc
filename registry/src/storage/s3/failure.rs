//! What a bucket's refusal means, and what helps.

use object_store::Error;

use crate::RegistryError;
use crate::storage::transport::root_cause;

#[derive(Debug, thiserror::Error)]
#[error("the bucket is in the region {0}")]
pub(super) struct WrongRegion(pub(super) String);

fn element<'a>(answer: &'a str, name: &str) -> Option<&'a str> {
    Some(answer.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0)
}

pub(super) fn is_missing_bucket(error: &Error) -> bool {
    element(&root_cause(error), "Code") == Some("NoSuchBucket")
}

/// Keeps only the response's code and message, since the rest can echo a session token.
pub(super) fn failure(action: &str, location: &str, error: &Error) -> RegistryError {
    let answer = root_cause(error);
    let code = element(&answer, "Code");
    let cause = match code {
        Some(code) => format!("{code}: {}", element(&answer, "Message").unwrap_or_default()),
        None => answer.split('<').next().unwrap_or_default().trim_end_matches([':', ' ']).into(),
    };
    let mut chain = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    let region = chain.find_map(|it| it.downcast_ref().map(|WrongRegion(region)| &**region));
    let is_denied = matches!(error, Error::PermissionDenied { .. } | Error::Unauthenticated { .. })
        || matches!(code, Some("AccessDenied" | "ExpiredToken" | "InvalidToken"));
    let says = |word: &str| cause.to_lowercase().contains(word);
    let hint = match (region.or(element(&answer, "Region")), code) {
        (Some(region), _) => &format!("set AWS_REGION={region}"),
        (_, Some("NoSuchBucket")) => {
            "check the bucket's name and the endpoint; kpm creates no bucket"
        }
        (_, Some("RequestTimeTooSkewed")) => "set this machine's clock",
        (_, Some("PermanentRedirect" | "AuthorizationHeaderMalformed")) => {
            "set $AWS_REGION to the bucket's region"
        }
        (_, Some(_)) if says("virtual") || says("domainforbidden") => {
            "set KPM_S3_ADDRESSING=virtual"
        }
        (_, Some(_)) if says("object lock") => "unset $AWS_REQUEST_CHECKSUM_CALCULATION",
        (_, Some(_)) if says("checksum") => {
            "if the service takes no checksums, set AWS_REQUEST_CHECKSUM_CALCULATION=when_required"
        }
        _ if is_denied => {
            &format!("check the credentials, and that they may list and {action} the prefix")
        }
        (_, Some(_)) => {
            "that is the service's own answer: check the bucket's policy, quota and health"
        }
        (_, None) => return RegistryError::Unreachable { location: location.into(), cause },
    };
    RegistryError::Service {
        action: format!("{action} {location}"),
        hint: hint.into(),
        cause,
        is_denied,
    }
}
