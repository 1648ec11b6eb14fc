//! The counters that Prometheus reads.

use std::borrow::Cow;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// The route and the method.
type Labels = [(&'static str, Cow<'static, str>); 2];
type Status = [(&'static str, u16); 1];

/// Labels name routes and never packages, whose names are private and unbounded in number.
pub(crate) struct Metrics {
    pub(crate) registry: Registry,
    pub(crate) requests: Family<(Labels, Status), Counter>,
    pub(crate) seconds: Family<Labels, Histogram>,
    pub(crate) sequence: Gauge,
    pub(crate) expiry: Gauge,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        let (requests, seconds) = (Family::default(), Family::new_with_constructor(histogram));
        let (sequence, expiry) = (Gauge::default(), Gauge::default());
        let mut registry = Registry::with_prefix("kpm");
        registry.register("requests", "Requests answered", requests.clone());
        registry.register(
            "request_duration_seconds",
            "Time until an answer begins",
            seconds.clone(),
        );
        registry.register("head_sequence", "The newest head's number", sequence.clone());
        registry.register(
            "expiry_timestamp_seconds",
            "When the head or root expires, or 0",
            expiry.clone(),
        );
        Self { registry, requests, seconds, sequence, expiry }
    }
}
