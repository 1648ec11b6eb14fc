//! A fleet, the user's table of GPUs, and products' names and drivers' numbers.

use std::sync::LazyLock;

use kpm_format::api::devices::Devices;
use kpm_format::{Fleet, Profile, ProfileSpec, TypedProfile, text};

use crate::checks::{accepted, as_utf16, explained};
use crate::choosing;

const TABLE: &str = r#"cuda = [{ version = "14.0", ptx = "10.0", branch = 650, first_build = "650.1" }]
nvidia = [{ arch = "sm_130", first = "14.0", last = "15.0", shared_kib = 227, tegra = true, products = ["X100"] }]
amd = [{ name = "gfx1180", first = "7.0", shared_kib = 64, generic = "gfx11-generic", products = ["RX 11800"] }]
"#;

static OWN: LazyLock<Devices> = LazyLock::new(|| Devices::parse(TABLE.as_bytes()).unwrap());

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        TABLE,
        "name, compute_cap, driver_version\nNVIDIA H100 80GB HBM3, 9.0, 535.104.05\n# b\nX100, [N/A], 650.1\n",
        "sep=;\r\nindex;Driver Version;GPU Name;compute_cap\r\n0;550,54;\"A40\";8,6\r\n",
        "Tesla T4\t7.5\t470.82.01",
        "NVIDIA A100-SXM4-40GB MIG 1g.5gb@r550",
        "Navi 31 [Radeon RX 7900 XT/7900 XTX]@6.2.4",
        "rx11800@65535.0",
    ];
    seeds.map(Into::into).into()
}

pub(super) fn run(input: &[u8]) -> bool {
    // Suggesting a name for a wrong one is slow, so files are not tried as names.
    let line = str::from_utf8(input).ok().filter(|text| !text.contains([',', ';', '=', '\n']));
    let outcomes = [fleet(input), table(input), line.and_then(name)];
    outcomes.contains(&Some(()))
}

fn fleet(input: &[u8]) -> Option<()> {
    let is_meant = Fleet::is_meant_by(input);
    let Fleet(gpus) = explained(Fleet::parse(input, &OWN))?;
    let text = text::decode(input).unwrap().replace("\r\n", "\n").replace('\n', "\r\n");
    assert_eq!(Fleet::parse(&as_utf16(&text), &OWN).unwrap().0, gpus);
    assert_eq!(Fleet::is_meant_by(&as_utf16(&text)), is_meant);
    for (at, (label, gpu)) in gpus.iter().enumerate() {
        assert!(!label.contains(text::is_control) && gpus[..at].iter().all(|it| it.1 != *gpu));
        assert_eq!(gpu.spec.check_possible(&OWN), Ok(()));
        can_be_saved(&gpu.spec);
    }
    Some(())
}

/// Whatever a row describes can be written into a project, for machines that lack the table.
fn table(input: &[u8]) -> Option<()> {
    let own = accepted(Devices::parse(input))?;
    let nvidia = own.nvidia.iter().map(|row| (row.arch.to_string(), &row.products));
    for (target, products) in nvidia.chain(own.amd.iter().map(|it| (it.name.clone(), &it.products)))
    {
        for name in products.iter().take(2).chain([&target]) {
            for runtime in ["", "@r650", "@7.0"] {
                typed(&format!("{name}{runtime}"), &own);
            }
        }
    }
    Some(())
}

fn name(text: &str) -> Option<()> {
    let read = typed(text, &OWN);
    assert_eq!(typed(&text.to_ascii_uppercase(), &OWN), read);
    choosing::spelled_device(&read?.spec);
    Some(())
}

fn typed(text: &str, own: &Devices) -> Option<TypedProfile> {
    let typed = accepted(TypedProfile::parse(text, own))?;
    match typed.spec.check_possible(own) {
        Ok(()) => can_be_saved(&typed.spec),
        Err(why) => assert!(!why.is_empty()),
    }
    Some(typed)
}

fn can_be_saved(spec: &ProfileSpec) {
    let profile = kpm_resolver::newest(spec).for_lockfile();
    assert_eq!(Profile::from_saved(profile.to_saved().as_bytes()).unwrap(), profile);
}
