//! kpm, tested as people use it: the real binary, in scratch folders, against loopback servers.
//!
//! Start from [`support::World`]. `$KPM` names another binary to test.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "how a test fails")]
#![allow(clippy::print_stdout, reason = "a failed test shows what it printed")]
#![allow(clippy::disallowed_methods, reason = "tests start programs and read their environment")]

mod support;

mod amd;
mod authoring;
mod bad_servers;
mod bitcode;
mod browsing;
mod buckets;
mod budgets;
mod building;
mod bundles;
mod choosing;
mod consumers;
mod credentials;
mod damage;
mod demo;
mod dependencies;
mod everyday;
mod example;
#[cfg(target_os = "linux")]
mod faults;
mod folders;
mod forged_output;
mod freezing;
mod golden;
mod habits;
mod installing;
mod json;
mod keys;
mod libraries;
mod lifecycle;
mod limits;
mod loading;
mod locking;
mod malformed;
mod manual;
mod mirrors;
mod network;
mod nvidia;
mod occupancy;
mod opencl;
mod operating;
mod pitfalls;
mod publishing;
mod python;
mod reusing;
mod revoking_keys;
mod routes;
mod saved_files;
mod secrets;
mod serving;
mod slow_replies;
mod specification;
mod templates;
mod updating;
mod uploading;
mod usage;
mod vendors;
mod vulkan;
