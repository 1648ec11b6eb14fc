//! kpm, tested as people use it: the real binary, in scratch folders, against loopback servers.
//!
//! Start from [`support::World`]. `$KPM` names another binary to test.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "how a test fails")]
#![allow(clippy::print_stdout, reason = "a failed test shows what it printed")]
#![allow(clippy::disallowed_methods, reason = "tests start programs and read their environment")]

mod support;

mod amd;
mod architecture;
mod authoring;
mod bad_servers;
mod bitcode;
mod blas_example;
mod browsing;
mod buckets;
mod budgets;
mod building;
mod bundles;
mod checking;
mod choosing;
mod command_line;
mod compilers;
mod credentials;
mod damage;
mod demo;
mod dependencies;
#[cfg(target_os = "linux")]
mod faults;
mod folders;
mod forged_output;
mod freezing;
mod golden;
mod installing;
mod json;
mod keys;
mod launching;
mod library;
mod lifecycle;
mod limits;
mod loading;
mod locking;
mod logging;
mod malformed;
mod manual;
mod mirrors;
mod native_api;
mod network;
mod nvidia;
mod occupancy;
mod oci;
mod opencl;
mod operating;
mod patches;
mod probing;
mod profiles;
mod publishing;
mod python;
mod real_files;
mod registries;
mod reusing;
mod revoking_keys;
mod routes;
mod saved_files;
mod secrets;
mod serving;
mod slimming;
mod slow_replies;
mod specification;
mod targets;
mod templates;
mod transcripts;
mod triton;
mod updating;
mod uploading;
mod vendor_headers;
mod vendor_libraries;
mod vulkan;
mod whole_libraries;
