//! Choosing a table in each group of a release.

use kpm_format::Profile;
use kpm_format::release::{Release, TableId};

use crate::coverage::{best_table, covers};
use crate::{NoMatch, Options};

/// The best table of each group that has one for the device, data files included.
pub fn plan(
    release: &Release,
    profile: &Profile,
    options: Options,
) -> Result<Vec<TableId>, Box<NoMatch>> {
    if !covers(release, profile, options) {
        return Err(Box::new(NoMatch::of_release(release, profile, options)));
    }
    let best = |group| best_table(release, group, profile, options);
    Ok((0..release.groups.len()).filter_map(best).collect())
}
