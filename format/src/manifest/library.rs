//! `[library]`: the wheels or folders that a package ships whole.

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Library {
    /// Paths or patterns.
    pub wheels: Vec<String>,
    pub folders: Vec<String>,
    /// Patterns of the libraries that need not run on every GPU.
    pub optional: Vec<String>,
}
