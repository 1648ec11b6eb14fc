//! Serving a registry whose head has no expiry, and no digests for views.

use super::Golden;
use crate::serving::holding;

#[test]
fn the_first_format_is_served_without_naming_other_packages() {
    let golden = Golden::copy(1);
    let token = golden.token("reader");
    let show = || golden.author.kpm("registry show --registry repository --json").succeeds().json();
    assert!(show()["head_expires"].is_null());

    let keyless = golden.top.other_machine("keyless");
    let tokens = golden.file_in("throwaway-author/server-tokens").parent().unwrap().to_owned();
    let replica = keyless.serve(&format!("{} --tokens {}", golden.repository(), tokens.display()));
    let reader = holding(&golden.top.other_machine("reader"), &replica.url, &token);
    reader.kpm(&format!("registry add main {}", replica.url)).succeeds();
    for line in ["search", "inspect golden/core"] {
        reader.kpm(line).fails().says("`kpm registry refresh`").never_mentions("blas");
    }

    // A server with the index key does what that command does, and gives the head an expiry.
    let origin = golden.author.serve("repository");
    assert_eq!(origin.get("/head", &token).status, 200);
    assert_eq!(show()["head_lifetime"], 30 * 24 * 3600);
    reader.kpm("search").succeeds().prints("golden/core").never_mentions("blas");
    reader.kpm("inspect golden/core").succeeds();
    for index in crate::support::files_under(&golden.top.path("repository/packages/golden/_index"))
    {
        let hex = index.file_name().unwrap().to_str().unwrap();
        assert_eq!(replica.get(&format!("/packages/golden/_index/{hex}"), &token).status, 403);
        let view = replica.get(&format!("/packages/golden/_view/{hex}"), &token);
        assert!(view.status == 200 && !view.text().contains("blas"));
    }
}
