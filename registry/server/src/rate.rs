//! Rate limiting.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;

use axum::http::StatusCode;
use governor::{DefaultKeyedRateLimiter, Quota};

use crate::Problem;
use crate::tokens::TokenName;

/// A client may use this many seconds' allowance at once.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).unwrap();
/// Past this many callers, those whose allowance has refilled are forgotten.
const MAX_CALLERS: usize = 100_000;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Caller {
    Token(TokenName),
    Address(IpAddr),
}

/// What counts as one address. One machine commonly has a whole IPv6 /64.
pub(crate) fn client_address(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

pub(crate) struct RateLimiter(DefaultKeyedRateLimiter<Caller>);

impl RateLimiter {
    pub(crate) fn new(per_second: NonZeroU32) -> Self {
        let burst = per_second.saturating_mul(BURST_SECONDS);
        Self(DefaultKeyedRateLimiter::keyed(Quota::per_second(per_second).allow_burst(burst)))
    }

    pub(crate) fn admit(&self, token: Option<&TokenName>, address: IpAddr) -> Result<(), Problem> {
        if self.0.len() >= MAX_CALLERS {
            self.0.retain_recent();
        }
        let caller = token.cloned().map_or(Caller::Address(client_address(address)), Caller::Token);
        self.0.check_key(&caller).map_err(|_| {
            Problem::new(StatusCode::TOO_MANY_REQUESTS, "too many requests")
                .with_hint("wait a moment; the operator sets the limit with `--rate-limit`")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_token_and_each_network_has_a_burst_of_its_own() {
        let limiter = RateLimiter::new(NonZeroU32::MIN);
        // On a slow machine, the allowance may refill a little during the test.
        let admitted = |token: Option<&TokenName>, address: &str| {
            (0..100).filter(|_| limiter.admit(token, address.parse().unwrap()).is_ok()).count() / 10
        };
        assert_eq!((admitted(None, "2001:db8::1"), admitted(None, "2001:db8::2")), (1, 0));
        assert_eq!(admitted(Some(&"ci".parse().unwrap()), "2001:db8::1"), 1);
    }
}
