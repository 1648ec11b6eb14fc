//! An application that calls the loading API.
//!
//! The API reads the environment and the current folder, which all tests in a process share. So
//! this binary starts itself again in a [`Terminal`], and runs only [`application`].

use std::env;

use kpm_runtime::{Error, ErrorKind, Project};
use serde::{Deserialize, Serialize};

use super::{Run, Terminal, digest};

const REQUEST: &str = "KPM_TEST_LOAD";
const ANSWER: &str = "KPM_TEST_ANSWER";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loaded {
    /// Of the bytes that the application got, not as the API reports it.
    pub(crate) digest: String,
    pub(crate) kind: String,
    pub(crate) target: String,
    pub(crate) is_ir: bool,
    pub(crate) pinned_by: Option<String>,
    pub(crate) reason: String,
    pub(crate) kernels: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refusal {
    kind: String,
    message: String,
}

impl Refusal {
    #[track_caller]
    pub(crate) fn is(self, kind: ErrorKind) -> Self {
        assert_eq!(self.kind, format!("{kind:?}"), "{}", self.message);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.message.contains(text), "expected `{text}` in:\n{}", self.message);
        self
    }
}

impl Terminal {
    /// Loads a module as an application would: for a profile, or with `None` for this machine.
    pub(crate) fn load(
        &self,
        package: &str,
        module: &str,
        profile: Option<&str>,
    ) -> Result<Loaded, Refusal> {
        let answer = tempfile::NamedTempFile::new().unwrap();
        let mut command = self.command(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "support::application::application"]);
        command.env(REQUEST, serde_json::to_string(&(package, module, profile)).unwrap());
        Run::of(command.env(ANSWER, answer.path())).succeeds();
        serde_json::from_reader(answer).unwrap()
    }
}

#[test]
#[ignore = "not a test: other tests run it as their application"]
fn application() {
    let (Ok(request), Some(answer)) = (env::var(REQUEST), env::var_os(ANSWER)) else { return };
    let (package, module, profile): (String, String, Option<String>) =
        serde_json::from_str(&request).unwrap();
    let outcome = load(&package, &module, profile.as_deref()).map_err(|error| Refusal {
        kind: format!("{:?}", error.kind()),
        message: error.to_string(),
    });
    fs_err::write(answer, serde_json::to_vec(&outcome).unwrap()).unwrap();
}

fn load(package: &str, module: &str, profile: Option<&str>) -> Result<Loaded, Error> {
    let project = Project::discover()?;
    let package = project.package(package)?;
    let module = match profile {
        Some(profile) => package.module_for(module, &project.device(profile)?)?,
        None => package.module(module)?,
    };
    assert_eq!(module.digest(), digest(module.bytes()));
    Ok(Loaded {
        digest: digest(module.bytes()),
        kind: module.kind().into(),
        target: module.target(),
        is_ir: module.is_ir(),
        pinned_by: module.pinned_by().map(String::from),
        reason: module.reason(),
        kernels: module.kernels().map(|kernel| kernel.name().into()).collect(),
    })
}
