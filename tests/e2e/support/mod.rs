//! What the tests are written with.
//!
//! | To | Use |
//! |---|---|
//! | start a test | [`World`], with a registry, an author and a user |
//! | run a command and check it | [`Terminal::kpm`], [`Run`] |
//! | make a package | [`World::package`] |
//! | serve a registry | [`Terminal::serve`]; [`Http`] records requests and injects faults |
//! | have a real bucket or web server | [`S3`], [`Nginx`] |
//! | use the web pages in Chromium | [`Browser`] |
//! | call the loading API | [`Terminal::load`] |
//! | have a GPU, by a stand-in driver | [`Terminal::with_nvidia`], [`Terminal::with_amd`] |
//! | look inside an archive | [`Kpkg`] |
//! | need something that `tests/setup` installs | [`tool`] |

mod application;
mod archive;
mod browser;
mod files;
mod http;
mod libraries;
mod package;
mod process;
mod python;
mod services;
mod stand_ins;
mod terminal;
mod tools;
mod world;

pub(crate) use archive::Kpkg;
pub(crate) use browser::Browser;
pub(crate) use files::{
    contents_under, cubin, digest, files_under, fixture, fixture_digest, hsaco, ptx, repository,
    with_changed_byte,
};
pub(crate) use http::{Fault, Http, Request, Response};
pub(crate) use libraries::fatbin;
pub(crate) use package::Package;
pub(crate) use process::{Process, Run};
pub(crate) use python::{kpm_site, kpm_wheel};
pub(crate) use services::{Nginx, OciRegistry, S3};
pub(crate) use terminal::{Server, Terminal};
pub(crate) use tools::{build_command, c_libraries, example_program, kpm_program, skip, tool};
pub(crate) use world::World;
