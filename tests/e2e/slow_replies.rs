//! A server or proxy that sends a byte now and then.

use crate::support::{Fault, World};

const INSTALL: &str = "install acme/gemm --profile sm_90@12.4";

#[test]
fn a_reply_that_drips_has_a_deadline_and_a_warm_install_survives_it() {
    let (world, http) = World::over_http();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let hasty = world.env("KPM_HTTP_TIMEOUT", "2");
    http.with_fault("/blobs/", Fault::Drip, || hasty.kpm(INSTALL).exits(1).says("1 KiB a second"));
    world.kpm(INSTALL).succeeds();
    http.with_fault("", Fault::Drip, || hasty.kpm("install --locked").succeeds().says("warning"));
}
